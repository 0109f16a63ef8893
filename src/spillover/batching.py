"""How many images to handle at a time."""


def images_at_once(pixels: int, size: tuple[int, int], most: int) -> int:
    """The greatest power of two that fits in `pixels`, so that small batches tile large ones."""
    fitting = max(pixels // (size[0] * size[1]), 1)
    return min(1 << (fitting.bit_length() - 1), most)
