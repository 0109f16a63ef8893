"""ONNX files. ONNX Runtime scores them, and attacks use a differentiable copy."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from spillover.data.classes import Classes
from spillover.data.imageset import ImageSet
from spillover.models.black_box import BlackBox
from spillover.sources.box import BoxModel
from spillover.sources.interface import Model
from spillover.sources.kinds.file import FileSource
from spillover.sources.kinds.onnx_copy import copy_of
from spillover.sources.kinds.onnx_session import Session, open_session
from spillover.sources.tensor_input import TensorSettings
from spillover.support.errors import InputError, describe

# How protobuf spells a tensor's external file: the key, then the name's length and the name.
_EXTERNAL_FILE = re.compile(rb"\n\x08location\x12([\x01-\x7f])")
_PROCESSOR = "preprocessor_config.json"


class OnnxFile(FileSource):
    endings, defaults = (".onnx",), TensorSettings()

    def _read(self) -> Model:
        return _OnnxModel(self._session())

    def _session(self) -> Session:
        return Session(self._shared(open_session), self.path, self._with_processors_settings())

    @property
    def is_single_label(self) -> bool:
        return bool(self.settings.single_label)

    def _usual_scalings(self) -> tuple[str, Sequence[str]]:
        settings = self._with_processors_settings()
        if settings.scale and not self.settings.scale:
            return f"scale={settings.scale:g}", ["scale=1,mean=0,std=1"]
        return self._session().input.usual_scalings()

    def _files_beside(self, content: bytes) -> list[str]:
        names = {content[at.end() : at.end() + at[1][0]] for at in _EXTERNAL_FILE.finditer(content)}
        return [*(name.decode() for name in sorted(names)), _PROCESSOR]

    def _with_processors_settings(self) -> TensorSettings:
        """Optimum leaves the size and the scaling out of the graph, and saves them beside it."""
        own: TensorSettings = self.settings
        if not (file := self.path.with_name(_PROCESSOR)).is_file():
            return own
        try:
            stored = json.loads(file.read_bytes())
            size = stored.get("crop_size" if stored.get("do_center_crop") else "size")
            if isinstance(size, dict):
                size = size.get("shortest_edge") or size.get("height")
            own = replace(own, size=own.size or size)
            if own.scale or own.mean or own.std:
                return own
            if stored.get("do_normalize"):
                mean, std = (tuple(np.ravel(stored[f"image_{n}"])) for n in ("mean", "std"))
                own = replace(own, mean=mean, std=std)
            factor = stored.get("rescale_factor", 1 / 255) if stored.get("do_rescale", True) else 1
            bgr = stored.get("do_flip_channel_order") if own.bgr is None else own.bgr
            return replace(own, scale=255 * factor, bgr=bgr)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError(
                f"{file} cannot be read ({describe(error)}). Save it again."
            ) from error


class _OnnxModel(BoxModel):
    def __init__(self, session: Session) -> None:
        classes = Classes.named(session.class_names) if session.class_names else None
        super().__init__(BlackBox(session, session.scores, classes, session.input.size))
        self._session = session

    def differentiable(self, data: Classes, sample: Tensor, *, deployed: bool = False) -> nn.Module:
        return copy_of(self._session, self.classes(data, sample), self.at_own_size(sample))

    def check_output(self, images: ImageSet) -> None:
        """An output that is named like an embedding needs its width or accuracy to vouch for it."""
        images = images.resized(self.input_size) if self.input_size else images
        self._session(images.take([0]).read())
        if not self._session.is_named_oddly():
            return
        if not images.labelled:
            raise self._session.doubt()
        classes, scores = images.classes, self._session(images.read())
        fits = scores.shape[1] in (1, classes.count) or classes.wordnet_ids
        if not (fits or np.mean(scores.argmax(1) == images.labels) > 0.5):
            raise self._session.doubt()
