"""Models in single files: ONNX, skops, and pickles that the user trusts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import joblib
import torch
import xxhash

from spillover.errors import InputError, describe
from spillover.models.estimators import Estimator, EstimatorSettings, read_skops
from spillover.models.foreign import BUILD_IT, FOREIGN_FILES
from spillover.models.onnx import OnnxSettings, external_files, read_onnx
from spillover.specs import configure, split_settings

_TORCH_PICKLES = (".pt", ".pth")
_PICKLES = (*_TORCH_PICKLES, ".pkl", ".pickle", ".joblib")

_Stamp = tuple[int, int, int] | None


@dataclass(frozen=True)
class ModelFile:
    spec: str
    path: Path
    settings: OnnxSettings | EstimatorSettings
    trusted: bool
    digest: str
    stamps: tuple[tuple[Path, _Stamp], ...]
    """While its files keep these, they need not be hashed again."""

    @classmethod
    def parse(cls, spec: str, *, trust_pickle: bool) -> Self | None:
        """The file that `spec` names, or None if it has no model file's ending."""
        name, settings = split_settings(spec)
        path = Path(name).expanduser().absolute()
        ending = path.suffix.lower()
        if ending in FOREIGN_FILES:
            raise InputError(f"{name} {FOREIGN_FILES[ending]}")
        if ending not in (".onnx", ".skops", *_PICKLES):
            return None
        if ending in _PICKLES and not trust_pickle:
            raise InputError(
                f"{name} is a pickle, which can run any code when it is opened. If you trust it, "
                "add --trust-pickle; otherwise ask for an ONNX or a skops file."
            )
        defaults = OnnxSettings() if ending == ".onnx" else EstimatorSettings()
        return cls._hashed(spec, path, configure(defaults, settings, spec), trust_pickle)

    @classmethod
    def _hashed(
        cls, spec: str, path: Path, settings: OnnxSettings | EstimatorSettings, trusted: bool
    ) -> Self:
        try:
            stamps = [(path, _stamp(path))]
            content = path.read_bytes()
            hasher = xxhash.xxh3_128(repr(settings).encode())
            hasher.update(content)
            for name in external_files(content) if isinstance(settings, OnnxSettings) else ():
                stamps.append((file := path.parent / name, _stamp(file)))
                if file.is_file():
                    hasher.update(file.read_bytes())
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
        return cls(spec, path, settings, trusted, hasher.hexdigest(), tuple(stamps))

    def load(self) -> Any:
        touched = any(_stamp(file) != stamp for file, stamp in self.stamps)
        now = self._hashed(self.spec, self.path, self.settings, self.trusted) if touched else self
        if now.digest != self.digest:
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
                f"or a whole torch module without settings. {BUILD_IT}"
            )
        return model

    def _unpickle(self) -> Any:
        try:
            if self.path.suffix.lower() in _TORCH_PICKLES:
                return torch.load(self.path, "cpu", weights_only=False)
            return joblib.load(self.path)
        except Exception as error:
            cause = describe(error)[:200]
            raise InputError(f"{self.path} cannot be opened ({cause}). {BUILD_IT}") from error


def _stamp(file: Path) -> _Stamp:
    if not file.is_file():
        return None
    status = file.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
