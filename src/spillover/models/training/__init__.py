"""Training a network, and the folder that a trained model is kept in."""
