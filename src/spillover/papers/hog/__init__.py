"""The HOG paper's views of a grid of pipelines."""
