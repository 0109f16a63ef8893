"""ONNX graphs, run by torch so that they can be copied with gradients."""
