import numpy as np
import pytest
from sklearn.datasets import load_digits


@pytest.fixture(scope="session")
def digits():
    """32×32 RGB digits and their labels."""
    bundle = load_digits()
    grey = np.kron(bundle.images * 15, np.ones((4, 4))).astype(np.uint8)
    return np.repeat(grey[..., None], 3, axis=-1), bundle.target.astype(np.int64)
