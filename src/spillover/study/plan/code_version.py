"""A version of the code that results depend on, which changes with any edit or upgrade."""

from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import spillover
from spillover.support.storage import digest, key_of

_LIBRARIES = (
    "torch",
    "torchvision",
    "timm",
    "transformers",
    "numpy",
    "scikit-learn",
    "pillow",
    "onnxruntime",
)
_ONLY_PRESENT_RESULTS = ("analysis", "auditing", "cli", "report", "verification")


def library_versions() -> dict[str, str]:
    versions = {"spillover": spillover.__version__}
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    return versions


@cache
def code_version() -> str:
    package = Path(spillover.__file__).parent
    files = sorted(file.relative_to(package) for file in package.rglob("*.py"))
    sources = [package / file for file in files if file.parts[0] not in _ONLY_PRESENT_RESULTS]
    return key_of(digest(*map(Path.read_bytes, sources)), library_versions())
