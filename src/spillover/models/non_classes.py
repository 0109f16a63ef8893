"""Predictions that are not one of the data's classes. Importing them needs no torch."""

ABSTAINED = -1
OTHER_CLASS = -2
NO_ANSWER = -3
