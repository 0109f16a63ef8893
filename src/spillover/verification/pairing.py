"""Which adversarial image belongs to which clean one, going by their names."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

from spillover.data.files import caseless, has_image_suffix
from spillover.support.filenames import saved_id


class Pairing(NamedTuple):
    """Positions in the two lists of ids."""

    pairs: dict[int, int]
    missing: list[int]
    extra: list[int]
    ambiguous: list[tuple[list[int], list[int]]]
    """Clean and adversarial images that share one name."""


def pair_by_name(clean: Sequence[str], adversarial: Sequence[str]) -> Pairing:
    """Pair equal ids, then names that agree on ever fewer of their folders. Nothing is guessed."""
    deepest = max(name.count("/") for name in (*clean, *adversarial)) + 1
    keys: list[Callable[[str], Hashable]] = [str]
    keys += [partial(_ending, parts=parts) for parts in range(deepest, 0, -1)]
    # A run saves an image under another name if its id is not a file name on every system.
    saved = [saved_id(name) for name in clean]
    spellings = [clean] if saved == list(clean) else [saved, clean]
    pairs: dict[int, int] = {}
    groups = [(list(range(len(clean))), list(range(len(adversarial))))]
    for key, names in product(keys, spellings):
        originals = _grouped(names, (row for rows, _ in groups for row in rows), key)
        changed = _grouped(adversarial, (row for _, rows in groups for row in rows), key)
        groups = []
        for name in originals | changed:
            left, right = originals.get(name, []), changed.get(name, [])
            if len(left) == len(right) == 1:
                pairs[left[0]] = right[0]
            else:
                groups.append((left, right))
    return Pairing(
        dict(sorted(pairs.items())),
        missing=sorted(row for left, right in groups if not right for row in left),
        extra=sorted(row for left, right in groups if not left for row in right),
        ambiguous=[(left, right) for left, right in groups if left and right],
    )


def _grouped(
    ids: Sequence[str], rows: Iterable[int], key: Callable[[str], Hashable]
) -> dict[Hashable, list[int]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(ids[row])].append(row)
    return groups


def _ending(image_id: str, parts: int) -> tuple[str, ...]:
    """The last parts of a path, without letter case, image extensions or a number's padding."""
    *folders, name = caseless(image_id).split("/")
    while has_image_suffix(name):
        name = name.rpartition(".")[0]
    return (*folders, name.lstrip("0") if name.isdecimal() else name)[-parts:]
