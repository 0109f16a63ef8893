"""Models in single files: ONNX, skops, and pickles that the user trusts."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import joblib
import torch
import xxhash

from spillover.errors import InputError, describe
from spillover.models.estimators import Estimator, EstimatorSettings, read_skops
from spillover.models.onnx import OnnxSettings, external_files, read_onnx
from spillover.specs import configure, split_settings

_TORCH_PICKLES = (".pt", ".pth")
_PICKLES = (*_TORCH_PICKLES, ".pkl", ".pickle", ".joblib")
_WEIGHTS = (".ckpt", ".safetensors", ".bin", ".h5", ".keras")
_BUILD_IT = "Build the model in a Python file of your own, and name it there as file.py:name."


@dataclass(frozen=True)
class ModelFile:
    path: Path
    settings: OnnxSettings | EstimatorSettings
    trusted: bool
    digest: str = ""

    @classmethod
    def parse(cls, spec: str, *, trust_pickle: bool) -> Self | None:
        """The file that `spec` names, or None if it has no model file's ending."""
        name, settings = split_settings(spec)
        path = Path(name).expanduser().absolute()
        ending = path.suffix.lower()
        if ending in _WEIGHTS:
            raise InputError(f"{name} holds weights that Spillover cannot place. {_BUILD_IT}")
        if ending not in (".onnx", ".skops", *_PICKLES):
            return None
        if ending in _PICKLES and not trust_pickle:
            raise InputError(
                f"{name} is a pickle, which can run any code when it is opened. If you trust it, "
                "add --trust-pickle; otherwise ask for an ONNX or a skops file."
            )
        defaults = OnnxSettings() if ending == ".onnx" else EstimatorSettings()
        file = cls(path, configure(defaults, settings, spec), trust_pickle)
        return replace(file, digest=file._digest())

    def load(self) -> Any:
        if self._digest() != self.digest:
            raise InputError(f"{self.path} changed during the run. Run the same command again.")
        if isinstance(self.settings, OnnxSettings):
            return read_onnx(self.path, self.settings)
        skops = self.path.suffix.lower() == ".skops"
        model = read_skops(self.path, trusted=self.trusted) if skops else self._unpickle()
        if hasattr(model, "classes_"):
            return Estimator(model, self.settings)
        if not callable(model) or self.settings != EstimatorSettings():
            raise InputError(
                f"{self.path} holds a {type(model).__name__}, not a fitted scikit-learn classifier "
                f"or a whole torch module without settings. {_BUILD_IT}"
            )
        return model

    def _unpickle(self) -> Any:
        try:
            if self.path.suffix.lower() in _TORCH_PICKLES:
                return torch.load(self.path, "cpu", weights_only=False)
            return joblib.load(self.path)
        except Exception as error:
            cause = describe(error)[:200]
            raise InputError(f"{self.path} cannot be opened ({cause}). {_BUILD_IT}") from error

    def _digest(self) -> str:
        hasher = xxhash.xxh3_128(repr(self.settings).encode())
        try:
            weights = external_files(self.path) if isinstance(self.settings, OnnxSettings) else []
            for file in (self.path, *filter(Path.is_file, weights)):
                hasher.update(file.read_bytes())
        except OSError as error:
            raise InputError(
                f"Cannot read {self.path}: {error.strerror}. Check the path."
            ) from error
        return hasher.hexdigest()
