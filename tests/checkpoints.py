"""Tiny Hugging Face checkpoints, saved in folders."""

import torch
import transformers


def save_resnet(folder, processor=None, kind="ResNetForImageClassification", **config):
    """The spec of a new checkpoint, and its model."""
    torch.manual_seed(0)
    config = config if "id2label" in config else {"num_labels": 3} | config
    sizes = {"embedding_size": 4, "hidden_sizes": [4], "depths": [1], "layer_type": "basic"}
    model = getattr(transformers, kind)(transformers.ResNetConfig(**sizes, **config)).eval()
    model.save_pretrained(folder)
    (processor or transformers.ViTImageProcessor(size=16)).save_pretrained(folder)
    return f"hf:{folder}", model
