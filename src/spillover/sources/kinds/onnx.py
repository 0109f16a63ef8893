"""ONNX files as targets, run by ONNX Runtime."""

import re
from collections.abc import Sequence

import numpy as np

from spillover.data.imageset import ImageSet
from spillover.models.black_box import BlackBox
from spillover.sources.box import BoxModel
from spillover.sources.interface import Model
from spillover.sources.kinds.file import FileSource
from spillover.sources.kinds.onnx_session import OnnxSettings, Session

# How protobuf spells a tensor's external file: the key, then the name's length and the name.
_EXTERNAL_FILE = re.compile(rb"\n\x08location\x12([\x01-\x7f])")
_IMAGENET = "mean=0.485/0.456/0.406,std=0.229/0.224/0.225"
# The most common come first, and win ties.
_FOR_COLOUR = (
    _IMAGENET,
    "mean=0.5,std=0.5",
    "scale=255",
    "scale=255,mean=103.939/116.779/123.68,bgr=true",
    "scale=255,mean=123.68/116.779/103.939",
    "bgr=true",
    f"{_IMAGENET},bgr=true",
    "mean=0.5,std=0.5,bgr=true",
    "scale=255,bgr=true",
)
# With scale=255 given, the first two have to be spelt in bytes.
_IN_BYTES = tuple(
    scaling + order
    for scaling in ("mean=123.675/116.28/103.53,std=58.395/57.12/57.375", "mean=127.5,std=127.5")
    for order in ("", ",bgr=true")
)
_FOR_GREY = ("mean=0.5,std=0.5", "scale=255", "mean=0.1307,std=0.3081")


class OnnxFile(FileSource):
    endings, defaults = (".onnx",), OnnxSettings()

    def _read(self) -> Model:
        return _OnnxModel(Session(self.path, self.settings), self.settings.size)

    @property
    def is_single_label(self) -> bool:
        return bool(self.settings.single_label)

    def _usual_scalings(self) -> tuple[str, Sequence[str]]:
        session = Session(self.path, self.settings)
        if session.takes_bytes:
            return "bgr=false", [] if session.grey else ["bgr=true"]
        in_bytes = _IN_BYTES if session.scale == 255 else ()
        if session.grey:
            return "scale=1,mean=0,std=1", (*_FOR_GREY, *in_bytes[2:3])
        return "scale=1,mean=0,std=1,bgr=false", (*_FOR_COLOUR, *in_bytes)

    def _files_beside(self, content: bytes) -> list[str]:
        names = {content[at.end() : at.end() + at[1][0]] for at in _EXTERNAL_FILE.finditer(content)}
        return [name.decode() for name in sorted(names)]


class _OnnxModel(BoxModel):
    def __init__(self, session: Session, side: int | None) -> None:
        super().__init__(BlackBox(session, input_size=(side, side) if side else session.size))
        self._session = session

    def check_output(self, images: ImageSet) -> None:
        """An output that is named like an embedding needs its width or accuracy to vouch for it."""
        self._session(images.take([0]).read())
        if not self._session.is_named_oddly():
            return
        if not images.labelled:
            raise self._session.doubt()
        classes, scores = images.classes, self._session(images.read())
        fits = scores.shape[1] in (1, classes.count) or classes.wordnet_ids
        if not (fits or np.mean(scores.argmax(1) == images.labels) > 0.5):
            raise self._session.doubt()
