"""Labels as files hold them (numbers, WordNet ids or names), turned into class indices."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spillover.data.classes import Classes, fold
from spillover.support.errors import InputError

MOST_CLASSES = 100_000

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "-", "?"}
_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?(e[+-]?\d+)?", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")

# Says where the label of a row is, for messages: "line 7 of labels.csv".
Where = Callable[[int], str]


class Labelling(NamedTuple):
    labels: NDArray[np.int64]
    target_labels: NDArray[np.int64] | None
    classes: Classes


def read_labels(
    labels: Sequence[object],
    targets: Sequence[object] | None = None,
    *,
    where: Where,
    base: int | None = None,
    names: Sequence[str] | None = None,
) -> Labelling:
    """Index a column of labels, and one of target labels, into one list of classes.

    Numbers count from `base`. Names are looked up in `names`, by default their own sorted list.
    """
    count = len(labels)
    texts = [_text(value) for value in (*labels, *(targets or ()))]
    # Each distinct label is parsed once, and is reported at its first row.
    places: dict[str, str] = {}
    for position, text in enumerate(texts):
        if text not in places:
            kind = "label" if position < count else "target label"
            places[text] = f"The {kind} {text!r} in {where(position % count)}"
    for text, place in places.items():
        if text.lower() in _MISSING and text not in (names or ()):
            raise InputError(f"{place} is no class. Fill it in, or leave that image out.")

    # A few words among numbers are slips, and a few numbers among words are names.
    numbers = {text for text in places if _NUMBER.fullmatch(text)}
    are_listed_names = isinstance(labels[0], str) and places.keys() <= set(names or ())
    if 2 * sum(text in numbers for text in texts) >= len(texts) and not are_listed_names:
        indices = {text: class_index(text, base or 0, place) for text, place in places.items()}
        classes = Classes.named(names) if names else Classes(max(indices.values()) + 1)
    else:
        refuse_base_for_names(base, where(0))
        classes = Classes.named(names or _sorted_names(places))
        indices = {classes.name(index): index for index in range(classes.count)}
    for text, place in places.items():
        if indices.get(text, classes.count) >= classes.count:
            raise InputError(
                f"{place} is not one of the {classes.count} named classes. Correct the label or "
                "the names; if the labels count from 1, add --label-base 1."
            )
    column = np.array([indices[text] for text in texts], dtype=np.int64)
    return Labelling(column[:count], column[count:] if targets else None, classes)


def class_index(text: str, base: int, place: str) -> int:
    """The index, from 0, that a number counted from `base` stands for."""
    if not _NUMBER.fullmatch(text):
        raise InputError(f"{place} is not a number, as the others are. Write it as one, such as 3.")
    number = float(text.replace(",", "."))
    if not number.is_integer() or _MAYBE_THOUSANDS.fullmatch(text):
        raise InputError(f"{place} is not a plain whole number. Write it in digits only.")
    if number < 0:
        raise InputError(f"{place} is negative, as in unlabelled data. Use labelled images.")
    if number < base:
        raise InputError(
            f"{place} is below {base}, from which these labels were taken to count. If they count "
            "from 0, give --label-base 0."
        )
    if number - base >= MOST_CLASSES:
        raise InputError(
            f"{place} is too large for a class index (the limit is {MOST_CLASSES:,} classes). "
            "Number the classes from 0, or give them names."
        )
    return int(number) - base


def refuse_base_for_names(base: int | None, where: str) -> None:
    if base:
        raise InputError(
            f"--label-base {base} applies to numbered classes, but those in {where} are named. "
            "Leave the option out."
        )


def _text(value: object) -> str:
    text = "" if value is None else str(int(value) if isinstance(value, bool) else value)
    return unicodedata.normalize("NFC", text).strip()


def _sorted_names(places: dict[str, str]) -> list[str]:
    spellings: dict[str, str] = {}
    for text, place in places.items():
        first = spellings.setdefault(fold(text).rstrip(".,;:"), text)
        # Single signs are exempt: "a" and "A" are two classes of handwriting.
        if first != text and len(text) > 1:
            raise InputError(
                f"{place} may or may not be the same class as {first!r}. Spell each class one way."
            )
    return sorted(places)
