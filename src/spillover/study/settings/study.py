"""`Study`: data × surrogates × attacks × budgets × seeds × defences × targets."""

import os
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from spillover.study.store.manifest import CLEAN, HELD_OUT, NO_DEFENCE, NOISE, Protocol, all_but
from spillover.support.errors import InputError, unknown
from spillover.support.grids import expanded
from spillover.support.naming import as_list, by_name
from spillover.support.registry import ATTACHMENTS
from spillover.support.specs import Count, Seed, Side, explain
from spillover.threats.budgets import eps_and_norm, eps_in_8_bits, spell_eps
from spillover.threats.catalogue import threat_of

Many = BeforeValidator(as_list)
AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Named = Annotated[dict[str, Any] | list[Any], Many]
_OF_THIS_MACHINE = {"device", "workers", "scheduler", "trust_pickle"}
_OPTIONS = {
    "surrogates": "surrogate",
    "targets": "target",
    "attacks": "attack",
    "defences": "defence",
    "measures": "measure",
    "controls": "control",
    "seeds": "seed",
}


class SingleAttack(BaseModel):
    """One attack on one model, outside the study's surrogates × attacks."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    model: str
    """The name of one of the study's models, or another model's spec."""
    attack: str
    eps: Annotated[list[float | str], Many] = []
    """By default, the study's budgets."""
    thorough_only: bool = False
    """Whether it is run only on the study's `thorough` images."""


