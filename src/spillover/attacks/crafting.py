"""`craft`: adversarial images from a model and tensors, with no study around them."""

import copy
import warnings
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, TypeVar, get_args
from weakref import WeakKeyDictionary

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from spillover.attacks.attackers import attacker_for
from spillover.attacks.catalogue import Attack, parse_attack
from spillover.attacks.loop import Crafted, Task
from spillover.attacks.parts import Pool
from spillover.data.classes import Classes
from spillover.defences.own import OwnDefence
from spillover.models.classifiers import NetworkClassifier
from spillover.models.encoders.head import GALLERY_SCALE, CosineHead, with_head
from spillover.models.ensemble import Ensemble, Originals, members_of
from spillover.models.kernels.direct import has_onednn
from spillover.models.kernels.switch import own_kernels
from spillover.models.network import Network, size_of
from spillover.models.rivals import check_first_output
from spillover.models.runtime.chunks import is_out_of_memory
from spillover.models.runtime.devices import Precision, choose_device, own_modes
from spillover.models.surrogate import Surrogate
from spillover.support.errors import InputError, describe, unknown
from spillover.support.randomness import Draws, private_global_state
from spillover.support.tensors import to_floats
from spillover.support.user_code.fingerprint import Snapshot
from spillover.threats.budgets import eps_and_norm, eps_in_8_bits, parse_eps
from spillover.threats.catalogue import threat_of
from spillover.threats.grey import threats_by_image

Images = TypeVar("Images", Tensor, NDArray[Any])
Labels = Tensor | NDArray[Any] | Sequence[int]

_ROUNDING_SLACK = 1e-5
_EMBEDDED_AT_ONCE = 32
_surrogates: WeakKeyDictionary[nn.Module, tuple[Snapshot, Surrogate]] = WeakKeyDictionary()


