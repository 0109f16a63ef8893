"""What `manifest.json` records. Changing a field's meaning needs a new format version."""

from typing import Any, Literal

from pydantic import ConfigDict, model_validator

from spillover.sources.record import ModelRecord, Record
from spillover.study.store.migrations import settings_in
from spillover.support.registry import ATTACHMENTS

FORMAT_VERSION = 1

CLEAN = "clean"
NOISE = "noise"
NO_DEFENCE = "none"
NO_SURROGATE = ""
_PLAIN = "a plain study"
HELD_OUT = "held-out"
Protocol = Literal["held-out", "hog-paper"]


def shuffled(attack: str) -> str:
    """The name of an attack's shuffled control."""
    return f"shuffled({attack})"


def cosine_shift(model: str) -> str:
    """The name of the measure of how far a model's embeddings move."""
    return f"cosine_shift({model})"


def is_cosine_shift(measure: str) -> bool:
    return measure.startswith(cosine_shift("")[:-1])


def all_but(held_out: str) -> str:
    """The name of the ensemble that leaves one surrogate out."""
    return f"all but {held_out}"


class DataRecord(Record):
    source: str
    images: int
    fingerprint: str


class CellRecord(Record):
    """One target, behind one defence, scored on the set that lists it."""

    defence: str
    target: str
    white_box: bool
    key: str
    images: int = 0
    """How many images the last command that named it scored, or 0 if that is not known."""


class SetRecord(Record):
    """One version of the study's images: clean, a control, or an attack's output."""

    kind: Literal["clean", "noise", "attack", "shuffled"]
    surrogate: str = NO_SURROGATE
    attack: str
    eps: float = 0.0
    """The budget as used, with pixels in [0, 1]."""
    seed: int
    key: str
    folder: str | None = None
    """Where its PNG files are, relative to the run folder. Clean images are not copied."""
    gradient_passes: int | None = 0
    """None if they are not known, as for an outside attack that never called the surrogate."""
    clipped: int = 0
    """The images that the attack left outside the budget, and that were brought within it."""
    queries: int = 0
    """The most answers that a query attack may ask for, for each image."""
    queries_used: float = 0
    """The mean over images."""
    asked: str | None = None
    """The model that it queried, if that is not its surrogate."""
    limit: int | None = None
    """If it holds only the first images."""
    through: str | None = None
    """The defence that the attack knew of, and went through."""
    recipe: str | None = None
    """The attack's parts with every setting."""
    settings: dict[str, Any] = {}
    """The same as plain values, such as `ft.m`."""
    recipe_fingerprint: str | None = None
    acceleration: str | None = None
    """The precision and the rewrites that crafting used, in words."""
    cells: list[CellRecord] = []

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, stored: dict[str, Any]) -> dict[str, Any]:
        return {"settings": settings_in(stored.get("recipe"))} | stored


class Manifest(Record):
    """Each of `ATTACHMENTS` adds a field."""

    model_config = ConfigDict(extra="allow")

    format_version: int = FORMAT_VERSION
    study: dict[str, Any]
    commands: list[str] = []
    """What repeats the run: one command, or several if later ones extended the folder."""
    studies: list[dict[str, Any]] = []
    """Those commands' settings, with null for each Python object."""
    measures: dict[str, str] = {}
    """The fingerprint of each further measure of visibility, and each cosine shift, by its name."""
    size: tuple[int, int]
    """Height and width at which the budget applies."""
    grey: bool = False
    """Whether all images are grey, so that the budget applies to one channel."""
    norm: str
    targeted: bool
    protocol: Protocol
    classes: list[str]
    data: DataRecord
    train: DataRecord | None = None
    labelled_by: str | None = None
    """The model whose clean predictions stand in for labels, if the data has none."""
    overlap: int = 0
    """Images left out because a model was fitted on them."""
    models: list[ModelRecord] = []
    sets: list[SetRecord] = []
    shelved_models: list[ModelRecord] = []
    shelved_sets: list[SetRecord] = []
    """Earlier cells of models that failed. They return once the model is seen to be unchanged."""
    pool: list[str] = []
    """The ids of the partner images that mixing attacks draw from."""
    calibrations: dict[str, dict[str, dict[str, Any]]] = {}
    """Settings that parts worked out from a surrogate, such as `r=auto`."""
    gallery: list[str] = []
    """The ids of the images whose originals are kept for the report."""
    notes: list[str] = []
    guessing: list[str] = []
    """The models that were allowed to go on though they only guess."""
    failures: dict[str, str] = {}
    """The cause, by name, for each model that failed, without the text of its exception."""
    code: str = ""
    """The version of the code that last wrote it, which release 0.1.0 did not record."""
    device: str = ""
    libraries: dict[str, str] = {}

    @model_validator(mode="before")
    @classmethod
    def _with_attachments(cls, stored: dict[str, Any]) -> dict[str, Any]:
        return stored | {name: kind.read(stored.get(name)) for name, kind in ATTACHMENTS.items()}

    def attached(self, name: str) -> Any:
        return getattr(self, name)

    @property
    def is_plain(self) -> bool:
        return self.purpose == _PLAIN

    @property
    def purpose(self) -> str:
        """What the folder is for, which no later command may change."""
        named = (kind.purpose(self.attached(name)) for name, kind in ATTACHMENTS.items())
        return next(filter(None, named), _PLAIN)
