from collections import UserList
from io import BytesIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile
from PIL import Image

from spillover.data.decoding.pixels import decode
from spillover.data.loading import load_images, open_images
from spillover.support.errors import InputError

LEVELS = np.arange(256).reshape(16, 16)
DARK = LEVELS // 8


def deep(levels, white, dtype):
    """Values a third of a level off, as a sensor's are."""
    values = np.maximum(levels - 0.3, 0) / 255 * white
    return (values if white == 1 else np.rint(values)).astype(dtype)


def tiff(values, **options):
    file = BytesIO()
    tifffile.imwrite(file, values, **options)
    return file.getvalue()


def saved(values, format):
    file = BytesIO()
    Image.fromarray(values).save(file, format)
    return file.getvalue()


def twelve_bit_tiff(levels):
    bits = np.unpackbits(deep(levels, 4095, ">u2").view(np.uint8)).reshape(-1, 16)
    packed = np.resize(np.packbits(bits[:, 4:]), 2 * levels.size).view("<u2").reshape(levels.shape)
    depth = b"\x02\x01\x03\0\x01\0\0\0"
    return tiff(packed).replace(depth + b"\x10", depth + b"\x0c")


def pgm(levels, white):
    return b"P5 16 16 %d " % white + deep(levels, white, ">u2").tobytes()


def with_maximum(values, maximum):
    return tiff(values, extratags=[(281, "H", 1, maximum)])


@pytest.mark.parametrize(
    ("file", "levels"),
    [
        pytest.param(twelve_bit_tiff(LEVELS), LEVELS, id="12-bit"),
        pytest.param(twelve_bit_tiff(DARK), DARK, id="dark 12-bit"),
        pytest.param(with_maximum(deep(DARK, 4095, "u2"), 4095), DARK, id="12 in 16, stated"),
        pytest.param(pgm(DARK, 1023), DARK, id="10-bit PGM"),
        pytest.param(pgm(LEVELS, 65535), LEVELS, id="16-bit PGM"),
        pytest.param(saved(deep(LEVELS // 2, 65535, "u2"), "PNG"), LEVELS // 2, id="dim PNG"),
        pytest.param(saved((DARK * 257).astype("u2"), "PNG"), DARK, id="widened"),
        pytest.param(tiff(deep(LEVELS, 65535, ">u2")), LEVELS, id="big-endian"),
        pytest.param(tiff(deep(LEVELS, 32767, "i2")), LEVELS, id="signed 16-bit"),
        pytest.param(tiff(deep(LEVELS, 2**32 - 1, "u4")), LEVELS, id="32-bit"),
        pytest.param(tiff(deep(LEVELS, 2**32 - 1, "u4"), compression="zlib"), LEVELS, id="zipped"),
        pytest.param(tiff(deep(LEVELS, 2**31 - 1, "i4")), LEVELS, id="signed 32-bit"),
        pytest.param(saved(deep(LEVELS, 65535, "i4"), "TIFF"), LEVELS, id="16 in 32"),
        pytest.param(tiff(deep(DARK, 1, "f4")), DARK, id="floats"),
        pytest.param(tiff(np.zeros((16, 16), "u4")), LEVELS * 0, id="black"),
        pytest.param(tiff((LEVELS % 2).astype("f4")), LEVELS % 2 * 255, id="mask"),
        pytest.param(
            tiff(deep(LEVELS, 65535, "u2"), photometric="miniswhite"), 255 - LEVELS, id="inverted"
        ),
        pytest.param(tiff(np.dstack([LEVELS.astype("u2") * 257] * 3)), LEVELS, id="colour"),
    ],
)
def test_deep_images_are_scaled_as_their_files_say(file, levels):
    assert np.array_equal(decode(file, "x"), np.dstack([levels] * 3))


@pytest.mark.parametrize(
    "file",
    [
        pytest.param(tiff(deep(LEVELS, 4095, "u2")), id="12 in 16"),
        pytest.param(saved(deep(LEVELS, 16383, "u2"), "PNG"), id="14 in 16"),
        pytest.param(with_maximum(deep(LEVELS, 4000, "u2"), 3995), id="its own maximum"),
        pytest.param(b"P5 16 16 65535 " + LEVELS.astype(">u2").tobytes(), id="8 in 16"),
        pytest.param(saved(LEVELS.astype("i4"), "TIFF"), id="8 in 32"),
        pytest.param(tiff(deep(LEVELS, 4095, "i2")), id="12 in 15"),
        pytest.param(tiff(deep(LEVELS, 2**24 - 1, "u4")), id="24 in 32"),
        pytest.param(tiff(np.dstack([deep(LEVELS, 4095, "u2")] * 3)), id="colour"),
        pytest.param(tiff(LEVELS.astype("i2") * 100 - 1000), id="negative"),
        pytest.param(tiff(LEVELS.astype("f4")), id="floats to 255"),
        pytest.param(tiff(LEVELS.astype("f4") / 65535), id="faint floats"),
        pytest.param(tiff(np.full((2, 2), np.nan, "f4")), id="not a number"),
    ],
)
def test_an_unclear_range_is_refused(file):
    with pytest.raises(InputError, match=r"^scan\.tif has values from .* Save copies with 8 bits"):
        decode(file, "scan.tif")


@pytest.fixture(params=["folder", "parquet", "dataset"])
def read(request, tmp_path):
    def read(*images):
        files = [saved(image, "PNG") for image in images]
        if request.param == "dataset":
            return open_images(UserList((Image.fromarray(image), 0) for image in images)).read()
        if request.param == "parquet":
            pq.write_table(
                pa.table({"image": files, "label": [0] * len(files)}), tmp_path / "a.parquet"
            )
        else:
            for row, file in enumerate(files):
                (tmp_path / f"{row}.png").write_bytes(file)
        return load_images(tmp_path).read()

    return read


@pytest.mark.parametrize(
    "levels", [[DARK] * 3, [LEVELS, DARK, DARK], [LEVELS, DARK, LEVELS // 32, LEVELS, LEVELS * 0]]
)
def test_dark_16_bit_data_is_read_as_it_is(read, levels):
    assert np.array_equal(read(*(deep(each, 65535, "u2") for each in levels))[..., 0], levels)


@pytest.mark.parametrize(
    "whites", [[65535, 4095, 4095], [65535] * 7 + [4095], [3000, 65535] * 4, [16383] * 3]
)
@pytest.mark.parametrize("hot", [[], [40000], [65535] * 9])
def test_nothing_vouches_for_data_of_fewer_bits(read, whites, hot):
    images = [deep(LEVELS, white, "u2") for white in whites]
    for image in images:
        image[0, : len(hot)] = hot
    with pytest.raises(InputError, match="such as 12 in 16"):
        read(*images)


def test_deep_arrays_are_refused():
    with pytest.raises(InputError, match="such as 4095 for 12 bits"):
        open_images(deep(LEVELS, 4095, "u2")[None])
