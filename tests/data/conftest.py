import pytest
from PIL import Image


@pytest.fixture
def make(tmp_path):
    """Write 4×4 images, of grey level 10, 20, 30... in the order named, and return their folder."""

    def write(*names):
        for number, name in enumerate(names, 1):
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (4, 4), 10 * number % 256).save(path, format="PNG")
        return tmp_path

    return write
