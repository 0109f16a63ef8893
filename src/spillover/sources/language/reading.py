"""Which option a reply chooses. Where that is in any doubt, it chooses none."""

import re
import unicodedata
from collections.abc import Sequence

_THOUGHTS = re.compile(r"<think>.*?(?:</think>|\Z)", re.DOTALL)
_MARKUP = re.compile(r"[*`\"“”$]|\\boxed|\\text|</?answer>")
_LETTER = r"[(\[{]*([A-Z])(?![\w'\u2019]|\.\w)"
_ALONE = re.compile(r"\W*(?:answer\W+)?([a-z])\W*", re.IGNORECASE)
# In falling order of weight: "the answer is B", a line that opens with "B.", and "option B".
_MENTIONS = (
    re.compile(rf"(?i:\b(?:answer|letter)(?:\s+is\s*:?|\s*:)\s*(?:option\s+)?){_LETTER}"),
    re.compile(rf"^[ \t]*{_LETTER}(?=[.:)\]}}]|[ \t]*(?:[-–—(]|$))", re.MULTILINE),
    re.compile(rf"(?i:\b(?:option|choice)\s+){_LETTER}"),
)
_AS_A_WORD = re.compile(r"[AI][ \t]+(?!is\b|because\b)[a-z]")
_ANOTHER_LETTER = re.compile(r"[)\]]?\s*(?:or|and|[,/&])\s*\(?(?!I\s)[A-Z]\b")
_DENIAL = re.compile(r"\b(?:no|not|none|neither|nor|cannot|unable|sorry|\w+n t)\b")
_DOUBT = re.compile(
    r"\b(?:impossible|unclear|unsure|uncertain|whether|to (?:tell|say|determine))\b"
)
_RULED_OUT = re.compile(r"[)\]]?\s+(?:(?:is|does)(?: not|n['\u2019]t)|is incorrect|is wrong)\b")
_FIRST_LETTER = re.compile(r"\bA\**[.:)]")
_BEFORE_A_NAME = re.compile(r"^(?:answer |it is |it s |this is )?(?:an? |the )?")


def chosen_option(reply: str, options: Sequence[str]) -> int | None:
    """By its letter or, if the reply gives none, by its name."""
    text = _without_asides(reply)
    if alone := _ALONE.fullmatch(text):
        return _lettered(alone[1].upper(), "", options)
    for pattern in _MENTIONS:
        found = [m for m in pattern.finditer(text) if not _AS_A_WORD.match(text, m.start(1))]
        if not found:
            continue
        if len({m[1] for m in found}) > 1 or _denies(text, found[0].start()):
            return None
        return _lettered(found[0][1], text[found[0].end() :], options)
    named, rest = _named(_plain(text), options)
    return None if len(named) != 1 or _DENIAL.search(rest) or _DOUBT.search(rest) else named.pop()


def named_outright(reply: str, words: Sequence[str]) -> int | None:
    """The class whose name is the whole reply, though it may not have been on offer."""
    if _FIRST_LETTER.search(reply):
        return None
    text = _plain(_without_asides(reply))
    spellings = {text, _BEFORE_A_NAME.sub("", text)}
    found = [i for i, name in enumerate(map(_plain, words)) if name in spellings and len(name) > 1]
    return found[0] if len(found) == 1 else None


def _lettered(letter: str, after: str, options: Sequence[str]) -> int | None:
    """Small models may follow a letter with another option's name, which leaves it unclear."""
    place = ord(letter) - ord("A")
    if not 0 <= place < len(options) or _ANOTHER_LETTER.match(after) or _RULED_OUT.match(after):
        return None
    beside = named_outright(after.partition("\n")[0], options)
    return place if beside in (None, place) else None


def _denies(text: str, start: int) -> bool:
    """Whether the sentence has a denial before this point, as in "It is not option B"."""
    return bool(_DENIAL.search(_plain(re.split(r"[.!?,;\n]", text[:start])[-1])))


def _named(text: str, options: Sequence[str]) -> tuple[set[int], str]:
    """The options that it names, and the rest of it. "Tiger shark" does not name a tiger."""
    named = set()
    for place, name in sorted(enumerate(map(_plain, options)), key=lambda pair: -len(pair[1])):
        # A name of one letter could be an article.
        if len(name) > 1 or name.isdigit():
            text, count = re.subn(rf"\b{re.escape(name)}(?:e?s)?\b", "|", text)
            if count:
                named.add(place)
    return named, text


def _without_asides(reply: str) -> str:
    """A server may leave out the tag that opens a model's thoughts."""
    return _MARKUP.sub("", _THOUGHTS.sub("", reply).rpartition("</think>")[2]).strip()


def _plain(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold()))
