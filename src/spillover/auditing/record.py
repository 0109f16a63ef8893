"""What an audit adds to its study and its manifest."""

from spillover.sources.record import Record
from spillover.study.attachments import Attachment
from spillover.study.store.manifest import Manifest

PLAIN_MODULE = (
    "Audit the torch module without rounding, casts or a softmax, so that it gives logits."
)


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


class _Audit(Attachment):
    setting = recorded = AuditRecord | None

    def purpose(self, record: AuditRecord | None) -> str | None:
        return f"an audit of {record.target}" if record else None


AUDIT = _Audit()


def audit_of(manifest: Manifest) -> AuditRecord | None:
    record: AuditRecord | None = manifest.attached("audit")
    return record
