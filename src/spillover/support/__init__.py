"""What several packages share, and that knows nothing of studies or models."""
