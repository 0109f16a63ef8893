import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cosine
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from spillover.study.units.distances import distances


@given(st.integers(0, 999), st.integers(7, 40), st.integers(7, 40), st.integers(1, 255))
def test_distances_agree_with_scikit_image_and_scipy(seed, height, width, reach):
    rng = np.random.default_rng(seed)
    clean = rng.integers(0, 256, (height, width, 3), np.uint8)
    changed = (clean + rng.integers(-reach, reach + 1, clean.shape)).clip(0, 255).astype(np.uint8)
    x, y = clean.ravel() / 255, changed.ravel() / 255
    assert distances(clean, changed) == pytest.approx(
        {
            "linf": np.abs(x - y).max(),
            "l2": np.linalg.norm(x - y),
            "psnr": peak_signal_noise_ratio(clean, changed),
            "ssim": structural_similarity(clean, changed, channel_axis=2),
            "cosine": 1 - cosine(x, y),
        }
    )


def test_white_images_do_not_overflow():
    white = np.full((600, 600, 3), 255, np.uint8)
    assert distances(white, white) == {"linf": 0, "l2": 0, "psnr": np.inf, "ssim": 1, "cosine": 1}
