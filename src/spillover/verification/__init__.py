"""Checking adversarial images from any tool against their originals and a budget."""
