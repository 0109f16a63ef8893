"""Data that is given by its name, and downloads itself."""
