"""Building networks by name."""
