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

from spillover.study.store.manifest import CLEAN, NO_DEFENCE, NOISE, Protocol
from spillover.support.errors import InputError, unknown
from spillover.support.naming import as_list, by_name
from spillover.support.registry import ATTACHMENTS
from spillover.support.specs import Count, Seed, Side, explain
from spillover.threats.budgets import eps_in_8_bits, spell_eps
from spillover.threats.catalogue import threat_of

Many = BeforeValidator(as_list)
AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Named = Annotated[dict[str, Any] | list[Any], Many]
_OPTIONS = {
    "surrogates": "surrogate",
    "targets": "target",
    "attacks": "attack",
    "defences": "defence",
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
    model_config = ConfigDict(frozen=True, extra="allow")

    data: Any = None
    train: Any = None
    surrogates: Named = []
    targets: Named = []
    attacks: Named = ["mi-fgsm"]
    eps: Annotated[list[float | str], Many] = []
    defences: Annotated[list[str], Many] = []
    controls: Annotated[list[Annotated[Literal["clean", "noise", "shuffled"], AnyCase]], Many] = []
    seeds: Annotated[list[Seed], Many] = [0]
    size: Side | tuple[Side, Side] | None = None
    limit: Count | None = None
    norm: Annotated[str, AnyCase] = "linf"
    targeted: bool = False
    passes: Count | None = None
    precision: Annotated[Literal["auto", "float32"], AnyCase] = "auto"
    device: Annotated[str | None, BeforeValidator(lambda value: value and str(value).lower())] = (
        None
    )
    workers: Annotated[int, Field(ge=1, le=1024)] | None = None
    scheduler: str | None = None
    chunk: Count | None = None
    shard: Count | None = None
    label_base: Literal[0, 1] | None = None
    allow_chance: bool | list[str] = False
    protocol: Annotated[Protocol, AnyCase] = "held-out"
    one_per_class: bool = False
    select: Annotated[Literal["all", "all-correct"], AnyCase] = "all"
    probes: list[SingleAttack] = []
    defended: Annotated[list[str], Many] = []
    deployed: Annotated[list[str], Many] = []
    thorough: Annotated[int, Field(ge=2)] | None = None
    """The images past so many meet no defence and no shuffled control, and once one fools the
    targets, it is not attacked anew at a larger budget."""
    drop_earlier: bool = False
    trust_pickle: bool = False

    def __init__(self, **fields: Any) -> None:
        known = [*type(self).model_fields, *ATTACHMENTS]
        for name in fields.keys() - known:
            raise unknown("study setting", name, known)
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
            )
        for name in self.named_attacks:
            if name in (CLEAN, NOISE) or name.startswith("shuffled"):
                raise InputError(f"{name!r} is a control, not an attack. See --control.")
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
        return by_name(self.surrogates)

    @property
    def named_targets(self) -> dict[str, Any]:
        return by_name(self.targets, beside=self.named_surrogates)

    @property
    def named_attacks(self) -> dict[str, Any]:
        return by_name(self.attacks)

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
        others = [name for name in self.defences if name.strip().lower() != NO_DEFENCE]
        return list(dict.fromkeys([NO_DEFENCE, *others]))

    @property
    def _goes_beyond_options(self) -> bool:
        several = isinstance(self.size, tuple) or isinstance(self.allow_chance, list)
        partly = self.probes or self.defended or self.deployed or self.thorough
        return bool(several or partly or self.drop_earlier)

    def resolved(self) -> dict[str, Any]:
        """The settings as plain values. Python objects appear by name."""
        named = {
            "surrogates": self.named_surrogates,
            "targets": self.named_targets,
            "attacks": self.named_attacks,
        }
        plain = self.model_dump(mode="json", exclude={"data", "train", *ATTACHMENTS, *named})
        return {
            "data": _spelled(self.data),
            "train": _spelled(self.train),
            **{field: list(values) for field, values in named.items()},
            **plain,
            **{name: self.attached(name) for name in _other_work()},
            "eps": self.budgets,
            "defences": self.all_defences,
        }

    def command(self, out: Path) -> str:
        """What repeats the study: a shell command or, if it holds Python objects, a call."""
        specs = {
            "surrogates": list(self.named_surrogates.values()),
            "targets": list(self.named_targets.values()),
            "attacks": list(self.named_attacks.values()),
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
