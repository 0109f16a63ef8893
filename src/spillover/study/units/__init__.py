"""Units of work, which ones are missing, and what runs them."""
