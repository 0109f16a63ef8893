"""A model that is not a torch module: all that is known of it is what it answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from spillover.data.classes import Classes
from spillover.models.network import Size

Function = Callable[[NDArray[np.uint8]], Any]


@dataclass(frozen=True)
class BlackBox:
    predict: Function
    """From N×H×W×3 bytes to class indices, class names or N×K scores."""
    scores: Function | None = None
    """Scores, where `predict` gives labels. The two need not agree, so labels decide."""
    classes: Classes | None = None
    input_size: Size | None = None
    twin: Callable[[], nn.Module] | None = None
    """Makes a differentiable copy, which lets the model be a surrogate."""
