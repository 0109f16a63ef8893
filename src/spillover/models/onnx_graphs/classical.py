"""The operators of `ai.onnx.ml`, which sklearn-onnx writes.

A classifier here gives no labels, and in place of probabilities the scores that decide.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from spillover.models.copies.votes import libsvm_scores

_ORDERS = {"L1": 1, "L2": 2, "MAX": torch.inf}


def _linear(
    x: Tensor, coefficients: Sequence[float], intercepts: Sequence[float] = (0.0,), **_: Any
) -> tuple[None, Tensor]:
    scores = x @ torch.tensor(coefficients).view(-1, x.shape[1]).T + torch.tensor(intercepts)
    return None, F.pad(scores, (1, 0)) if scores.shape[1] == 1 else scores


def _svm(x: Tensor, vectors_per_class: Sequence[int], **given: Any) -> tuple[None, Tensor]:
    support = torch.tensor(given["support_vectors"]).view(-1, x.shape[1])
    duals = torch.tensor(given["coefficients"]).view(-1, len(support))
    kernel = given.get("kernel_type", "linear").lower(), *given.get("kernel_params", (0, 0, 0))
    biases = torch.tensor(given["rho"])
    return None, libsvm_scores(x, support, duals, biases, vectors_per_class, kernel)


CLASSIFIERS: dict[str, Callable[..., Any]] = {"LinearClassifier": _linear, "SVMClassifier": _svm}
CLASSICAL: dict[str, Callable[..., Any]] = {
    **CLASSIFIERS,
    "Scaler": lambda x, offset=0.0, scale=1.0: (x - torch.tensor(offset)) * torch.tensor(scale),
    "Normalizer": lambda x, norm="MAX": F.normalize(x, _ORDERS[norm]),
    "ArrayFeatureExtractor": lambda x, indices: x[..., indices.reshape(-1)],
}
