"""Measure how well adversarial examples carry over from one image classifier to others."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from spillover import registrations  # noqa: F401
from spillover.support.process.collector import quick_imports
from spillover.support.process.sharing import random_spared

if TYPE_CHECKING:
    from spillover.analysis.results import Results
    from spillover.api import audit, run
    from spillover.attacks.crafting import craft
    from spillover.classical.hog import HOG
    from spillover.sources.catalogue import load_model
    from spillover.study.settings.study import Study
    from spillover.support.errors import InputError, ModelError
    from spillover.verification.verify import verify

__version__ = "0.2.0"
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
    "InputError": "support.errors",
    "ModelError": "support.errors",
    "Results": "analysis.results",
    "Study": "study.settings.study",
    "audit": "api",
    "craft": "attacks.crafting",
    "load_model": "sources.catalogue",
    "run": "api",
    "verify": "verification.verify",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'spillover' has no attribute {name!r}")
    # Importing Rich draws a random number.
    with random_spared(), quick_imports():
        return getattr(import_module(f"spillover.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
