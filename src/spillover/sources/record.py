"""What a run folder records of a model and its answers. Importing it needs no torch."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

# Predictions that are not one of the data's classes.
ABSTAINED = -1
OTHER_CLASS = -2
NO_ANSWER = -3


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class ModelRecord(Record):
    name: str
    kind: Literal["network", "hog", "function"]
    fingerprint: str
    input_size: tuple[int, int]
    training: str | None = None
    """How the study trained or fitted it, in words."""
    architecture: str | None = None
    """What the study trained or fitted, such as `hog-knn`."""
    settings: dict[str, Any] = {}
    """A HOG pipeline's settings."""
    search: list[dict[str, Any]] = []
    """A grid search's candidates: `settings`, and the cross-validated `accuracy` and `spread`."""
