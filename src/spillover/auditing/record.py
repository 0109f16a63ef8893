"""What an audit adds to its study and its manifest."""

from typing import Literal, Self

from spillover.sources.record import Record
from spillover.study.attachments import Attachment
from spillover.study.store.manifest import Manifest

PLAIN_MODULE = "Audit the plain torch module, which gives logits and has every step in torch."


class Gap(Record):
    """Why an audit's attacks fall short of what its target allows, and what would mend that."""

    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}"


class Question(Record):
    """What the target picks its answer from. More alternatives are easier to get lost in."""

    kind: Literal["classes", "choices", "originals"] = "classes"
    alternatives: int = 0
    """0 for classes, which are the model's own affair."""

    @classmethod
    def put_to_target(cls, manifest: Manifest) -> Self:
        name = manifest.attached("audit").target
        for model in manifest.models:
            if model.name == name and model.gallery == "originals":
                return cls(kind="originals", alternatives=model.gallery_size or 0)
            if model.name == name and model.choices:
                return cls(kind="choices", alternatives=model.choices)
        return cls()

    def __str__(self) -> str:
        return f"{self.alternatives:,} {self.kind}" if self.alternatives else "its classes"


class Baseline(Record):
    """An earlier audit's outcomes, kept here so that its folder is not needed again."""

    folder: str
    complete: bool
    scores_only: bool = False
    question: Question | None = None
    size: tuple[int, int]
    norm: str
    images: list[str]
    """Their content hashes, cut short."""
    held: dict[float, str]
    """By budget, a letter for each image: see `auditing.baseline`. Budget 0 is the clean images."""


class AuditRecord(Record):
    """What `spillover audit` adds to a study."""

    target: str
    untested: list[str] = []
    """Attacks and conditions that were left out, each as a sentence with the reason."""
    remarks: list[str] = []
    """How the target was attacked, where the attacks' names do not say."""
    fail_above: float | None = None
    baseline: Baseline | None = None
    gaps: list[Gap] = []
    """Those that were known before any attack ran."""
    scores_only: bool = False
    """Whether the target is known to offer no weights, so that queries are the most it allows."""
    available: int = 0
    """How many images the data holds."""


class _Audit(Attachment):
    setting = recorded = AuditRecord | None

    def purpose(self, record: AuditRecord | None) -> str | None:
        return f"an audit of {record.target}" if record else None


AUDIT = _Audit()


def audit_of(manifest: Manifest) -> AuditRecord | None:
    record: AuditRecord | None = manifest.attached("audit")
    return record
