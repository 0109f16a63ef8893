"""What a model that is asked a question needs to know of an image, and what it says back."""

from typing import NamedTuple

from spillover.data.imageset import ImageSet


class Subject(NamedTuple):
    """An image, whatever was done to its pixels. Classes are the data's."""

    id: str
    label: int
    target: int | None


class Exchange(NamedTuple):
    question: str
    reply: str


def subjects_of(images: ImageSet, *, targeted: bool = True) -> list[Subject]:
    aims = images.target_labels if targeted else None
    targets = [None] * len(images) if aims is None else aims.tolist()
    return list(map(Subject, images.ids, images.labels.tolist(), targets))
