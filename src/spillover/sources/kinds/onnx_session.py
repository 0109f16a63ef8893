"""Running an ONNX file on pixels, as its settings say."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from spillover.models.classifier import to_pixels, trial_images
from spillover.models.onnx_graphs.graph import Graph
from spillover.models.outputs import likely_scores
from spillover.sources.kinds.onnx_outputs import answering_outputs
from spillover.sources.tensor_input import TensorInput, TensorSettings
from spillover.support.errors import (
    InputError,
    describe,
    import_extra,
)

_TYPES = {
    "float": torch.float32,
    "double": torch.float64,
    "float16": torch.float16,
    "uint8": torch.uint8,
}
# Small, since activations that leave the cache are slow.
_PIXELS_AT_ONCE = 8 * 224 * 224


class Session:
    def __init__(self, session: Any, path: Path, settings: TensorSettings) -> None:
        self._session, self.path, self._settings = session, path, settings
        given, *others = self._session.get_inputs()
        dtype = _TYPES.get(given.type.removeprefix("tensor(").rstrip(")"))
        if others or not dtype or not TensorInput.could_be_images(given.shape):
            raise InputError(
                f"{path} should take one batch of images, as N×3×H×W, N×H×W×3 or a row each. "
                f"It takes {', '.join(f'{one.type} {one.shape}' for one in (given, *others))}. "
                "Wrap it in a function of your own, named as file.py:name."
            )
        self.input_name, self.input = given.name, TensorInput(given.shape, dtype, settings)
        self._outputs = self._named_outputs(settings.output)
        self.class_names: list[str] | None = None
        """The class of each column of scores, if the file answers with names too."""
        self._beside_names: list[str] = []
        self._deciding: list[str] | None = None
        self._prefer_names()

    @property
    def output_name(self) -> str:
        """Once it has been called."""
        return self._outputs[0]

    def __call__(self, pixels: NDArray[np.uint8]) -> NDArray[Any]:
        if len(self._outputs) > 1:
            rows = self._rows(to_pixels(trial_images(pixels.shape[1:3])), self._outputs)
            if len(found := answering_outputs(rows)) != 1:
                raise self.doubt()
            self._outputs = found
        if not (rows := self._rows(pixels, self._outputs)):
            raise ValueError(
                f"its output {self._outputs[0]} should hold a label or a row of scores for each "
                "image"
            )
        return rows[self._outputs[0]]

    def scores(self, pixels: NDArray[np.uint8]) -> NDArray[Any]:
        """The row of scores that decides the names, or else the answers as they are."""
        if self._beside_names and self._deciding is None:
            trials = to_pixels(trial_images(pixels.shape[1:3]))
            rows, names = self._rows(trials, self._beside_names), np.array(self.class_names)
            self._deciding = [
                output
                for output, row in rows.items()
                if row.shape[1] == len(names) and np.all(names[row.argmax(1)] == self(trials)[:, 0])
            ][:1]
        if not self._deciding:
            return self(pixels)
        return self._rows(pixels, self._deciding)[self._deciding[0]]

    def _prefer_names(self) -> None:
        """Scores alone would not tell which class each column stands for."""
        outputs = self._session.get_outputs()
        named = [one.name for one in outputs if one.type == "tensor(string)"]
        scores = [one for one in outputs if one.type in ("tensor(float)", "tensor(double)")]
        if len(named) != 1 or not scores:
            return
        names = Graph.load(self.path).labels_behind(named[0])
        if self._settings.output is None:
            self._outputs, self._beside_names = named, [one.name for one in scores if names]
        self.class_names = names and list(map(str, names))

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
        raise self.doubt(f"{self.path} has no output {asked!r}")

    def doubt(self, problem: str = "") -> InputError:
        doubt = f"Spillover cannot tell which output of {self.path} holds class scores, if any does"
        listed = ", ".join(f"{one.name} {one.shape}" for one in self._session.get_outputs())
        return InputError(
            f"{problem or doubt}. It has: {listed}. Choose with the setting output=, by name or by "
            f"place from 0, as in {self.path.name}:output=0. An embedding, an auxiliary head or "
            "the top class's confidence will not do."
        )

    def _rows(self, pixels: NDArray[np.uint8], outputs: list[str]) -> dict[str, NDArray[Any]]:
        """Each output that holds a row for each image."""
        batch = self.input.batch or max(_PIXELS_AT_ONCE * 3 // pixels[0].size, 1)
        parts = [
            self._run(pixels[start : start + batch], outputs)
            for start in range(0, len(pixels), batch)
        ]
        whole = [name for name in outputs if all(name in part for part in parts)]
        return {name: np.concatenate([part[name] for part in parts]) for name in whole}

    def _run(self, pixels: NDArray[np.uint8], outputs: list[str]) -> dict[str, NDArray[Any]]:
        count, batch = len(pixels), self.input.batch
        values = self.input.of_pixels(np.resize(pixels, (batch or count, *pixels.shape[1:])))
        inputs = {self.input_name: values.numpy()}
        rows = {}
        for name, given in zip(outputs, self._session.run(outputs, inputs), strict=True):
            # `squeeze` drops the axis of a single image.
            answers = np.asarray(given)[None] if len(values) == 1 else np.asarray(given)
            if answers.shape[:1] == (len(values),) and _is_a_row(answers.shape[1:]):
                rows[name] = answers.reshape(len(values), -1)[:count]
        return rows


def _is_a_row(shape: Sequence[Any]) -> bool:
    """Whether at most one side is known to be above 1."""
    return sum(isinstance(side, int) and side > 1 for side in shape) <= 1


def open_session(path: Path) -> Any:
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