def craft(
    model: nn.Module | Sequence[nn.Module],
    images: Images,
    labels: Labels | None,
    attack: Attack = "mi-fgsm",
    *,
    eps: float | str | None = None,
    norm: str | None = None,
    patch: float | str | None = None,
    targeted: bool = False,
    passes: int | None = None,
    seed: int = 0,
    ids: Sequence[Any] | None = None,
    pool: Any = None,
    precision: Precision = "auto",
    device: str | torch.device | None = None,
    chunk: int | None = None,
) -> Images:
    """Attack `images` on `model`, and return them in the type, and on the device, they came in.

    Args:
        model: A torch module that takes images in [0, 1]. It is copied and left untouched. A
            list of modules is attacked through the mean of their logits or, if their classes
            differ, of their losses.
        images: N×3×H×W or N×1×H×W, as uint8 or as floats in [0, 1]. Only uint8 results are
            rounded. A grey image stays grey.
        labels: The true classes or, if `targeted`, the classes to reach. With None, the model's
            own answers stand in for the true ones.
        attack: A spec such as `"ft-dim:m=9"`, a `Recipe`, a part, or an outside attack.
        eps: The budget, with pixels in [0, 1]. By default, 16/255.
        norm: `"linf"`, the default, or `"l2"`.
        patch: In place of those two: the share of each image that a square may cover.
        targeted: Whether `labels` are the classes to reach.
        seed: Of the attack's random draws.
        passes: Scales the attack to exactly this many gradient passes for each image.
        ids: With `seed`, they decide each image's random draws. By default, its position.
        pool: What Admix mixes in, `imitate` aims at and `r=auto` calibrates on: images, which the
            model labels, or `(images, labels)`. By default, the images given.
        precision: `"auto"` crafts in bfloat16 where the hardware is fast at it.
        device: By default, a GPU if there is one.
        chunk: Images in each pass through the model. By default, what suits the device.

    Example:
        >>> adversarial = craft(model, images, labels, "ft-mi-fgsm", eps=16 / 255)
    """
    holder: object = model
    if isinstance(model, list | tuple):
        holder = model[0] if model else None
        model = Ensemble(model)
    if not (isinstance(model, nn.Module) and isinstance(holder, nn.Module)):
        raise InputError(f"The model must be a torch module, not {model!r}. See `load_model`.")
    eps, norm = eps_and_norm(eps, norm, patch)
    eps = 16 / 255 if eps is None else eps
    threat_of(norm)
    if precision not in get_args(Precision):
        raise unknown("precision", str(precision), get_args(Precision))
    if chunk is not None and not (isinstance(chunk, int | np.integer) and chunk >= 1):
        raise InputError(f"chunk must be a whole number, 1 or more, not {chunk!r}.")
    if not (isinstance(seed, int | np.integer) and 0 <= seed < 2**63):
        raise InputError(f"seed must be a whole number from 0 to 2**63 - 1, not {seed!r}.")
    if targeted and labels is None:
        raise InputError("A targeted attack needs labels: the classes to reach.")
    recipe = parse_attack(attack, norm, targeted)
    weight = next(model.parameters(), torch.empty(0))
    where = choose_device(device or (None if weight.is_cpu else weight.device))
    dtype = torch.float64 if weight.dtype == torch.float64 else torch.float32

    with own_modes(where), private_global_state():
        given = _checked_images(images)
        budget = (parse_eps if given.is_floating_point() else eps_in_8_bits)(eps, norm)
        if ids is not None and len(ids) != len(given):
            raise InputError(f"There are {len(given)} images and {len(ids)} ids. Give one each.")
        if not len(given):
            return copy.deepcopy(images)
        channels, given = given.shape[1], given.expand(-1, 3, -1, -1)
        sample = to_floats(given[:1], where, dtype)
        model = _with_galleries(model, given, sample)
        surrogate = _surrogate_for(model, holder, sample, precision, chunk)
        if recipe.through and isinstance(own := recipe.through.defence, OwnDefence):
            own.tried_at(size_of(sample))
        if passes is not None:
            recipe = recipe.with_passes(passes, len(surrogate.layouts))
        if isinstance(surrogate.original.classes, Originals) and not targeted:
            classes = torch.arange(len(given), device=where)
        elif labels is None:
            parts = given.split(surrogate.chunker.size)
            classes = torch.cat([surrogate.predict(to_floats(x, where, dtype)) for x in parts])
        else:
            classes = _checked_labels(labels, len(given), surrogate)
        if any(member.has_rivals for member in members_of(surrogate.original)):
            truth = None if targeted or labels is None else classes[:64].cpu().numpy()
            check_first_output(surrogate.original, to_floats(given[:64], where, dtype), truth)
        partners = None
        if recipe.needs_pool:
            default = given if targeted else (given, classes)
            partners = _checked_pool(default if pool is None else pool, given, surrogate)
        recipe = recipe.calibrated(recipe.calibrate(surrogate, partners))
        names = range(len(given)) if ids is None else np.asarray(ids, dtype=object).tolist()
        draws = Draws.for_images(seed, names, where)
        scorer = cache(partial(NetworkClassifier, surrogate.original, sample, chunk))
        chunks: list[Crafted] = []
        groups = threats_by_image(given, norm, budget, channels)
        for threat, rows in groups:
            task, there = Task(recipe, threat, targeted, partners, precision), rows.to(where)
            attacker = attacker_for(task, lambda: surrogate, scorer, dtype)
            # A model that draws random numbers gets the same ones, prepared just now or earlier.
            with private_global_state(int(seed)):
                chunks += attacker.craft(given[rows], classes[there], draws[there])

    if dead := sum(int(chunk.dead_gradients.sum()) for chunk in chunks):
        warnings.warn(
            f"{dead} of {len(given)} images had a zero or non-finite gradient. The attack could "
            "not work on them, which says nothing about robustness.",
            RuntimeWarning,
            stacklevel=2,
        )
    if clipped := sum(int(chunk.clipped.sum()) for chunk in chunks):
        warnings.warn(
            f"The attack left {clipped} of {len(given)} images outside the budget, so they were "
            "clipped to it.",
            RuntimeWarning,
            stacklevel=2,
        )
    order = torch.cat([rows for _, rows in groups]).argsort()
    result = torch.cat([chunk.images[:, :channels] for chunk in chunks])[order]
    return result if isinstance(images, Tensor) else result.numpy()


