"""Checks that a model's answers mean what a study takes them to mean."""
