"""Lists of classes, and how the classes of one list are found in another."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spillover.support.errors import InputError


@dataclass(frozen=True)
class Classes:
    """The classes of some data or of a model, in the order of their indices."""

    count: int
    names: tuple[str, ...] | None = None
    wordnet_ids: tuple[str, ...] | None = None

    @classmethod
    def named(cls, names: Sequence[str]) -> "Classes":
        """Classes with these names, which are also their WordNet ids if all look like one."""
        ids = tuple(name.lower() for name in names)
        are_ids = all(re.fullmatch(r"n\d{8}", name) for name in ids)
        return cls(len(names), tuple(names), ids if are_ids else None)

    def name(self, index: int) -> str:
        """What to call a class: its name, else its WordNet id, else its index."""
        names = self.names or self.wordnet_ids
        return names[index] if names else str(index)


def match_classes(
    data: Classes, model: Classes, *, can_train: bool, model_name: str
) -> NDArray[np.int64] | None:
    """The model's output index for each of the data's classes, or None if it must be fine-tuned.

    Classes match by WordNet id, else by name, else by index where nothing speaks against that.
    """
    if (found := _look_up(data, range(data.count), model)) is not None:
        return found
    objection = _objection_to_indices(data, model, model_name)
    if can_train and (objection or data.count != model.count):
        return None
    if objection:
        raise InputError(objection)
    return np.arange(data.count, dtype=np.int64)


def match_training_classes(
    data: Classes, used: Sequence[int], training: Classes, *, source: str
) -> NDArray[np.int64]:
    """The index in the training data of each of the `used` classes of other data."""
    if (found := _look_up(data, used, training)) is not None:
        return found
    if data.names and training.names:
        candidates = _candidates(data, used, training, _synonyms)
        lacking = [index for index, among in zip(used, candidates, strict=True) if not among]
        if not lacking:
            raise InputError(
                f"The class names of {source} do not each match exactly one class of the training "
                "data. Spell them as the training data does."
            )
    elif data.names and data.count != training.count:
        raise InputError(
            f"{source} has {data.count} named classes and the training data has {training.count} "
            "numbered ones, so they cannot be paired. Label both by name, or both by number."
        )
    else:
        lacking = [index for index in used if index >= training.count]
    if lacking:
        raise InputError(
            f"{source} has the class {data.name(lacking[0])!r}, which the training data lacks"
            f"{_and_more(len(lacking))}. Label both alike, add the class to --train, or leave "
            "its images out of --data."
        )
    return np.array(used, dtype=np.int64)


def fold(name: str) -> str:
    """A name without the differences that do not matter: case, separators and Unicode form."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


# Ways to spell a class, each as the keys under which it is looked up.
_Spelling = Callable[[Classes, int], set[str]]


def _wordnet_id(classes: Classes, index: int) -> set[str]:
    return {classes.wordnet_ids[index]} if classes.wordnet_ids else set()


def _exact_name(classes: Classes, index: int) -> set[str]:
    return {classes.name(index)}


def _folded_name(classes: Classes, index: int) -> set[str]:
    return {fold(classes.name(index))}


def _synonyms(classes: Classes, index: int) -> set[str]:
    return {fold(synonym) for synonym in classes.name(index).split(",")} - {""}


def _candidates(
    data: Classes, indices: Sequence[int], other: Classes, spelling: _Spelling
) -> list[list[int]]:
    """For each of the data's `indices`, the classes of `other` that share most keys with it."""
    owners = defaultdict(list)
    for index in range(other.count):
        for key in spelling(other, index):
            owners[key].append(index)
    shared = (Counter(i for key in spelling(data, index) for i in owners[key]) for index in indices)
    return [sorted(i for i in keys if keys[i] == max(keys.values())) for keys in shared]


def _look_up(data: Classes, indices: Sequence[int], other: Classes) -> NDArray[np.int64] | None:
    """The first complete and one-to-one match, from the strictest spelling to the loosest."""
    if not (other.names or other.wordnet_ids):
        return None
    for spelling in (_wordnet_id, _exact_name, _folded_name, _synonyms):
        candidates = _candidates(data, indices, other, spelling)
        found = [among[0] for among in candidates if len(among) == 1]
        if len(set(found)) == len(indices):
            return np.array(found, dtype=np.int64)
    return None


def _objection_to_indices(data: Classes, model: Classes, model_name: str) -> str | None:
    """Why the data's class i cannot be taken for the model's output i, if anything shows that."""
    or_train = "or give --train to fine-tune the model on the data's classes."
    if data.wordnet_ids and model.wordnet_ids:
        lacking = sorted(set(data.wordnet_ids) - set(model.wordnet_ids)) or data.wordnet_ids
        return (
            f"{model_name} has no class with the data's WordNet id {lacking[0]}"
            f"{_and_more(len(lacking))}. Leave those images out, {or_train}"
        )
    if data.wordnet_ids and data.count != model.count:
        return (
            f"The data's {data.count} classes are WordNet ids, and {model_name} does not say which "
            f"of its {model.count} outputs they are. Label the images by output index, {or_train}"
        )
    if data.names and model.names:
        candidates = _candidates(data, range(data.count), model, _synonyms)
        moved = [index for index, among in enumerate(candidates) if among and index not in among]
        if moved:
            unclear = next((i for i, among in enumerate(candidates) if len(among) != 1), moved[0])
            return (
                f"The data's class {data.name(unclear)!r} does not match exactly one class of "
                f"{model_name}, and the order differs too: {data.name(moved[0])!r} is class "
                f"{moved[0]} in the data and {candidates[moved[0]][0]} in the model. Rename the "
                f"data's classes to the model's names, {or_train}"
            )
    if data.count > model.count:
        if data.names:
            return (
                f"The data has {data.count} classes and {model_name} has only {model.count}. "
                f"Choose a model of these classes, {or_train}"
            )
        fix = (
            "If the labels count from 1, add --label-base 1; otherwise correct them"
            if data.count == model.count + 1
            else "Correct the labels"
        )
        return (
            f"The data's labels go up to {data.count - 1}, outside the {model.count} classes of "
            f"{model_name} (0 to {model.count - 1}). {fix}, {or_train}"
        )
    return None


def _and_more(count: int) -> str:
    return f" (and {count - 1} more)" if count > 1 else ""
