"""Other people's attacks as parts: a torchattacks or torchattack class, or a plain function."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, make_dataclass, replace
from importlib import import_module
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from spillover.attacks.parts import Pool, State, Whole
from spillover.models.counted import CountedModule
from spillover.models.surrogate import Surrogate
from spillover.support.errors import InputError, describe, unknown
from spillover.support.randomness import Draws, private_global_state
from spillover.support.specs import Number, setting_names
from spillover.threats.base import Threat
from spillover.threats.l2 import L2
from spillover.threats.linf import Linf

LIBRARIES = {"torchattacks": "--no-deps torchattacks", "torchattack": "torchattack"}

_Value = Annotated[int | Number | bool | str | None, Field(union_mode="left_to_right")]
_BUDGETS, _CLASS_COUNTS = ("eps", "max_epsilon"), ("n_classes", "num_classes")
_FROM_THE_STUDY = {*_BUDGETS, *_CLASS_COUNTS, "device", "normalize", "targeted", "norm"}
_TRIAL_IMAGES, _HARMLESS = 2, 1e-6


@dataclass(frozen=True)
class Outside(Whole):
    """Each attack is a subclass, whose settings are that attack's own keyword arguments."""

    code: ClassVar[Any]
    passes: ClassVar[int | None] = None

    @classmethod
    def of(cls, code: Any, label: str, given: int) -> "Outside":
        """The first few arguments are `given` by position."""
        defaults = {
            name.lower(): each.default
            for name, each in list(inspect.signature(code).parameters.items())[given:]
            if isinstance(each.default, int | float | str | None)
            and name not in {*_FROM_THE_STUDY, "model", "mask"}
            and not hasattr(cls, name.lower())
        }
        return cls._variant(label, defaults, code=staticmethod(code))

    @classmethod
    def _variant(cls, label: str, settings: Mapping[str, Any], **shared: Any) -> "Outside":
        fields = [(key, _kind_of(value), field(default=value)) for key, value in settings.items()]
        kind: Any = make_dataclass(label, fields, bases=(cls,), namespace=shared, frozen=True)
        # Not Spillover's own, so that a later command checks whether it still gives these images.
        kind.__module__ = "outside_spillover"
        return kind()  # type: ignore[no-any-return]

    @property
    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in setting_names(self)}

    @property
    def _arguments(self) -> dict[str, Any]:
        """The settings, in the letter case that the code has."""
        own, names = self._settings, inspect.signature(self.code).parameters
        return {name: own[name.lower()] for name in names if name.lower() in own}

    def _accepted(self, offered: Mapping[str, Any]) -> dict[str, Any]:
        known = inspect.signature(self.code).parameters
        return {name: value for name, value in offered.items() if name in known}

    def _refuse_targeted(self) -> None:
        raise InputError(
            f"{type(self).__name__} has no targeted mode, or no argument named targeted. Leave it "
            "out of a targeted study."
        )

    @property
    def needs_pool(self) -> bool:
        return self.passes is not None

    def with_passes(self, passes: int) -> "Outside":
        return self._variant(type(self).__name__, self._settings, passes=passes)

    def calibrate(self, surrogate: Surrogate, pool: Pool) -> dict[str, Any]:
        """The `steps` at which it takes `passes`, from what one step and two steps take."""
        name, settings = type(self).__name__, self._settings

        def cost(**changes: Any) -> float:
            return replace(self, **changes)._cost(surrogate, pool)

        if not isinstance(own := settings.get("steps"), int):
            if (taken := cost()) == self.passes:
                return {}
            takes = f"takes {taken:g} passes" if taken else "has a cost that cannot be counted"
            raise InputError(
                f"{name} {takes}, and has no setting named steps that could make them "
                f"{self.passes}. Give it one, or leave out --passes."
            )
        each = cost(steps=2) - (first := cost(steps=1))
        assert self.passes
        steps = 1 + (self.passes - first) / each if each > 0 else 0
        if steps < 1 or steps % 1:
            raise InputError(
                f"{name} cannot take exactly {self.passes} passes: its first step takes {first:g}, "
                f"and each further one {each:g}. Choose another number, or leave this attack out."
            )
        if steps < own and isinstance(alpha := settings.get("alpha"), float):
            # Fewer steps must still reach as far.
            return {"steps": int(steps), "alpha": alpha * own / steps}
        return {"steps": int(steps)}

    def _cost(self, surrogate: Surrogate, pool: Pool) -> float:
        """Where no image is ever fooled, so that nothing stops early."""
        images, spent = pool.images[:_TRIAL_IMAGES], list[float]()
        draws = Draws.for_images(0, range(len(images)), images.device)
        state = State(images, surrogate.predict(images), False, Linf(_HARMLESS), 1, 0, draws)
        with private_global_state():
            self(CountedModule(surrogate, spent.append), state)
        return passes_for_each(spent, len(images))


def passes_for_each(spent: list[float], images: int) -> int:
    """0 if they are not known."""
    return 0 if math.isnan(total := sum(spent)) else math.ceil(total / images)


