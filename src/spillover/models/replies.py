"""Reading what a function returns: labels, names or scores, any of which may be missing."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spillover.data.classes import Classes, fold
from spillover.data.stores import as_array
from spillover.models.black_box import Function
from spillover.models.hubs.architectures import imagenet_classes
from spillover.models.non_classes import NO_ANSWER
from spillover.support.errors import ModelError

NEVER_ANSWERS = (
    "it gave no answer on any clean image. It should return a class's index, its name as the data "
    "spells it, or scores that differ"
)
_WORDNET_ID = re.compile(r"n\d{8}")


@dataclass(frozen=True)
class ReplyReader:
    """Gives N indices, of which `classes.count` stands for any other class, or N×K scores.

    An image without an answer has the index `NO_ANSWER`, or a row of NaN.
    """

    classes: Classes
    gives_probability: Callable[[], bool]
    """Whether a single score is class 1's probability, and not its logit."""

    def read(self, reply: Any, count: int) -> NDArray[Any]:
        values = with_gaps(reply, count, binary=self.classes.count <= 2)
        if count == 1 and (not values.ndim or (values.ndim == 1 and values.dtype.kind == "f")):
            # `squeeze` drops the axis of a single image.
            values = values.reshape(1, -1)
        if values.ndim not in (1, 2) or len(values) != count:
            raise ModelError(
                f"it returned shape {values.shape} for {count} images, and should return a label "
                "or a row of scores for each"
            )
        if values.size == count and values.dtype.kind == "f" and self._are_scores(values):
            values = values.reshape(-1, 1)
            values = np.hstack([1 - values if self.gives_probability() else 0 * values, values])
        if values.ndim == 2 and values.shape[1] > 1:
            return values.astype(np.float64)
        values = values.reshape(-1)
        if values.dtype.kind in "OUS":
            return np.fromiter(map(self._index_of, values.astype(str)), np.int64)
        named = (values >= 0) & np.isfinite(values)
        if self.classes.names:
            # Numbered data may lack the last classes. Past a list of names, it is an error code.
            named &= values < self.classes.count
        known = np.minimum(values.astype(np.float64), self.classes.count)
        return np.where(named, known, NO_ANSWER).astype(np.int64)

    def _are_scores(self, values: NDArray[Any]) -> bool:
        finite = values[np.isfinite(values)]
        return self.classes.count <= 2 or not np.array_equal(finite, finite.round())

    def _index_of(self, text: str) -> int:
        exact, folded = self._spellings
        if text in exact:
            return exact[text]
        # Folding would drop the sign of -1, which is how many wrappers say that they failed.
        name = "" if text.startswith("-") else fold(text)
        numbered = name.isdecimal() and not self.classes.names
        is_a_class = numbered or _WORDNET_ID.fullmatch(name) or name in _imagenet_names()
        return folded.get(name, self.classes.count if is_a_class else NO_ANSWER)

    @cached_property
    def _spellings(self) -> tuple[dict[str, int], dict[str, int]]:
        classes = self.classes
        folded = {str(index): index for index in range(classes.count)}
        for spellings in (classes.wordnet_ids, classes.names):
            folded |= {fold(name): index for index, name in enumerate(spellings or ())}
        return {name: index for index, name in enumerate(classes.names or ())}, folded


def with_gaps(reply: Any, count: int, binary: bool = True) -> NDArray[Any]:
    """A reply as an array. What is missing is NaN among scores, -1 among indices, or empty text.

    True and False are answers only if there are two classes, and no other kind of answer.
    """
    if reply is None:
        return np.full(count, "")
    if not isinstance(reply, list | tuple):
        array = as_array(reply)
        if array.dtype.kind == "b" and array.size == count and not binary:
            return np.full(count, "")
        if array.dtype.kind != "O" or not array.ndim:
            return array
        reply = array.tolist()
    items = [as_array("" if item is None else item) for item in reply]
    flags_fail = not binary or any(item.dtype.kind in "iuf" and np.any(item >= 0) for item in items)
    items = [
        np.array("") if not item.size or (flags_fail and _is_a_flag(item)) else item
        for item in items
    ]
    texts = [item for item in items if item.dtype.kind in "US"]
    scores = [item for item in items if item.dtype.kind not in "US" and item.ndim]
    if not scores and not any(map(str, texts)):
        scores = [item for item in items if item.dtype.kind == "f"]
    if not scores and len(texts) < len(items) and not any(map(str, texts)):
        return np.array([-1 if item.dtype.kind in "US" else item for item in items])
    if not scores:
        return np.array([item.astype(str) for item in items])
    blank = np.full(scores[0].shape, np.nan)
    missing = [item.dtype.kind in "US" or item.ndim < blank.ndim for item in items]
    rows = [blank if gone else item for item, gone in zip(items, missing, strict=True)]
    return np.array(rows, float if any(missing) or scores[0].dtype.kind == "O" else None)


def _is_a_flag(item: NDArray[Any]) -> bool:
    return item.dtype.kind == "b" and not item.ndim


def joined(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """The replies to several chunks. One with no answer at all cannot tell that it held scores."""
    widths = [part.shape[1] for part in parts if part.ndim == 2]
    return np.concatenate(
        [
            np.full((len(part), widths[0]), np.nan)
            if widths and part.ndim == 1 and (part == NO_ANSWER).all()
            else part
            for part in parts
        ]
    )


@cache
def _imagenet_names() -> frozenset[str]:
    """Classes that a model may well have where the data holds only some of them."""
    names = imagenet_classes().names or ()
    return frozenset(fold(text) for name in names for text in (name, *name.split(",")))


def numbered_as_they_come(predict: Function) -> Function:
    """Give a function's labels numbers as they come up, since no list of classes says which."""
    numbers: dict[Any, int] = {}

    def numbered(pixels: NDArray[np.uint8]) -> Any:
        answers = with_gaps(predict(pixels), len(pixels))
        if answers.dtype.kind == "f" or answers.size != len(pixels):
            return answers
        labels = answers.ravel().astype(str).tolist()
        return [
            -1 if one in ("", "-1") else numbers.setdefault(one, len(numbers)) for one in labels
        ]

    return numbered
