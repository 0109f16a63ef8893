"""An installation, a home and a cache that cannot be written.

A file in the place of a folder stops even root.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import spillover as sp
import tiny
from spillover.support.randomness import Draws

SCRIPT = """
import importlib, pkgutil, spillover
for module in pkgutil.walk_packages(spillover.__path__, "spillover."):
    if module.name.startswith(("spillover.models", "spillover.attacks")):
        importlib.import_module(module.name)
spillover.HOG
from spillover.support.randomness import Draws
print(spillover.__file__, Draws.for_images(0, "a").uniform().item())
"""


def test_kernels_compile_with_nowhere_to_cache_them(tmp_path):
    package = tmp_path / "site" / "spillover"
    shutil.copytree(Path(sp.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for folder in [package, *filter(Path.is_dir, package.rglob("*"))]:
        (folder / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(home))
    env = os.environ | places | {"PYTHONPATH": str(package.parent)}
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], env=env, text=True)
    expected = Draws.for_images(0, "a").uniform().item()
    assert printed == f"{package / '__init__.py'} {expected}\n"


def test_only_a_study_that_fits_a_model_needs_the_cache(run, tmp_path, monkeypatch):
    (tmp_path / "cache").touch()
    monkeypatch.setenv("SPILLOVER_CACHE", str(tmp_path / "cache"))
    assert len(run().table)
    train = tiny.save_class_folders(tmp_path / "train", 12, seed=1)
    with pytest.raises(sp.InputError, match=r"cannot be written.*SPILLOVER_CACHE"):
        run("fitted", targets=["hog-knn:cell=4"], train=train)
