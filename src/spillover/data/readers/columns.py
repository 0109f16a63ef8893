"""What the columns of a label table or a parquet file, and NumPy's arrays, may be called."""

import re
from collections.abc import Sequence

# Each list is in order of preference.
FILE = (
    *("filename", "file", "filepath", "path", "imagepath", "imagefile", "imagename", "imageid"),
    *("image", "img", "id", "name"),
)
LABEL = ("truelabel", "label", "labels", "finelabel", "class", "classid", "classname", "category")
TARGET = ("targetedlabel", "targetedlabels", "targetlabel", "targetlabels", "targetclass", "target")
IMAGE_ARRAY = ("images", "image", "imgs", "img", "pixels", "pixelvalues", "x", "data", "arr0")
LABEL_ARRAY = (*LABEL, "y", "arr1")
CLASS_NAMES = ("classnames", "labelnames", "classes")


def column_key(title: str) -> str:
    """A title without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", title.lower())


def find_column(titles: Sequence[str], wanted: Sequence[str]) -> str | None:
    """The one of `titles` that comes first in `wanted`."""
    by_key = {column_key(title): title for title in titles}
    return next((by_key[key] for key in wanted if key in by_key), None)
