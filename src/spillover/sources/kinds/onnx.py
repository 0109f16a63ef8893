"""ONNX files as targets, run by ONNX Runtime."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field

from spillover.models.black_box import BlackBox
from spillover.models.network import LUMA
from spillover.models.outputs import likely_scores
from spillover.sources.box import BoxModel
from spillover.sources.interface import Model
from spillover.sources.kinds.file import FileSource
from spillover.support.errors import (
    InputError,
    describe,
    import_extra,
)
from spillover.support.specs import Number, Positive, Side

_TYPES = {"float": np.float32, "double": np.float64, "float16": np.float16, "uint8": np.uint8}
_CHANNEL_COUNTS = (1, 3)
# Small, since activations that leave the cache are slow.
_PIXELS_AT_ONCE = 8 * 224 * 224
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
_FOR_GREY = ("mean=0.5,std=0.5", "scale=255", "mean=0.1307,std=0.3081")


def _by_channel(value: Any) -> Any:
    return value.split("/") if isinstance(value, str) else value


_Channels = Field(min_length=1, max_length=3)


@dataclass(frozen=True)
class OnnxSettings:
    """The input is (scale · x − mean) / std for x in [0, 1], in the model's channel order."""

    scale: Positive | None = None
    """By default 1, or 255 for a model that takes bytes."""
    mean: Annotated[tuple[Number, ...], _Channels, BeforeValidator(_by_channel)] | None = None
    std: Annotated[tuple[Positive, ...], _Channels, BeforeValidator(_by_channel)] | None = None
    bgr: bool | None = None
    size: Side | None = None
    output: str | None = None
    """The name of the output that holds the class scores, or its place, counted from 0."""

    def __post_init__(self) -> None:
        if 2 in (len(self.mean or ()), len(self.std or ())):
            raise InputError("Give mean and std as one number or three, as in 0.485/0.456/0.406.")


class OnnxFile(FileSource):
    endings, defaults = (".onnx",), OnnxSettings()

    def _read(self) -> Model:
        session, side = _Session(self.path, self.settings), self.settings.size
        return BoxModel(BlackBox(session, input_size=(side, side) if side else session.size))

    def _usual_scalings(self) -> tuple[str, Sequence[str]]:
        session = _Session(self.path, self.settings)
        if session.scale == 255:
            return "scale=255", ["bgr=true"]
        return "scale=1", _FOR_GREY if session.grey else _FOR_COLOUR

    def _files_beside(self, content: bytes) -> list[str]:
        names = {content[at.end() : at.end() + at[1][0]] for at in _EXTERNAL_FILE.finditer(content)}
        return [name.decode() for name in sorted(names)]


class _Session:
    def __init__(self, path: Path, settings: OnnxSettings) -> None:
        self._session, self._settings = _open_session(path), settings
        given, *others = self._session.get_inputs()
        shape = [side if isinstance(side, int) and side > 0 else None for side in given.shape]
        self._type = _TYPES.get(given.type.removeprefix("tensor(").rstrip(")"))
        if others or not self._type or len(shape) != 4 or not {*shape[1::2]} & {*_CHANNEL_COUNTS}:
            raise InputError(
                f"{path} should take one batch of images, N×3×H×W or N×H×W×3, and it takes "
                f"{', '.join(f'{one.type} {one.shape}' for one in (given, *others))}. Wrap it in "
                "a function of your own, named as file.py:name."
            )
        self._name, self._batch = given.name, shape[0]
        self._channels_first = shape[1] in _CHANNEL_COUNTS
        channels, height, width = shape[1:] if self._channels_first else (shape[3], *shape[1:3])
        self.grey = channels == 1
        self.scale = settings.scale or (255 if self._type is np.uint8 else 1)
        self.size = (height, width) if height and width else None
        self._output = _chosen_output(path, self._session.get_outputs(), settings.output)

    def __call__(self, pixels: NDArray[np.uint8]) -> NDArray[Any]:
        batch = self._batch or max(_PIXELS_AT_ONCE * 3 // pixels[0].size, 1)
        return np.concatenate(
            [self._run(pixels[start : start + batch]) for start in range(0, len(pixels), batch)]
        )

    def _run(self, pixels: NDArray[np.uint8]) -> Any:
        settings, count = self._settings, len(pixels)
        values: Any = np.resize(pixels, (self._batch or count, *pixels.shape[1:])).astype(
            np.float32
        )
        if self.grey:
            values = values @ np.array(LUMA, np.float32)[:, None]
        values = values[..., :: -1 if settings.bgr else 1] / np.float32(255 / self.scale)
        values = values - np.array(settings.mean or 0, np.float32)
        values = values / np.array(settings.std or 1, np.float32)
        values = values.round() if self._type is np.uint8 else values
        values = values.transpose(0, 3, 1, 2) if self._channels_first else values
        inputs = {self._name: np.ascontiguousarray(values, self._type)}
        answers = np.asarray(self._session.run([self._output], inputs)[0])
        # `squeeze` drops the axis of a single image.
        answers = answers[None] if len(values) == 1 else answers
        if answers.shape[:1] != (len(values),) or not _is_a_row(answers.shape[1:]):
            raise ValueError(
                f"its output {self._output} has the shape {answers.squeeze().shape} for a batch of "
                f"{len(values)}, and should hold a label or a row of scores for each image"
            )
        return answers.reshape(len(values), -1)[:count]


def _chosen_output(path: Path, outputs: list[Any], asked: str | None) -> str:
    names: list[str] = [output.name for output in outputs]
    if asked is None:
        tensors = [output for output in outputs if output.type.startswith("tensor")]
        likely = likely_scores(output.name for output in tensors if _is_a_row(output.shape[1:]))
        if len(likely) == 1:
            return likely[0]
        problem = f"Spillover cannot tell which output of {path} holds class scores, if any does"
    else:
        places = {str(place): name for place, name in enumerate(names)}
        if found := (asked if asked in names else places.get(asked)):
            return found
        problem = f"{path} has no output {asked!r}"
    listed = ", ".join(f"{output.name} {output.shape}" for output in outputs)
    raise InputError(
        f"{problem}. It has: {listed}. Choose with the setting output=, by name or by place from "
        f"0, as in {path.name}:output=0. An embedding or an auxiliary head will not do."
    )


def _is_a_row(shape: Sequence[Any]) -> bool:
    """Whether at most one side is known to be above 1."""
    return sum(isinstance(side, int) and side > 1 for side in shape) <= 1


def _open_session(path: Path) -> Any:
    runtime = import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4
    # Idle threads would otherwise spin, and take the cores from torch.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise InputError(
            f"{path} cannot be loaded by ONNX Runtime ({describe(error)[:200]}). Export it again."
        ) from error
