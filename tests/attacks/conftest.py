import pytest
import torch


@pytest.fixture(autouse=True)
def one_thread():
    """Keeps a batch in one chunk, so that recording parts see it whole and in order."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
