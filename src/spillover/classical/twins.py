"""Differentiable twins of the fitted pipelines, for an attacker who knows the pipeline."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spillover.classical.differentiable import DifferentiableHOG
from spillover.classical.estimator import ArrayClassifier
from spillover.classical.hog import HOG
from spillover.classical.neighbours import NearestNeighbours
from spillover.classical.perceptron import Perceptron
from spillover.classical.svm import KernelSVM, LinearSVM
from spillover.models.copies.votes import against_closest, in_places, led_by
from spillover.models.network import Size, resize

# The soft neighbourhood's width, as a share of the training features' variance.
_NEIGHBOURHOOD = 0.01


class Twin(nn.Module):
    """N×3×H×W images in [0, 1] to logits, with a column for each label below `class_count`."""

    labels: Tensor

    def __init__(self, hog: HOG, classifier: ArrayClassifier, size: Size, class_count: int) -> None:
        super().__init__()
        self.size, self.class_count = size, class_count
        self.features = DifferentiableHOG(hog)
        self.scores = _SCORES[type(classifier)](classifier)
        self.register_buffer("labels", torch.tensor(classifier.classes_, dtype=torch.int64))

    def forward(self, images: Tensor) -> Tensor:
        # Kernels and distances are small differences of large sums, which bfloat16 would lose.
        with torch.autocast(images.device.type, enabled=False):
            features = self.features(resize(images, self.size))
            scores: Tensor = self.scores(features.to(next(self.parameters()).dtype))
            if scores.shape[1] == 1:
                scores = F.pad(scores, (1, 0))
            return in_places(scores, self.labels, self.class_count)


class _Scores(nn.Module):
    """Features to a score for each fitted class, from the classifier's arrays."""

    def __init__(self, arrays: Mapping[str, Any], *names: str) -> None:
        super().__init__()
        self.fitted = nn.ParameterDict(
            {name: nn.Parameter(torch.tensor(arrays[name]).float(), False) for name in names}
        )


class _Linear(_Scores):
    def __init__(self, svm: LinearSVM) -> None:
        super().__init__(svm.arrays_, "weights", "biases")

    def forward(self, features: Tensor) -> Tensor:
        return torch.addmm(self.fitted["biases"], features, self.fitted["weights"])


class _Layers(_Scores):
    def __init__(self, network: Perceptron) -> None:
        arrays = {name.replace(".", ""): array for name, array in network.arrays_.items()}
        super().__init__(arrays, *sorted(arrays))

    def forward(self, features: Tensor) -> Tensor:
        fitted = self.fitted
        for layer in range(len(fitted) // 2):
            scores = torch.addmm(fitted[f"biases{layer}"], features, fitted[f"weights{layer}"])
            features = scores.relu()
        return scores


class _Kernel(_Scores):
    """A class scores its margin against its closest rival."""

    def __init__(self, svm: KernelSVM) -> None:
        super().__init__(svm.arrays_, "axes", "origin", "support", "weights", "biases")
        self.spans = [slice(*ends) for ends in pairwise(svm.arrays_["class_starts"].tolist())]

    def forward(self, features: Tensor) -> Tensor:
        fitted = self.fitted
        points = features @ fitted["axes"] - fitted["origin"]
        norms = points.square().sum(1, keepdim=True)
        rows = torch.cat([points, torch.ones_like(norms), norms], 1)
        by_class = [
            (rows @ fitted["support"][:, s]).exp() @ fitted["weights"][s] for s in self.spans
        ]
        evidence = torch.stack(by_class, 1) + fitted["biases"]
        return against_closest(evidence - evidence.mT)


class _Neighbours(_Scores):
    """A class scores a soft maximum of its training images' closeness."""

    targets: Tensor

    def __init__(self, neighbours: NearestNeighbours) -> None:
        arrays = neighbours.arrays_
        super().__init__(arrays, "mean", "rows", "offsets")
        self.k, self.classes = neighbours.k, len(neighbours.classes_)
        self.width = _NEIGHBOURHOOD * 2 * float(arrays["offsets"].mean()) or 1.0
        self.register_buffer("targets", torch.tensor(arrays["targets"]))

    def forward(self, features: Tensor) -> Tensor:
        fitted = self.fitted
        closeness = (features - fitted["mean"]) @ fitted["rows"].T - fitted["offsets"]
        voters = self.targets[closeness.topk(self.k).indices]
        members = (self.targets == each for each in range(self.classes))
        scores = torch.stack([(closeness[:, own] / self.width).logsumexp(1) for own in members], 1)
        return led_by(scores - scores.mean(1, keepdim=True), F.one_hot(voters, self.classes).sum(1))


_SCORES: dict[type, Callable[[Any], nn.Module]] = {
    LinearSVM: _Linear,
    KernelSVM: _Kernel,
    NearestNeighbours: _Neighbours,
    Perceptron: _Layers,
}
