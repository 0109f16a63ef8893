"""From the data's classes to the words that name them in a prompt."""

import re
from collections import Counter
from pathlib import Path

from timm.data import ImageNetInfo

from spillover.data.classes import Classes, fold
from spillover.models.hubs.architectures import imagenet_classes
from spillover.support.errors import InputError, describe

IMAGENET = "imagenet"
_NUMBERED = re.compile(r"(?P<number>\d+[._ -]++)(?P<name>\D.*)")
_GIVE_NAMES = (
    f"Add classes={IMAGENET}, or classes=names.txt with a name on each line in the labels' order"
)


def listed_classes(listing: str) -> Classes:
    """ImageNet's, or those on the lines of a file."""
    if listing.lower() == IMAGENET:
        return imagenet_classes()
    try:
        lines = Path(listing).expanduser().read_text("utf-8-sig").strip().splitlines()
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read the classes in {listing} ({describe(error)[:160]}). Name a text file "
            f"with a class on each line, or {IMAGENET}."
        ) from error
    if len(names := [line.strip() for line in lines]) < 2 or not all(names):
        raise InputError(f"{listing} needs two or more classes, one on each line and none blank.")
    return Classes.named(names)


def classes_to_prompt(data: Classes, model: str) -> Classes:
    """Data without labels, or with about 1,000 numbered classes, gets ImageNet's."""
    imagenet = imagenet_classes()
    if data.count == 1:
        raise InputError(
            f"The data has one class, so {model} has nothing to choose among. Add "
            "classes=names.txt, with that class and others on a line each."
        )
    if data.names or data.wordnet_ids:
        return data
    if not data.count or 0.9 * imagenet.count < data.count <= imagenet.count:
        return imagenet
    raise InputError(
        f"The data's {data.count:,} classes are numbered, and {model} needs their names. "
        f"{_GIVE_NAMES}."
    )


def words_for(classes: Classes) -> list[str]:
    """A WordNet id gives its first synonym or, where two classes share that, its definition too."""
    if not classes.wordnet_ids:
        names = [classes.name(index) for index in range(classes.count)]
        return [name.replace("_", " ") for name in _without_numbering(names)]
    info = ImageNetInfo()
    try:
        synonyms, defined = (
            [info.label_name_to_description(each, detailed) for each in classes.wordnet_ids]
            for detailed in (False, True)
        )
    except KeyError as error:
        raise InputError(f"ImageNet has no class {error.args[0]}. {_GIVE_NAMES}.") from None
    words = [text.partition(",")[0] for text in synonyms]
    uses = Counter(map(fold, words))
    return [w if uses[fold(w)] == 1 else long for w, long in zip(words, defined, strict=True)]


def _without_numbering(names: list[str]) -> list[str]:
    """As in `001.Albatross` or `07_pear`. The number of `30_zone` is a part of the name."""
    found = [match for name in names if (match := _NUMBERED.fullmatch(name))]
    counts = any("." in each["number"] or re.match(r"0\d", each["number"]) for each in found)
    bare = [each["name"] for each in found]
    return bare if counts and len(set(map(fold, bare))) == len(names) else names
