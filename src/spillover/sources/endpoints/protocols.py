"""How an image is sent to a service, and what its reply says."""

import io
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from spillover.models.network import Size
from spillover.models.outputs import likely_scores
from spillover.sources.endpoints.client import Client
from spillover.sources.tensor_input import TensorInput, TensorSettings
from spillover.support.errors import InputError

Pixels = NDArray[np.uint8]

_TYPES = {"FP16": torch.float32, "FP32": torch.float32, "FP64": torch.float32, "UINT8": torch.uint8}
_USUAL_INPUT = {"name": "input-0", "datatype": "FP32"}


class Reply(NamedTuple):
    label: int | str | None = None
    scores: list[float] | dict[str, float] | None = None
    """In the order of the classes, or by their names."""


class Protocol(ABC):
    size: Size | None = None

    @abstractmethod
    def ask(self, pixels: Pixels) -> Reply | None:
        """About one H×W×3 image."""

    def usual_scalings(self) -> tuple[str, Sequence[str]]:
        return "", ()


def as_png(pixels: Pixels) -> bytes:
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "PNG", compress_level=1)
    return content.getvalue()


class PlainPost(Protocol):
    """One PNG a POST."""

    def __init__(self, url: str, client: Client, settings: TensorSettings) -> None:
        self._url, self._client = url, client
        self.size = (settings.size, settings.size) if settings.size else None

    def ask(self, pixels: Pixels) -> Reply | None:
        reply = _read(self._client.send(self._url, as_png(pixels), "image/png"))
        return None if reply == Reply() else reply


def _read(found: Any) -> Reply:
    match found:
        case int() | str():
            return Reply(label=found)
        case float():
            return Reply(scores=[found])
        case dict():
            given = {key.lower(): value for key, value in found.items()}
            label, scores = given.get("label"), given.get("scores")
            named = isinstance(scores, dict) and _are_numbers(list(scores.values()))
            return Reply(
                label if isinstance(label, int | str) else None,
                scores if named else _read(scores if isinstance(scores, list) else None).scores,
            )
        case [{"label": _, "score": _}, *_] if all(isinstance(each, dict) for each in found):
            return _read({"scores": {str(each.get("label")): each.get("score") for each in found}})
        case [only]:
            return _read(only)
        case list() if _are_numbers(found):
            return Reply(scores=found)
    return Reply()


def _are_numbers(values: list[Any]) -> bool:
    return bool(values) and all(isinstance(value, int | float) for value in values)


class OpenInference(Protocol):
    """The Open Inference Protocol of KServe, Triton and MLServer, in JSON."""

    def __init__(
        self, url: str, client: Client, settings: TensorSettings, describe: Callable[[str], Any]
    ) -> None:
        """`describe` fetches the model's metadata from its URL."""
        path, mark, query = url.partition("?")
        model = path.rstrip("/").removesuffix("/infer")
        self._url, self._client = f"{model}/infer{mark}{query}", client
        self._output = settings.output
        metadata = describe(f"{model}{mark}{query}")
        inputs = metadata.get("inputs") if isinstance(metadata, dict) else None
        self._given, *others = inputs or [_USUAL_INPUT]
        shape = self._given.get("shape") or (-1, -1, -1, -1)
        dtype = _TYPES.get(self._given.get("datatype"))
        if others or not dtype or not TensorInput.could_be_images(shape):
            raise InputError(
                f"{url} should take one tensor of images, as floats or bytes, and it takes "
                f"{str(inputs)[:200]}. Call it from a function of your own, named as file.py:name."
            )
        # One image with three channels, where the server leaves the batch out of the shape.
        self._is_single = len(shape) == 3 and shape[0] != -1 and 3 in (shape[0], shape[2])
        self._input = TensorInput((1, *shape) if self._is_single else shape, dtype, settings)
        self.size = self._input.size

    def usual_scalings(self) -> tuple[str, Sequence[str]]:
        return self._input.usual_scalings()

    def ask(self, pixels: Pixels) -> Reply | None:
        values = self._input.of_pixels(np.repeat(pixels[None], self._input.batch or 1, 0))
        tensor = {
            "name": self._given.get("name"),
            "datatype": self._given["datatype"],
            "shape": values.shape[self._is_single :],
            "data": values.flatten().tolist(),
        }
        asked = {"outputs": [{"name": self._output}]} if self._output else {}
        body = json.dumps({"inputs": [tensor], **asked}).encode()
        found = self._client.send(self._url, body, "application/json")
        try:
            rows = {
                each["name"]: np.reshape(each["data"], (len(values), -1))[0].tolist()
                for each in found["outputs"]
            }
            is_float = {each["name"]: "FP" in each["datatype"] for each in found["outputs"]}
        except (TypeError, KeyError, ValueError):
            return None
        return self._chosen(rows, is_float)

    def _chosen(self, rows: dict[str, list[Any]], is_float: dict[str, bool]) -> Reply | None:
        labels = [row[0] for name, row in rows.items() if len(row) == 1 and not is_float[name]]
        # Beside a label, one number is its confidence.
        widths = {name: len(row) for name, row in rows.items() if is_float[name]}
        widths = {name: width for name, width in widths.items() if width > 1 or not labels}
        names = list(widths) if self._output else likely_scores(widths)
        if len(names) > 1 or not (names or len(labels) == 1):
            raise InputError(
                f"Spillover cannot tell which of the service's outputs holds class scores, if any "
                f"does. It has: {', '.join(rows)[:200]}. Choose with the setting output=."
            )
        scores = [float(v) for v in rows[names[0]] if isinstance(v, int | float)] if names else None
        return Reply(labels[0] if len(labels) == 1 else None, scores)