class Study(BaseModel):
    """What to measure. The fields are the options of `spillover run`, plural where they repeat.

    Models and attacks are specs or Python objects, in a list, or in a dict that names them. Data
    is a path, an `ImageSet`, or `(images, labels)`.

        >>> study = Study(data="photos", surrogates=["resnet18.a1_in1k"], targets={"mine": model})
    """

    # Each of `ATTACHMENTS` adds a field.
    model_config = ConfigDict(frozen=True, extra="allow", use_attribute_docstrings=True)

    data: Any = None
    """The images to attack: a path, an `ImageSet`, or `(images, labels)`."""
    train: Any = None
    """Images to fit and fine-tune models on, and to make a universal attack from."""
    surrogates: Named = []
    """The models to craft on. Each is scored too."""
    targets: Named = []
    """The models to score."""
    attacks: Named = ["mi-fgsm"]
    """Specs, recipes, parts or outside attacks. `dim:p=[0.3,0.7]` gives one for each value."""
    eps: Annotated[list[float | str], Many] = []
    """The budgets, with pixels in [0, 1]. By default, 16/255."""
    patch: Annotated[list[float | str], Many] = []
    """In place of `eps` and `norm`: the shares of an image that a square may cover."""
    universal: bool = False
    """Whether each attack makes one change for all images, from those of `train`."""
    hold_out: bool = False
    """Whether to craft, for each surrogate, on the ensemble of all the others."""
    defences: Named = []
    """Specs, `Defence`s, torch modules or functions. Targets are scored undefended too."""
    measures: Named = []
    """Further measures of visibility: `lpips`, or functions of clean and attacked images."""
    controls: Annotated[list[Annotated[Literal["clean", "noise", "shuffled"], AnyCase]], Many] = []
    """`shuffled` also scores each attack's perturbations on other images. The rest always run."""
    seeds: Annotated[list[Seed], Many] = [0]
    """Each attack and control runs once with each."""
    size: Side | tuple[Side, Side] | None = None
    """The side, or the height and width, at which the budget applies."""
    limit: Count | None = None
    """How many images to use. By default, all."""
    norm: Annotated[str, AnyCase] = "linf"
    """`linf` or `l2`."""
    targeted: bool = False
    """Whether to aim for the data's target class, or else for one drawn from the image's id."""
    passes: Count | None = None
    """Gives every attack this many gradient passes for each image."""
    precision: Annotated[Literal["auto", "float32"], AnyCase] = "auto"
    """`auto` crafts and trains with fewer bits where the hardware is fast at that."""
    device: Annotated[str | None, BeforeValidator(lambda value: value and str(value).lower())] = (
        None
    )
    """`cpu`, `cuda`, `cuda:N` or `mps`. By default, the best."""
    workers: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Starts a local Dask cluster of this size."""
    scheduler: str | None = None
    """The address of a Dask cluster to join."""
    chunk: Count | None = None
    """Images in each pass through a model."""
    shard: Count | None = None
    """Images in each unit of saved work."""
    label_base: Literal[0, 1] | None = None
    """The number that the data's labels count from."""
    allow_chance: bool | list[str] = False
    """Whether to go on with a model that only guesses, or the models that may."""
    protocol: Annotated[Protocol, AnyCase] = "held-out"
    """`hog-paper` scores the images that models were fitted on."""
    one_per_class: bool = False
    """Whether to use one image of each class."""
    select: Annotated[Literal["all", "all-correct"], AnyCase] = "all"
    """`all-correct` reports only the images that every model gets right."""
    probes: list[SingleAttack] = []
    """Single attacks on single models, outside surrogates × attacks."""
    defended: Annotated[list[str], Many] = []
    """If given, only these models are scored behind the defences."""
    deployed: Annotated[list[str], Many] = []
    """Models that get their library's own crop, and are attacked through a checked copy."""
    thorough: Annotated[int, Field(ge=2)] | None = None
    """The images past so many meet no defence and no shuffled control, and once one fools the
    targets, it is not attacked anew at a larger budget."""
    drop_earlier: bool = False
    """Whether to leave out the results that earlier commands put in the run folder."""
    trust_pickle: bool = False
    """Whether to open model files that can run code."""

    def __init__(self, **fields: Any) -> None:
        known = [*type(self).model_fields, *ATTACHMENTS]
        for name in fields.keys() - known:
            raise unknown("study setting", name, known)
        if patch := as_list(fields.pop("patch", None)):
            given = as_list(fields.get("eps")) or None
            fields["eps"], fields["norm"] = eps_and_norm(given, fields.get("norm"), patch)
        try:
            for name in fields.keys() & ATTACHMENTS.keys():
                fields[name] = _checked(name, fields[name])
            name = ""
            super().__init__(**fields)
        except ValidationError as error:
            first = error.errors()[0]
            if not (name or first["loc"]):
                raise first["ctx"]["error"] from None
            raise InputError(
                f"{first['input']!r} is not valid for {name or first['loc'][0]}: {explain(error)}."
            ) from None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.data is None:
            raise InputError("The study has no images. Name a file or a folder with --data.")
        if not self.named_surrogates:
            raise InputError("Name a model to craft on, as in --surrogate resnet18.a1_in1k.")
        if not self.seeds or not (self.named_attacks or any(map(self.attached, _other_work()))):
            raise InputError("The study needs at least one attack and one seed.")
        if self.workers and self.scheduler:
            raise InputError("--workers starts a cluster and --scheduler joins one. Choose one.")
        if not (threat := threat_of(self.norm)).each_pixel and not self.eps:
            raise InputError(
                f"An {threat.label} study has no default budget. Give one, as in --eps 3."
                if threat.is_ball
                else "Give the patch's share of the area, as in --patch 0.05."
            )
        for name in self.named_attacks:
            if name in (CLEAN, NOISE) or name.startswith("shuffled"):
                raise InputError(f"{name!r} is a control, not an attack. See --control.")
        if self.universal and (self.train is None or self.protocol != HELD_OUT):
            raise InputError(
                "A universal attack is scored on images that it was not made from. Name others "
                "with --train, and leave out --protocol."
            )
        _, models = self.budgets, self.models
        may_guess = self.allow_chance if isinstance(self.allow_chance, list) else []
        for name in (*self.defended, *self.deployed, *may_guess):
            if name not in models:
                raise unknown("model", name, models, "It is not in this study.")
        return self

    def attached(self, name: str) -> Any:
        return _checked(name, getattr(self, name, None))

    @property
    def named_surrogates(self) -> dict[str, Any]:
        """What is crafted on, by name."""
        members = by_name(self.surrogates)
        if not self.hold_out:
            return members
        if len(members) < 3 or any("+" in name for name in members):
            raise InputError("--hold-out needs three or more surrogates, with no + in their names.")
        return {all_but(out): "+".join(m for m in members if m != out) for out in members}

    @property
    def named_targets(self) -> dict[str, Any]:
        """What is scored, by name."""
        members = by_name(self.surrogates)
        return (members if self.hold_out else {}) | by_name(self.targets, beside=members)

    @property
    def named_attacks(self) -> dict[str, Any]:
        """The attacks by name, with each grid spelled out."""
        return expanded(by_name(self.attacks))

    @property
    def named_defences(self) -> dict[str, Any]:
        """Likewise, after `none`."""
        named = expanded(by_name(self.defences)).items()
        if any(n.strip().lower() == NO_DEFENCE and n != spec for n, spec in named):
            raise InputError(f"The name {NO_DEFENCE!r} stands for no defence. Choose another.")
        return {NO_DEFENCE: NO_DEFENCE} | {
            n: s for n, s in named if n.strip().lower() != NO_DEFENCE
        }

    @property
    def named_measures(self) -> dict[str, Any]:
        """The further measures of visibility, by name."""
        return by_name(self.measures)

    @property
    def _as_given(self) -> dict[str, dict[str, Any]]:
        surrogates = by_name(self.surrogates)
        return {
            "surrogates": surrogates,
            "targets": by_name(self.targets, beside=surrogates),
            "attacks": self.named_attacks,
            "defences": self.named_defences,
            "measures": self.named_measures,
        }

    @property
    def models(self) -> dict[str, Any]:
        """Every model once, surrogates first."""
        listed = self.named_surrogates | self.named_targets
        return listed | {p.model: p.model for p in self.probes if p.model not in listed}

    @property
    def budgets(self) -> list[float]:
        """Each ε as it is used."""
        return self.budgets_of(self.eps or ["16/255"])

    def budgets_of(self, given: list[float | str]) -> list[float]:
        return list(dict.fromkeys(eps_in_8_bits(eps, self.norm) for eps in given))

    @property
    def all_defences(self) -> list[str]:
        """The targets are always scored undefended too."""
        return list(self.named_defences)

    @property
    def _goes_beyond_options(self) -> bool:
        several = isinstance(self.size, tuple) or isinstance(self.allow_chance, list)
        partly = self.probes or self.defended or self.deployed or self.thorough
        return bool(several or partly or self.drop_earlier)

    def resolved(self) -> dict[str, Any]:
        """The settings as plain values. Python objects appear by name."""
        named = self._as_given
        plain = self.model_dump(mode="json", exclude={"data", "train", *ATTACHMENTS, *named})
        return {
            "data": _spelled(self.data),
            "train": _spelled(self.train),
            **{field: list(values) for field, values in named.items()},
            **plain,
            **{name: self.attached(name) for name in _other_work()},
            "eps": self.budgets,
        }

    def repeatable(self) -> dict[str, Any]:
        """The settings that were given, less those of this machine. A Python object is None."""
        specs = {
            field: {name: spec if isinstance(spec, str) else None for name, spec in named.items()}
            for field, named in self._as_given.items()
        }
        given = {
            field: value
            for field, value in (self.resolved() | specs).items()
            if field in self.model_fields_set - _OF_THIS_MACHINE and field not in ATTACHMENTS
        }
        data = {f: getattr(self, f) for f in ("data", "train") if getattr(self, f) is not None}
        given |= {f: str(v) if isinstance(v, str | os.PathLike) else None for f, v in data.items()}
        if self.train is None:
            given.pop("train", None)
        attached = self.model_dump(mode="json", include={*ATTACHMENTS})
        return given | attached

    def command(self, out: Path) -> str:
        """What repeats the study: a shell command or, if it holds Python objects, a call."""
        specs = {
            field: list(named.values())
            for field, named in self._as_given.items()
            if field in ("surrogates", "targets", "attacks") or getattr(self, field)
        }
        given = {
            field: value
            for field, value in self.resolved().items()
            if getattr(self, field, None) is not None
            and (field in ("data", "train", *specs) or field in self.model_fields_set)
        }
        given["eps"] = [spell_eps(eps, self.norm) for eps in self.budgets]
        inputs = [self.data, self.train or "", *(spec for some in specs.values() for spec in some)]
        if self._goes_beyond_options or not all(
            isinstance(value, str | os.PathLike) for value in inputs
        ):
            fields = ", ".join(f"{field}={value!r}" for field, value in given.items())
            return f"sp.run(sp.Study({fields}), out={str(out)!r})  # with your objects for names"
        words = ["spillover", "run"]
        for field, value in (given | specs).items():
            option = "--" + (_OPTIONS | _other_work()).get(field, field).replace("_", "-")
            for item in as_list(value):
                if item is True:
                    words.append(option)
                elif item is not False:
                    words += [option, str(item)]
        return shlex.join([*words, "--out", str(out)])


def _checked(name: str, given: Any) -> Any:
    return TypeAdapter(ATTACHMENTS[name].setting).validate_python(given)


def _other_work() -> dict[str, str]:
    """The attachments that options ask for, with each one's option."""
    return {name: kind.option for name, kind in ATTACHMENTS.items() if kind.option}


def _spelled(data: Any) -> str | None:
    if data is None or isinstance(data, str | os.PathLike):
        return None if data is None else str(data)
    return str(getattr(data, "source", "arrays"))
