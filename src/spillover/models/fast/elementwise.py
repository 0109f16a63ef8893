"""When an activation on a CPU should go through one of our kernels."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

# With fewer values, the call costs more than it saves. With more threads, torch's kernel wins.
_FEWEST_VALUES, _MOST_THREADS = 2**16, 2

_on_trial = ContextVar("on trial", default=False)


@contextmanager
def kernels_on_trial() -> Iterator[None]:
    """Use them even where they gain nothing, so that a check on one image speaks for any batch."""
    token = _on_trial.set(True)
    try:
        yield
    finally:
        _on_trial.reset(token)


def layout_for_kernel(values: Tensor) -> torch.memory_format | None:
    """The order in which the values fill their memory, if they leave no gaps and a kernel gains."""
    gains = values.numel() >= _FEWEST_VALUES and torch.get_num_threads() <= _MOST_THREADS
    if not (values.requires_grad and (gains or _on_trial.get())):
        return None
    orders = torch.contiguous_format, torch.channels_last
    return next((order for order in orders if values.is_contiguous(memory_format=order)), None)