def _budget(state: State) -> float:
    """A grey image's L2 budget is for one channel, and the attack moves three."""
    threat = state.threat
    repeats = state.clean.shape[1] / threat.channels(state.clean)
    return threat.eps * math.sqrt(repeats) if threat.label == L2.label else threat.eps


def _kind_of(default: Any) -> Any:
    return type(default) if isinstance(default, bool | str) else _Value


class Function(Outside):
    def unfit_for(self, threat: type[Threat]) -> str | None:
        knows_where = threat.is_ball or self._accepted({"mask": None})
        return None if knows_where else "needs an argument named mask, to learn where the patch is"

    def __call__(self, model: nn.Module, state: State) -> Any:
        norm = {"L∞": "linf"}.get(state.threat.label, state.threat.label.lower())
        mask = state.threat.allowed(torch.ones_like(state.clean))
        options = self._accepted({"targeted": state.targeted, "norm": norm, "mask": mask})
        if state.targeted and "targeted" not in options:
            self._refuse_targeted()
        given = model, state.clean.clone(), state.labels.clone(), _budget(state)
        return self.code(*given, **self._arguments, **options)


class LibraryClass(Outside):
    def unfit_for(self, threat: type[Threat]) -> str | None:
        if not issubclass(threat, Linf | L2):
            return "knows only L∞ and L2 budgets"
        known = inspect.signature(self.code).parameters
        own = L2 if self.code.__name__.endswith("L2") else Linf
        is_fixed = "norm" not in known and any(name in known for name in _BUDGETS)
        return (
            f"works within an {own.label} budget only" if is_fixed and threat is not own else None
        )

    def __call__(self, model: nn.Module, state: State) -> Any:
        images, offered = state.clean.clone(), dict[str, Any]()
        offered |= dict.fromkeys(_BUDGETS, _budget(state))
        offered |= dict.fromkeys(_CLASS_COUNTS, getattr(model, "num_classes", None))
        offered |= {"model": model, "device": images.device, "targeted": state.targeted}
        offered |= {"norm": "Linf" if state.threat.each_pixel else "L2"}
        attack = self.code(**(given := self._accepted(offered)), **self._arguments)
        if state.targeted and "targeted" not in given:
            if "targeted" not in getattr(attack, "supported_mode", ()):
                self._refuse_targeted()
            attack.set_mode_targeted_by_label(quiet=True)
        # A generator takes no labels.
        takes_labels = len(inspect.signature(attack.forward).parameters) > 1
        with torch.enable_grad():
            return attack(images, state.labels.clone()) if takes_labels else attack(images)


def from_library(library: str, name: str) -> Outside:
    try:
        module = import_module(library)
    except ImportError as error:
        raise InputError(
            f"{library} cannot be imported ({describe(error)}). Run pip install "
            f"{LIBRARIES[library]}"
        ) from error
    classes = {key: value for key, value in vars(module).items() if _is_library_class(value)}
    if not (matches := [key for key in classes if key.lower() == name.lower()]):
        raise unknown(f"{library} attack", name, classes)
    return from_code(classes[matches[0]])


def from_code(code: Callable[..., Any]) -> Outside:
    label = getattr(code, "__name__", type(code).__name__)
    if _is_library_class(type(code)):
        raise InputError(
            f"This {label} is bound to a model of its own. Give its class, or a spec such as "
            f"torchattacks:{label}:steps=10, so that it can be handed the surrogate."
        )
    is_class = _is_library_class(code)
    try:
        signature = inspect.signature(code)
        if is_class:
            signature.bind(**{"model": None} if "model" in signature.parameters else {})
        else:
            named = dict.fromkeys(signature.parameters.keys() & {"targeted", "norm", "mask"})
            signature.bind("model", "images", "labels", "eps", **named)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{label} is not an attack ({error}). Give a part, a Recipe, a class of torchattacks "
            "or torchattack, or a function (model, images, labels, eps) that returns images."
        ) from error
    return LibraryClass.of(code, label, 0) if is_class else Function.of(code, label, 4)


def _is_library_class(value: Any) -> bool:
    bases = value.__mro__[1:] if inspect.isclass(value) else ()
    return any(base.__module__.partition(".")[0] in LIBRARIES for base in bases)


def checked_result(found: Any, state: State, name: str) -> Tensor:
    if not (isinstance(found, Tensor) and found.is_floating_point()):
        kind = getattr(found, "dtype", type(found).__name__)
        raise InputError(f"The attack {name} returned {kind}. Return float images as a tensor.")
    if found.shape != state.clean.shape:
        raise InputError(
            f"The attack {name} returned the shape {tuple(found.shape)} for images of "
            f"{tuple(state.clean.shape)}. Return the attacked images."
        )
    images = found.detach().to(state.clean)
    state.dead = ~images.isfinite().flatten(1).all(1)
    return images.where(images.isfinite(), state.clean)
