"""Differentiable copies of models that hold their weights but hide their gradients."""
