"""What a run folder records of a model. Importing it needs no torch."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class ModelRecord(Record):
    name: str
    kind: Literal["network", "hog", "function"]
    fingerprint: str
    input_size: tuple[int, int]
    families: list[str] = []
    """Those of the pretrained encoders inside it, such as SigLIP."""
    gallery: Literal["classes", "originals"] | None = None
    """What an encoder looks for among a gallery's images."""
    gallery_size: int | None = None
    template: str | None = None
    """A zero-shot model's prompt."""
    prompts: int | None = None
    choices: int | None = None
    """How many classes it is offered for each image, if it is asked a question."""
    training: str | None = None
    """How the study trained or fitted it, in words."""
    architecture: str | None = None
    """What the study trained or fitted, such as `hog-knn`."""
    settings: dict[str, Any] = {}
    """A HOG pipeline's settings."""
    search: list[dict[str, Any]] = []
    """A grid search's candidates: `settings`, and the cross-validated `accuracy` and `spread`."""
