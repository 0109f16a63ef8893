"""Differentiable twins of the user's own scikit-learn classifiers, with their transformers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import Normalizer
from torch import Tensor, nn

from spillover.classical.differentiable import DifferentiableHOG
from spillover.classical.hog import HOG
from spillover.models.copies.recording import NoCopy
from spillover.models.copies.votes import libsvm_scores

Array = NDArray[Any]

_MOST_PROBED, _PROBED_AT_ONCE = 16_384, 256
_TOLERANCE = 0.01
_ORDERS = {"l1": 1, "l2": 2, "max": torch.inf}
_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "logistic": nn.Sigmoid, "identity": nn.Identity}


class _Step(nn.Module):
    """A function of a batch and of fitted arrays."""

    def __init__(self, function: Callable[..., Tensor], *arrays: Any) -> None:
        super().__init__()
        self.function = function
        for place, array in enumerate(map(np.array, arrays)):
            fitted = torch.tensor(array, dtype=torch.float32 if array.dtype.kind == "f" else None)
            self.register_buffer(f"fitted{place}", fitted)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.function(inputs, *self.buffers(recurse=False))


class _Vote(nn.ModuleList):
    """Its gradient is that of the members' log-probabilities, which no certainty flattens."""

    weights: Tensor

    def __init__(self, members: Sequence[Any], examples: Array, weights: Any = None) -> None:
        super().__init__([twin_of(member, examples) for member in members])
        shares = torch.ones(len(members)) if weights is None else torch.tensor(weights).float()
        self.register_buffer("weights", (shares / shares.sum()).view(-1, 1, 1))

    def forward(self, inputs: Tensor) -> Tensor:
        scores = torch.stack([member(inputs).log_softmax(1) for member in self])
        real, smooth = (scores + self.weights.log()).logsumexp(0), (scores * self.weights).sum(0)
        return real.detach() + (smooth - smooth.detach())


class _OneAgainstRest(nn.ModuleList):
    def forward(self, inputs: Tensor) -> Tensor:
        return _with_two_columns(torch.cat([member(inputs).diff(dim=1) for member in self], 1))


def twin_of(model: Any, examples: Array) -> nn.Module:
    """From what the classifier takes, such as `examples`, to a score for each of its `classes_`."""
    model = getattr(model, "best_estimator_", model)
    if isinstance(model, Pipeline):
        layers = []
        for _, step in model.steps[:-1]:
            if step not in (None, "passthrough"):
                transformed = step.transform(examples)
                layers.append(_transformer(step, examples, transformed))
                examples = transformed
        return nn.Sequential(*layers, twin_of(model.steps[-1][1], examples))
    if hasattr(model, "voting"):
        return _Vote(model.estimators_, examples, model._weights_not_none)
    if isinstance(model, OneVsRestClassifier):
        return _OneAgainstRest([twin_of(member, examples) for member in model.estimators_])
    if hasattr(model, "calibrated_classifiers_"):
        return _Vote([each.estimator for each in model.calibrated_classifiers_], examples)
    return nn.Sequential(_classifier(model), _Step(_with_two_columns))


def _classifier(model: Any) -> nn.Module:
    if hasattr(model, "dual_coef_") and model.kernel in ("linear", "poly", "rbf", "sigmoid"):
        kernel = model.kernel, float(model._gamma), model.coef0, model.degree
        counts = model.n_support_.tolist()
        # With two classes, scikit-learn turns libsvm's signs round.
        sign = -1 if len(counts) == 2 else 1
        fitted = model.support_vectors_, sign * model.dual_coef_, sign * model.intercept_
        return _Step(lambda *given: libsvm_scores(*given, counts, kernel), *fitted)  # type: ignore[call-arg]
    if hasattr(model, "coefs_"):
        layers: list[nn.Module] = []
        for weights, biases in zip(model.coefs_, model.intercepts_, strict=True):
            layers += [_affine(weights, biases), _ACTIVATIONS[model.activation]()]
        return nn.Sequential(*layers[:-1])
    if hasattr(model, "coef_"):
        return _affine(np.atleast_2d(model.coef_).T, model.intercept_)
    raise NoCopy(f"a {type(model).__name__} is not a linear, kernel or MLP classifier")


def _with_two_columns(scores: Tensor) -> Tensor:
    return F.pad(scores, (1, 0)) if scores.shape[1] == 1 else scores


def _affine(weights: Array, biases: Any) -> nn.Module:
    return _Step(lambda x, matrix, offsets: x.flatten(1) @ matrix + offsets, weights, biases)


def _transformer(step: Any, examples: Array, expected: Array) -> nn.Module:
    """The first reading of the step that gives what it gives."""
    inputs = torch.tensor(examples, dtype=torch.float32)
    # A step of the user's own may refuse the inputs that it is probed with.
    with suppress(ValueError, TypeError, RuntimeError):
        for reading in _readings(step, examples):
            found = reading(inputs).numpy().reshape(expected.shape)
            if isinstance(step, HOG) or _is_near(found, expected):
                return nn.Sequential(reading, nn.Flatten(), nn.Unflatten(1, expected.shape[1:]))
    raise NoCopy(f"its step {type(step).__name__} has no twin")


def _readings(step: Any, examples: Array) -> Iterator[nn.Module]:
    if isinstance(step, HOG):
        white = 255 if examples.dtype == np.uint8 else 1

        def as_images(x: Tensor) -> Tensor:
            return x.reshape(*x.shape[:3], -1).permute(0, 3, 1, 2).expand(-1, 3, -1, -1) / white

        yield nn.Sequential(_Step(as_images), DifferentiableHOG(step))
    elif isinstance(step, Normalizer):
        yield _Step(lambda x: F.normalize(x, _ORDERS[step.norm]))
    elif hasattr(step, "get_support"):
        yield _Step(lambda x, kept: x[:, kept], step.get_support(indices=True))
    else:
        yield from _affine_readings(step, examples.astype(np.float64))


def _affine_readings(step: Any, examples: Array) -> Iterator[nn.Module]:
    """Measured, so that they cover scalers, projections and the user's own functions alike."""

    def of(rows: Array) -> Array:
        return np.reshape(step.transform(rows.reshape(-1, *examples.shape[1:])), (len(rows), -1))

    size = examples[0].size
    if not _is_near(of(examples.mean(0, keepdims=True)), of(examples).mean(0)):
        return
    offsets = of(np.zeros((1, size)))[0]
    if len(offsets) == size:
        gains = of(np.ones((1, size)))[0] - offsets
        yield _Step(lambda x, gain, offset: x.flatten(1) * gain + offset, gains, offsets)
    if hasattr(step, "components_") and isinstance(step.components_, np.ndarray):
        spread = np.sqrt(step.explained_variance_) if getattr(step, "whiten", None) is True else 1
        yield _affine(step.components_.T / spread, offsets)
    if size <= _MOST_PROBED:
        starts = range(0, size, _PROBED_AT_ONCE)
        rows = (of(np.eye(min(_PROBED_AT_ONCE, size - at), size, at)) - offsets for at in starts)
        yield _affine(np.concatenate([part.astype(np.float32) for part in rows]), offsets)


def _is_near(found: Array, expected: Array) -> bool:
    return bool(np.linalg.norm(found - expected) <= _TOLERANCE * np.linalg.norm(expected))
