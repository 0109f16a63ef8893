"""The user's own defences: a torch module on [0, 1] images, or a function on 8-bit arrays."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spillover.defences.base import NO_HELPERS, Helpers, Pixels, Transparent
from spillover.models.classifier import Classifier, to_images, to_pixels, top_class, trial_images
from spillover.models.network import Size, copy_module, resize, size_of
from spillover.support.errors import InputError
from spillover.support.randomness import Draws, draws_random_numbers, private_global_state
from spillover.support.tensors import each_image

_AT_ONCE = 16
# Added noise puts fewer values there than another range does.
_MOST_OUT_OF_RANGE = 0.4


class OwnDefence(Transparent):
    """Finds out on trial whether it is random, changes sizes, or has a gradient of its own."""

    def __init__(self, code: Any) -> None:
        self.name = getattr(code, "__name__", type(code).__name__)
        self.code = code

    def __repr__(self) -> str:
        return self.name

    def _edit(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def tried_at(self, size: Size) -> None:
        images = trial_images(size)[-2:].clone().requires_grad_()
        with private_global_state(), torch.enable_grad():
            shown = self._edit(images)
            is_random = draws_random_numbers(lambda: self._edit(images.detach()))
            # It may have a generator of its own.
            is_random |= not torch.equal(shown, self._edit(images))
        if not ((shown - 0.5).abs() <= 0.55).float().mean() > 1 - _MOST_OUT_OF_RANGE:
            raise InputError(
                f"The defence {self.name} returned values from {shown.min():.3g} to "
                f"{shown.max():.3g}. Return images in [0, 1], and let the target normalise them."
            )
        vars(self).update(random=is_random, moves_pixels=is_random or shown.shape != images.shape)

    def predict(
        self, classifier: Classifier, pixels: Pixels, draws: Draws, helpers: Helpers = NO_HELPERS
    ) -> NDArray[np.int64]:
        def answers(rows: slice) -> NDArray[np.int64]:
            with torch.no_grad():
                shown = self._drawn(to_images(pixels[rows], classifier.device), draws[rows])
            return top_class(classifier.logits(shown))

        starts = range(0, len(pixels), _AT_ONCE)
        return np.concatenate([answers(slice(start, start + _AT_ONCE)) for start in starts])

    def view(self, images: Tensor, draws: Draws) -> Tensor:
        """Where no gradient comes through it, as with rounding, one passes straight through."""
        result: Tensor = _View.apply(images, lambda inputs: self._drawn(inputs, draws))
        return result

    def _drawn(self, images: Tensor, draws: Draws) -> Tensor:
        """An image's draws do not depend on its batch."""
        if not self.random:
            return self._edit(images).clamp(0, 1)
        shown = []
        for image, seed in zip(images.split(1), draws.seeds(), strict=True):
            with private_global_state(seed):
                shown.append(self._edit(image).clamp(0, 1))
        alike = len({image.shape for image in shown}) == 1
        return torch.cat(shown if alike else [resize(image, size_of(images)) for image in shown])


class _View(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, edit: Callable[[Tensor], Tensor]) -> Tensor:
        with torch.enable_grad():
            ctx.inputs = images.detach().requires_grad_(ctx.needs_input_grad[0])
            ctx.shown = edit(ctx.inputs)
        return ctx.shown.detach().clone()  # type: ignore[no-any-return]

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> Any:
        straight = resize(slopes, size_of(ctx.inputs))
        if not ctx.shown.requires_grad:
            return straight, None
        (own,) = torch.autograd.grad(ctx.shown, ctx.inputs, slopes, materialize_grads=True)
        is_alive = own.flatten(1).any(1) & own.isfinite().flatten(1).all(1)
        return own.where(each_image(is_alive, own), straight), None


class ModuleDefence(OwnDefence):
    def __init__(self, module: nn.Module) -> None:
        super().__init__(copy_module(module).eval().requires_grad_(False).cpu())

    @cached_property
    def _copies(self) -> dict[tuple[torch.device, torch.dtype], nn.Module]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_copies"}

    def _edit(self, images: Tensor) -> Tensor:
        if (kind := (images.device, images.dtype)) not in self._copies:
            self._copies[kind] = copy_module(self.code).to(*kind)
        shown = self._copies[kind](images.clone(memory_format=torch.contiguous_format))
        is_images = isinstance(shown, Tensor) and shown.ndim == 4 and shown.is_floating_point()
        if not is_images or len(shown) != len(images) or shown.shape[1] not in (1, 3):
            raise _wrong_result(self.name, shown, "N×3×H×W floats in [0, 1]")
        return shown.to(images.dtype).expand(-1, 3, -1, -1)  # type: ignore[no-any-return]


class FunctionDefence(OwnDefence):
    def _edit(self, images: Tensor) -> Tensor:
        shown = self.code(to_pixels(images.detach()))
        is_pixels = isinstance(shown, np.ndarray) and shown.ndim == 4 and shown.dtype == np.uint8
        if not is_pixels or (len(shown), shown.shape[3]) != (len(images), 3):
            raise _wrong_result(self.name, shown, "an N×H×W×3 array of uint8")
        return to_images(np.ascontiguousarray(shown)).to(images)


def _wrong_result(name: str, found: Any, wanted: str) -> InputError:
    shape = f" of shape {tuple(found.shape)}" if hasattr(found, "shape") else ""
    kind = getattr(found, "dtype", type(found).__name__)
    return InputError(f"The defence {name} returned {kind}{shape}. Return {wanted}.")
