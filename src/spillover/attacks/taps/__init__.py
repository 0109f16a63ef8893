"""Parts that work inside the surrogate."""
