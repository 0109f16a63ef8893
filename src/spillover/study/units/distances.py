"""How far each changed image is from its original."""

import numpy as np
from numpy.typing import NDArray

_WINDOW = 7
_STABILISERS = (0.01 * 255) ** 2, (0.03 * 255) ** 2


def distances(clean: NDArray[np.uint8], changed: NDArray[np.uint8]) -> dict[str, float]:
    """L∞ and L2 with pixels in [0, 1], PSNR in dB, SSIM, and the cosine of two H×W×C images."""
    x, y = clean.astype(np.int32), changed.astype(np.int32)
    xx, yy, xy = x * x, y * y, x * y
    own, other, shared = (float(product.sum()) for product in (xx, yy, xy))
    squared_error = own + other - 2 * shared
    return {
        "linf": float(np.abs(x - y).max()) / 255,
        "l2": squared_error**0.5 / 255,
        "psnr": float(10 * np.log10(255**2 * x.size / squared_error)) if squared_error else np.inf,
        "ssim": _ssim(x, y, xx + yy, xy),
        "cosine": shared / (own * other) ** 0.5 if own and other else float(own == other),
    }


def _ssim(*planes: NDArray[np.int32]) -> float:
    """Wang et al.'s structural similarity over every 7×7 window, with sample covariances."""
    side = min(_WINDOW, *planes[0].shape[:2])
    count = side * side
    x, y, squares, products = (_window_sums(plane, side) for plane in planes)
    # In whole numbers up to here, so that the variances lose nothing to cancellation.
    means, mean_squares = x * y, x * x + y * y
    spread = count * max(count - 1, 1)
    luminance = (2 * means + _STABILISERS[0] * count**2) / (
        mean_squares + _STABILISERS[0] * count**2
    )
    structure = (2 * (count * products - means) + _STABILISERS[1] * spread) / (
        count * squares - mean_squares + _STABILISERS[1] * spread
    )
    return float((luminance * structure).mean())


def _window_sums(plane: NDArray[np.int32], side: int) -> NDArray[np.int32]:
    for _ in range(2):
        length = len(plane) - side + 1
        total = plane[:length].copy(order="K")
        for shift in range(1, side):
            total += plane[shift : shift + length]
        plane = total.swapaxes(0, 1)
    return plane
