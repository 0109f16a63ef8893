"""A differentiable copy of a model, which is given out only if it answers as the model does."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from spillover.data.classes import Classes
from spillover.models.classifier import trial_images
from spillover.models.copies.batches import InBatches, compare, grow_first_axes
from spillover.models.copies.logits import logits_behind, with_joined_softmaxes_undone
from spillover.models.copies.recording import NoCopy, Recording, record
from spillover.models.copies.replay import Replay
from spillover.models.network import Network, size_of
from spillover.support.randomness import Draws, private_global_state

Scorer = Callable[[Tensor], Tensor]

# Shares of the spread of an image's scores. Rounding to 8 bits in each layer adds up.
EXACT, QUANTISED = 0.03, 0.5
_NEARBY = 6


def differentiable_copy(model: Scorer, sample: Tensor, batch: int | None = None) -> Network:
    """It gives the logits behind `model`'s scores, for images of `sample`'s size.

    `batch` is the one number of images that the model takes, if it is so limited.
    """
    images, cause = nearby(sample.cpu()), NoCopy("its copy answers differently")
    with private_global_state(), torch.no_grad():
        expected = (InBatches(model, batch) if batch else model)(images.clone())
    for attempt in _ways_to_record(model, images, batch):
        try:
            recording, count = attempt()
            if network := _checked(recording, count, images, expected):
                return network
        except NoCopy as error:
            cause = error
        except Exception as error:
            # Its text may be private, and this goes into reports.
            cause = NoCopy(f"copying it raised {type(error).__name__}")
    raise cause


def nearby(sample: Tensor) -> Tensor:
    """Variations of one image, in whole levels. Quantised layers are not made for patterns."""
    noise = Draws.for_images(0, range(_NEARBY)).uniform(*sample.shape[1:], low=-1)
    moved = torch.cat([sample[:1].roll((shift, -shift), (2, 3)) for shift in range(_NEARBY)])
    moved[1::2] = moved[1::2].flip(3)
    return (255 * moved + 4 * noise.to(moved)).round_().clamp_(0, 255) / 255


def is_close(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    """On most images, since one on a boundary can tip either way."""
    found, expected = (each.reshape(len(each), -1).float() for each in (found, expected))
    if found.shape != expected.shape:
        return False
    centred = expected - expected.mean(1, keepdim=True) if expected.shape[1] > 1 else expected
    close = (found - expected).norm(dim=1) <= tolerance * centred.norm(dim=1) + 1e-6
    return bool(close.float().mean() > 0.6)


def _ways_to_record(
    model: Scorer, images: Tensor, batch: int | None
) -> Iterator[Callable[[], tuple[Recording, int | None]]]:
    """The quickest to replay come first. Each gives the number of images that it is limited to."""
    patterns = trial_images(size_of(images))

    def for_any_number() -> tuple[Recording, None]:
        compare(recording := record(model, images[:2]), record(model, patterns[:3], seed=1))
        return recording, None

    def for_one_number(grown: bool) -> tuple[Recording, int | None]:
        rows = torch.arange(batch or 1) % len(images)
        compare(recording := record(model, images[rows]), record(model, patterns[rows], seed=1))
        if grown:
            grow_first_axes(recording)
        return recording, None if grown else batch or 1

    if not batch:
        yield for_any_number
    yield partial(for_one_number, grown=True)
    yield partial(for_one_number, grown=False)


def _checked(
    recording: Recording, count: int | None, images: Tensor, expected: Tensor
) -> Network | None:
    def limited(replay: Replay) -> nn.Module:
        return InBatches(replay.module, count) if count else replay.module

    whole = Replay(recording)
    with private_global_state(), torch.no_grad():
        if not is_close(limited(whole)(images), expected, EXACT if whole.is_exact else QUANTISED):
            return None
    logits = logits_behind(recording.scores)
    is_whole = logits is recording.scores
    module = limited(whole if is_whole else Replay(replace(recording, scores=logits)))
    # Last, since it changes the recording.
    if joined := with_joined_softmaxes_undone(recording.scores):
        undone = limited(Replay(replace(recording, scores=joined)))
        with private_global_state(), torch.no_grad():
            if _has_same_top(undone(images), expected):
                logits, module, is_whole = joined, undone, False
    network = Network(module, input_size=size_of(images))
    if not is_whole:
        network.width = logits.seen.numel() // len(recording.images.seen)
        network.classes = Classes(max(network.width, 2))
    with private_global_state(), torch.enable_grad():
        inputs = images[:1].clone().requires_grad_()
        torch.autograd.grad(module(inputs).sum(), inputs)
    return network


def _has_same_top(found: Tensor, expected: Tensor) -> bool:
    if found.shape != expected.shape or found.ndim != 2:
        return False
    return bool((found.argmax(1) == expected.argmax(1)).float().mean() > 0.6)
