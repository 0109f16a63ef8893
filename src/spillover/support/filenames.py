"""File names for specs and image ids, valid on every system."""

import re

from spillover.support.storage import key_of

_LONGEST_NAME_BYTES = 160
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def slug(spec: str) -> str:
    """A model's or an attack's folder name."""
    return _safe(spec, r"[^\w.+-]+")


def saved_id(image_id: str) -> str:
    """An image's path within its set's folder, less `.png`. Slashes in the id become folders."""
    parts = (_safe(part, r'[\\:*?"<>|\x00-\x1f]+') for part in image_id.split("/"))
    return "/".join(parts)


def _safe(text: str, forbidden: str) -> str:
    """`text` as one file name on any system; a hash keeps changed names apart."""
    name = re.sub(forbidden, "-", text).strip(". ")
    name = name.encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")
    if name and name == text and not _WINDOWS_DEVICE.fullmatch(name):
        return name
    return f"{name.replace('.', '-').strip('-')}-{key_of(text)[:8]}".lstrip("-")
