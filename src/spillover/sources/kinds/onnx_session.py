"""Running an ONNX file on pixels, as its settings say."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field

from spillover.models.classifier import to_pixels, trial_images
from spillover.models.network import LUMA
from spillover.models.outputs import likely_scores
from spillover.sources.kinds.onnx_outputs import answering_outputs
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
    single_label: bool = False
    """Whether the top score is the answer, even if several are high together."""

    def __post_init__(self) -> None:
        if 2 in (len(self.mean or ()), len(self.std or ())):
            raise InputError("Give mean and std as one number or three, as in 0.485/0.456/0.406.")


class Session:
    def __init__(self, path: Path, settings: OnnxSettings) -> None:
        self._session, self._path, self._settings = _open_session(path), path, settings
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
        self.takes_bytes = self._type is np.uint8
        self.scale = settings.scale or (255 if self.takes_bytes else 1)
        self.size = (height, width) if height and width else None
        self._outputs = self._named_outputs(settings.output)

    def __call__(self, pixels: NDArray[np.uint8]) -> NDArray[Any]:
        if len(self._outputs) > 1:
            rows = self._rows(to_pixels(trial_images(pixels.shape[1:3])))
            if len(found := answering_outputs(rows)) != 1:
                raise self.doubt()
            self._outputs = found
        if not (rows := self._rows(pixels)):
            raise ValueError(
                f"its output {self._outputs[0]} should hold a label or a row of scores for each "
                "image"
            )
        return rows[self._outputs[0]]

    def is_named_oddly(self) -> bool:
        return not (self._settings.output or likely_scores(dict.fromkeys(self._outputs, 1)))

    def _named_outputs(self, asked: str | None) -> list[str]:
        outputs = self._session.get_outputs()
        if asked is None:
            tensors = [output for output in outputs if output.type.startswith("tensor")]
            if names := [output.name for output in tensors if _is_a_row(output.shape[1:])]:
                return names
            raise self.doubt()
        places = {str(place): output.name for place, output in enumerate(outputs)}
        if found := (asked if asked in places.values() else places.get(asked)):
            return [found]
        raise self.doubt(f"{self._path} has no output {asked!r}")

    def doubt(self, problem: str = "") -> InputError:
        doubt = (
            f"Spillover cannot tell which output of {self._path} holds class scores, if any does"
        )
        listed = ", ".join(f"{one.name} {one.shape}" for one in self._session.get_outputs())
        return InputError(
            f"{problem or doubt}. It has: {listed}. Choose with the setting output=, by name or by "
            f"place from 0, as in {self._path.name}:output=0. An embedding, an auxiliary head or "
            "the top class's confidence will not do."
        )

    def _rows(self, pixels: NDArray[np.uint8]) -> dict[str, NDArray[Any]]:
        """Each output that holds a row for each image."""
        batch = self._batch or max(_PIXELS_AT_ONCE * 3 // pixels[0].size, 1)
        parts = [self._run(pixels[start : start + batch]) for start in range(0, len(pixels), batch)]
        whole = [name for name in self._outputs if all(name in part for part in parts)]
        return {name: np.concatenate([part[name] for part in parts]) for name in whole}

    def _run(self, pixels: NDArray[np.uint8]) -> dict[str, NDArray[Any]]:
        settings, count = self._settings, len(pixels)
        values: Any = np.resize(pixels, (self._batch or count, *pixels.shape[1:])).astype(
            np.float32
        )
        if self.grey:
            values = values @ np.array(LUMA, np.float32)[:, None]
        values = values[..., :: -1 if settings.bgr else 1] / np.float32(255 / self.scale)
        values = values - np.array(settings.mean or 0, np.float32)
        values = values / np.array(settings.std or 1, np.float32)
        values = values.round() if self.takes_bytes else values
        values = values.transpose(0, 3, 1, 2) if self._channels_first else values
        inputs = {self._name: np.ascontiguousarray(values, self._type)}
        rows = {}
        for name, given in zip(
            self._outputs, self._session.run(self._outputs, inputs), strict=True
        ):
            # `squeeze` drops the axis of a single image.
            answers = np.asarray(given)[None] if len(values) == 1 else np.asarray(given)
            if answers.shape[:1] == (len(values),) and _is_a_row(answers.shape[1:]):
                rows[name] = answers.reshape(len(values), -1)[:count]
        return rows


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
