"""Vision-language models, which answer a question about an image with text."""