def _with_galleries(model: nn.Module, images: Tensor, sample: Tensor) -> nn.Module:
    """An encoder has no classes, so it is made to find each of the images among them all."""
    members = members_of(model) if isinstance(model, Network) else []
    if not any(member.classes == Classes(0) for member in members):
        return model

    @torch.no_grad()
    def finder(encoder: Network) -> Network:
        frozen, parts = encoder.frozen(sample), images.split(_EMBEDDED_AT_ONCE)
        gallery = torch.cat([frozen(to_floats(x, sample.device, sample.dtype)) for x in parts])
        # A last row of zeros gives even a single image a rival.
        head = CosineHead(F.pad(gallery, (0, 0, 0, 1)), GALLERY_SCALE)
        return with_head(frozen, head, Originals(len(gallery) + 1))

    members = [finder(each) if each.classes == Classes(0) else each for each in members]
    return Ensemble(members) if isinstance(model, Ensemble) else members[0]


def _surrogate_for(
    model: nn.Module, holder: nn.Module, sample: Tensor, precision: Precision, chunk: int | None
) -> Surrogate:
    """The copy from the last call, unless the model has changed. It lives as long as `holder`."""
    switches = precision, chunk, has_onednn(), own_kernels()
    now = Snapshot(model, tuple(sample.shape), sample.device, switches)
    if holder not in _surrogates or not _surrogates[holder][0].matches(now):
        try:
            _surrogates[holder] = now, Surrogate(model, sample, precision, chunk)
        except (RuntimeError, TypeError, AssertionError, ValueError) as error:
            if isinstance(error, InputError) or is_out_of_memory(error):
                raise
            elsewhere = "" if sample.is_cpu else ' If it needs the CPU, pass device="cpu".'
            raise InputError(
                f"The model cannot be copied and run on images of shape {tuple(sample.shape[1:])} "
                f"({describe(error)[:300]}). Give it images of the size and channels that it takes."
                + elsewhere
            ) from error
    return _surrogates[holder][1]


def _checked_images(images: Any) -> Tensor:
    try:
        given = images.detach() if isinstance(images, Tensor) else torch.tensor(np.array(images))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Images must be one N×3×H×W tensor or array ({describe(error)[:160]}). Stack them."
        ) from error
    if given.ndim != 4 or given.shape[1] not in (1, 3):
        last = given.ndim == 4 and given.shape[3] in (1, 3)
        move = "permute" if isinstance(images, Tensor) else "transpose"
        fix = f"Move the channels: images.{move}(0, 3, 1, 2)." if last else "Give a batch."
        raise InputError(f"Images must be N×3×H×W, and these are {tuple(given.shape)}. {fix}")
    if given.dtype == torch.uint8:
        return given
    if given.dtype not in (torch.float32, torch.float64):
        raise InputError(f"Images must be uint8, float32 or float64, not {given.dtype}. Cast them.")
    low, high = map(float, given.aminmax()) if given.numel() else (0, 0)
    if not -_ROUNDING_SLACK <= low <= high <= 1 + _ROUNDING_SLACK:
        fix = (
            "They look normalised: pass the pixels as they were, and let the model normalise."
            if low < 0
            else "Divide them by 255, or pass them as uint8."
            if high > 1
            else "Remove the values that are not numbers."
        )
        raise InputError(f"Float images must be in [0, 1], not [{low:.3g}, {high:.3g}]. {fix}")
    return given


def _checked_labels(labels: Any, count: int, surrogate: Surrogate) -> Tensor:
    values = np.asarray(labels.tolist() if isinstance(labels, Tensor) else labels)
    if values.shape != (count,) or values.dtype.kind not in "iu":
        raise InputError(
            f"Labels must be {count} whole numbers, one for each image, and these are "
            f"{values.dtype} of shape {values.shape}."
        )
    if values.min() < 0 or values.max() >= surrogate.class_count:
        raise InputError(
            f"Labels run from {values.min()} to {values.max()}, outside the model's classes, 0 to "
            f"{surrogate.class_count - 1}. If they count from 1, subtract 1."
        )
    return torch.tensor(values.astype(np.int64), device=surrogate.device)


def _checked_pool(pool: Any, like: Tensor, surrogate: Surrogate) -> Pool:
    pixels, labels = pool if isinstance(pool, tuple) else (pool, None)
    images = to_floats(
        _checked_images(pixels).expand(-1, 3, -1, -1), surrogate.device, surrogate.dtype
    )
    if images.shape[1:] != like.shape[1:] or not len(images):
        raise InputError(f"The pool must hold images of shape {tuple(like.shape[1:])}.")
    if labels is None:
        return Pool(images, surrogate.predict(images))
    return Pool(images, _checked_labels(labels, len(images), surrogate))
