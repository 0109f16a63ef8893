"""TorchScript files, and programs from `torch.export`. Opening either can run code."""

import warnings
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spillover.data.classes import Classes
from spillover.models.black_box import BlackBox
from spillover.models.copies.batches import InBatches
from spillover.models.copies.checked import differentiable_copy
from spillover.models.copies.recording import unfused
from spillover.models.outputs import candidates_in
from spillover.sources.box import BoxModel
from spillover.sources.kinds.file import FileSource
from spillover.sources.tensor_input import TensorInput, TensorSettings
from spillover.support.errors import InputError, describe
from spillover.support.specs import split_settings

_PIXELS_AT_ONCE = 8 * 224 * 224


@dataclass(frozen=True)
class _Loaded:
    run: Callable[[Tensor], Any]
    input_shape: Sequence[Any]
    input_type: torch.dtype


@dataclass(frozen=True)
class ProgramFile(FileSource):
    endings = (".pt2", ".torchscript", ".ts", ".jit", ".ptl", ".pt", ".pth")
    defaults = TensorSettings()

    @classmethod
    def parse(cls, spec: str, *, trust_pickle: bool) -> Self | None:
        path = Path(split_settings(spec)[0]).expanduser()
        is_pickle = path.suffix.lower() in (".pt", ".pth") and not _is_torchscript(path)
        return None if is_pickle else super().parse(spec, trust_pickle=trust_pickle)

    def __post_init__(self) -> None:
        if not self.trusted:
            raise InputError(
                f"{split_settings(self.spec)[0]} is a torch program, which can run any code when "
                "it is opened. If you trust it, add --trust-pickle; otherwise ask for an ONNX file."
            )

    @property
    def is_single_label(self) -> bool:
        return bool(self.settings.single_label)

    def _read(self) -> "_Program":
        try:
            with warnings.catch_warnings(action="ignore"):
                file = self._shared(_load)
        except Exception as error:
            raise InputError(
                f"{self.path} cannot be opened ({describe(error)[:200]}). Save it again with "
                "torch.export.save or torch.jit.save, for the CPU, with this release of torch."
            ) from error
        return _Program(file, self.settings)

    def _usual_scalings(self) -> tuple[str, Sequence[str]]:
        return self._read().input.usual_scalings()


def _is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def _load(path: Path) -> _Loaded:
    if path.suffix.lower() != ".pt2":
        module = torch.jit.load(path, "cpu").eval()
        filters = next((weight for weight in module.parameters() if weight.ndim == 4), None)
        channels = 1 if filters is not None and filters.shape[1] == 1 else 3
        return _Loaded(module, (None, channels, None, None), torch.float32)
    exported = torch.export.load(path)
    (name,) = exported.graph_signature.user_inputs
    example = next(node for node in exported.graph.nodes if node.name == name).meta["val"]
    return _Loaded(exported.module(), example.shape, example.dtype)


class _Program(BoxModel):
    def __init__(self, file: _Loaded, settings: TensorSettings) -> None:
        self.input = TensorInput(file.input_shape, file.input_type, settings)
        super().__init__(BlackBox(self._answers, input_size=self.input.size))
        self._file, self._output = file, settings.output

    def differentiable(self, data: Classes, sample: Tensor, *, deployed: bool = False) -> nn.Module:
        def scores(images: Tensor) -> Tensor:
            return self._scores(self.input.of(255 * images))

        return differentiable_copy(scores, self.at_own_size(sample), self.input.batch)

    def _scores(self, inputs: Tensor) -> Tensor:
        with unfused():
            found = candidates_in(self._file.run(inputs))
        if (name := self._output or next(iter(found))) not in found or (
            len(found) > 1 and not self._output
        ):
            raise InputError(
                f"The program's outputs that could be class scores are {', '.join(found)}. Choose "
                "one with the setting output=."
            )
        return found[name].reshape(len(inputs), -1).float()

    @torch.no_grad()
    def _answers(self, pixels: NDArray[np.uint8]) -> Tensor:
        inputs = self.input.of_pixels(pixels)
        if batch := self.input.batch:
            return torch.as_tensor(InBatches(self._scores, batch)(inputs))
        at_once = max(_PIXELS_AT_ONCE * 3 // pixels[0].size, 1)
        return torch.cat([self._scores(part) for part in inputs.split(at_once)])
