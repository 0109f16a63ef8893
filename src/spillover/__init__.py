"""Measure how well adversarial examples carry over from one image classifier to others."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spillover.api import audit, run
    from spillover.attacks.crafting import craft
    from spillover.classical.hog import HOG
    from spillover.errors import InputError, ModelError
    from spillover.models.loading import load_model
    from spillover.report.results import Results
    from spillover.study.settings import Study
    from spillover.verification.verify import verify

__version__ = "0.1.0"
__all__ = [
    "HOG",
    "InputError",
    "ModelError",
    "Results",
    "Study",
    "audit",
    "craft",
    "load_model",
    "run",
    "verify",
]

# Imported on first use, so that `--help` and `report` never wait for torch.
_HOMES = {
    "HOG": "classical.hog",
    "InputError": "errors",
    "ModelError": "errors",
    "Results": "report.results",
    "Study": "study.settings",
    "audit": "api",
    "craft": "attacks.crafting",
    "load_model": "models.loading",
    "run": "api",
    "verify": "verification.verify",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'spillover' has no attribute {name!r}")
    return getattr(import_module(f"spillover.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
