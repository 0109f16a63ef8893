"""Surrogates and targets: loading, the accelerated copy, and training."""
