import gc
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

if not torch.cuda.is_available():
    # Triton's kernels then run on a CPU, slowly. It reads this when it is imported.
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    """Spare each run's garbage collections the objects of the libraries imported so far."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("SPILLOVER_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def real_data():
    """The folder of real images; tests that need it skip without it."""
    folder = os.environ.get("SPILLOVER_TEST_DATA")
    if not folder:
        pytest.skip("SPILLOVER_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture
def photos(tmp_path):
    """Twelve images of the tiny world, in class folders."""
    import tiny

    return tiny.save_class_folders(tmp_path / "photos", 12)


@pytest.fixture
def run(photos, tmp_path, monkeypatch):
    """Runs a small study, with any of its settings changed, and without drawing its report."""
    import spillover as sp
    import tiny

    monkeypatch.setattr("spillover.api.save_run_outputs", lambda _results: None)

    def run(out="run", **changes):
        settings = {
            "data": photos,
            "surrogates": {"first": tiny.first},
            "targets": {"second": tiny.second},
            "attacks": ["pgd:steps=4"],
            "eps": ["8/255"],
        }
        return sp.run(sp.Study(**settings | changes), tmp_path / out, quiet=True)

    return run


@pytest.fixture(autouse=True)
def brief_white_box(monkeypatch):
    """On so few images, an audit would have time for all of AutoAttack."""
    monkeypatch.setattr("spillover.auditing.effort.Effort.white_box_passes", 0)
