import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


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
