"""Encoders as models: they answer through prompts, or through a gallery of images."""
