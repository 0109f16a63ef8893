"""A classifier made of an encoder: an image scores by its cosine to each class's vectors."""

import copy
from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spillover.data.classes import Classes
from spillover.models.network import Network

EMBEDDING = "embedding"
# An image in a gallery has a cosine of 1. A larger scale would saturate its softmax, and leave the
# encoder's gradient no say in an ensemble.
GALLERY_SCALE = 5.0


class CosineHead(nn.Module):
    """`scale` · cosine + `bias`, from N×D embeddings of any length.

    `vectors` holds a unit vector for each class. Vectors are no weights: models that differ only in
    them are the same network.
    """

    vectors: Tensor

    def __init__(self, vectors: Tensor, scale: float, bias: float = 0.0) -> None:
        super().__init__()
        self.scale, self.bias = scale, bias
        self.register_buffer("vectors", F.normalize(vectors), persistent=False)

    def forward(self, embeddings: Tensor) -> Tensor:
        # Near neighbours differ by less than bfloat16 can hold.
        with torch.autocast(embeddings.device.type, enabled=False):
            units = F.normalize(embeddings.to(self.vectors.dtype))
            return self.scale * self.cosines(units) + self.bias

    def cosines(self, units: Tensor) -> Tensor:
        return units @ self.vectors.T


class GalleryHead(CosineHead):
    """A class scores as its nearest image in a gallery, and one that has none as a cosine of −1.

    `vectors` holds the direction of each class's mean, or zeros for a class with no image.
    """

    gallery: Tensor
    labels: Tensor

    def __init__(self, gallery: Tensor, labels: Tensor, classes: int, scale: float) -> None:
        units = F.normalize(gallery)
        sums = units.new_zeros(classes, units.shape[1]).index_add(0, labels, units)
        super().__init__(sums, scale)
        self.register_buffer("gallery", units, persistent=False)
        self.register_buffer("labels", labels, persistent=False)

    def cosines(self, units: Tensor) -> Tensor:
        each = units @ self.gallery.T
        lowest = each.new_full((len(each), len(self.vectors)), -1)
        return lowest.scatter_reduce(1, self.labels.expand_as(each), each, "amax")


def with_head(encoder: Network, head: CosineHead, classes: Classes) -> Network:
    """A classifier that shares the encoder's weights. Its backbone is `embedding`, then `head`."""
    backbone = nn.Sequential(OrderedDict({EMBEDDING: encoder.backbone, "head": head}))
    network = copy.deepcopy(encoder, {id(encoder.backbone): backbone})
    network.classes = classes
    return network.eval()
