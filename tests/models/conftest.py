import platform

import pytest

from spillover.models.kernels import direct


@pytest.fixture
def direct_products(monkeypatch):
    """oneDNN's products work on any x86 CPU, though only those with AVX-512 gain by them."""
    monkeypatch.setattr(direct, "_HAS_AVX512", platform.machine() == "x86_64")
