"""Data as its publishers pack it: a small reader for each layout, listed in `catalogue`."""
