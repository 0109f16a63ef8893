"""What `manifest.json` records. Changing a field's meaning needs a new format version."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from spillover.sources.record import ModelRecord, Record

FORMAT_VERSION = 1

CLEAN = "clean"
NOISE = "noise"
NO_DEFENCE = "none"
NO_SURROGATE = ""
HELD_OUT = "held-out"
Protocol = Literal["held-out", "hog-paper"]


PLAIN_MODULE = (
    "Audit the torch module without rounding, casts or a softmax, so that it gives logits."
)


def shuffled(attack: str) -> str:
    """The name of an attack's shuffled control."""
    return f"shuffled({attack})"


class PublishedRow(BaseModel):
    """A row of a paper's table: success in percent, by target or as a mean by defence."""

    model_config = ConfigDict(extra="forbid")

    surrogate: str
    attack: str
    baseline: str | None = None
    """The attack that the paper says this one improves on."""
    targets: dict[str, float] = {}
    defences: dict[str, float] = {}
    """Means over the targets."""


class Published(BaseModel):
    """A paper's figures, which reports print beside the study's own."""

    model_config = ConfigDict(extra="forbid")

    title: str
    table: str
    rows: list[PublishedRow]
    substitutes: dict[str, str] = {}
    """The model that this study ran in place of each of the paper's."""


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
    gradient_passes: int = 0
    queries: int = 0
    """The most scores that a query attack may ask for, for each image."""
    through: str | None = None
    """The defence that the attack knew of, and went through."""
    recipe: str | None = None
    """The attack's parts with every setting."""
    recipe_fingerprint: str | None = None
    acceleration: str | None = None
    """The precision and the rewrites that crafting used, in words."""
    cells: list[CellRecord] = []


class SweepRecord(Record):
    """One surrogate's accuracy under each feature transformation at one site."""

    surrogate: str
    site: str
    seed: int
    key: str


class Gap(Record):
    """Why an audit's attacks fall short of what its target allows, and what would mend that."""

    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}"


class AuditRecord(Record):
    """What `spillover audit` adds to a study."""

    target: str
    untested: list[str] = []
    """Attacks and conditions that were left out, each as a sentence with the reason."""
    fail_above: float | None = None
    gaps: list[Gap] = []
    """Those that were known before any attack ran."""
    scores_only: bool = False
    """Whether the target is known to offer no weights, so that queries are the most it allows."""
    available: int = 0
    """How many images the data holds."""


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    study: dict[str, Any]
    commands: list[str] = []
    """What repeats the run: one command, or several if later ones extended the folder."""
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
    sweeps: list[SweepRecord] = []
    pool: list[str] = []
    """The ids of the partner images that mixing attacks draw from."""
    calibrations: dict[str, dict[str, dict[str, Any]]] = {}
    """Settings that parts worked out from a surrogate, such as `r=auto`."""
    gallery: list[str] = []
    """The ids of the images whose originals are kept for the report."""
    published: list[Published] = []
    audit: AuditRecord | None = None
    notes: list[str] = []
    guessing: list[str] = []
    """The models that were allowed to go on though they only guess."""
    failures: dict[str, str] = {}
    """The cause, by name, for each model that failed, without the text of its exception."""
    code: str = ""
    """The version of the code that last wrote it, which release 0.1.0 did not record."""
    device: str = ""
    libraries: dict[str, str] = {}

    @property
    def purpose(self) -> str:
        """What the folder is for, which no later command may change."""
        return f"an audit of {self.audit.target}" if self.audit else "a study, not an audit"
