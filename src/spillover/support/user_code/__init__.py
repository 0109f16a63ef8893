"""The user's own Python files: loading them, and telling when they change."""
