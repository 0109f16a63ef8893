"""Kinds of chart. They know nothing of runs."""
