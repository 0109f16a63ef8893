import struct
import zlib
from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageOps

from spillover.data.decoding import pixels as decoding
from spillover.data.decoding.pixels import decode, decode_all, fit
from spillover.support.errors import InputError

RGB = np.random.default_rng(0).integers(0, 256, (6, 9, 3), dtype=np.uint8)


def encoded(image, format="PNG", **options):
    file = BytesIO()
    image.save(file, format=format, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("mode", "colour", "format", "expected"),
    [
        ("1", 1, "PNG", [255] * 3),
        ("L", 77, "PNG", [77] * 3),
        ("LA", (77, 0), "PNG", [77] * 3),
        ("RGBA", (1, 2, 3, 128), "PNG", [1, 2, 3]),
        ("CMYK", (255, 0, 0, 0), "TIFF", [0, 255, 255]),
        ("CMYK", (0, 255, 255, 0), "JPEG", [255, 0, 0]),
        ("I;16", 257 * 100 - 100, "PNG", [100] * 3),
        ("I;16", 257 * 100, "PPM", [100] * 3),
        ("F", 0.2, "TIFF", [51] * 3),
    ],
)
def test_modes(mode, colour, format, expected):
    pixels = decode(encoded(Image.new(mode, (3, 2), colour), format), "x")
    assert pixels.dtype == np.uint8
    assert pixels.tolist() == [[expected] * 3] * 2


@pytest.mark.filterwarnings("error")
def test_palette_with_transparency():
    image = Image.frombytes("P", (2, 1), b"\0\1")
    image.putpalette([9, 8, 7, 1, 2, 3])
    assert decode(encoded(image, transparency=b"\x80\x40"), "x").tolist() == [
        [[9, 8, 7], [1, 2, 3]]
    ]


def exif_of(*entries):
    """Tags as (number, type, count, four bytes of value), which Pillow would refuse to write."""
    table = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(entries)) + table + bytes(4)


TURNED = (0x112, 3, 1, b"\6")


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    ("exif", "turns"),
    [
        pytest.param(exif_of(TURNED, (0x11A, 2, 3, b"72")), -1, id="resolution as text"),
        pytest.param(exif_of(TURNED, (0x11A, 5, 0, b"")), -1, id="empty resolution"),
        pytest.param(exif_of(TURNED, (0x11A, 5, 1, b"\xff\xff")), -1, id="lost resolution"),
        pytest.param(exif_of(TURNED, (0x128, 4, 1, b"\xff" * 4)), -1, id="number too large"),
        pytest.param(exif_of(TURNED, (0x8769, 4, 1, b"\xff\xff")), -1, id="pointer to nowhere"),
        pytest.param(exif_of(TURNED, (0x8825, 2, 3, b"no")), -1, id="pointer as text"),
        pytest.param(exif_of((0x10F, 2, 99, b"\xff\xff"), TURNED), -1, id="damage comes first"),
        pytest.param(exif_of(TURNED, TURNED)[:-10], -1, id="cut short"),
        pytest.param(exif_of((0x112, 2, 2, b"6")), -1, id="orientation as text"),
        pytest.param(exif_of((0x112, 3, 1, b"\x63")), 0, id="no such orientation"),
        pytest.param(b"Exif\0\0nonsense at all", 0, id="nonsense"),
    ],
)
def test_sloppy_exif_stops_nothing_and_a_readable_orientation_counts(format, exif, turns):
    plain = decode(encoded(Image.fromarray(RGB), format), "x")
    sloppy = decode(encoded(Image.fromarray(RGB), format, exif=exif), "x")
    assert np.array_equal(sloppy, np.rot90(plain, turns))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientations_are_pillows(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = encoded(Image.fromarray(RGB), format, exif=exif)
    assert np.array_equal(decode(file, "x"), ImageOps.exif_transpose(Image.open(BytesIO(file))))


def test_exif_orientation_6_is_turned_clockwise():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert np.array_equal(decode(encoded(Image.fromarray(RGB), exif=exif), "x"), np.rot90(RGB, -1))


@pytest.mark.parametrize(
    "content",
    [b"", b"text", encoded(Image.fromarray(RGB))[:90], encoded(Image.fromarray(RGB), "EPS")],
)
def test_corrupt_files_and_programs_are_named(content):
    with pytest.raises(InputError, match=r"^bad\.png (is corrupt|cannot be read)"):
        decode(content, "bad.png")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [9_000, 10_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    png = encoded(Image.fromarray(RGB))
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    with pytest.raises(InputError, match="limit of 80,000,000 pixels"):
        decode(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:], "x")


def test_large_images_come_in_order_and_a_corrupt_one_is_named_in_its_turn():
    images = [np.full((128, 130, 3), level, np.uint8) for level in range(20)]
    files = [(encoded(Image.fromarray(pixels)), "sound") for pixels in images]
    decoded = decode_all([*files, (b"nonsense", "the last")])
    for pixels in images:
        assert np.array_equal(next(decoded), pixels)
    with pytest.raises(InputError, match="the last is corrupt"):
        next(decoded)


def test_fit_crops_the_centre_without_resampling_a_short_side_that_fits():
    assert np.array_equal(fit(RGB[:, :8], (6, 6)), RGB[:, 1:7])


@pytest.mark.parametrize(("size", "cover"), [((4, 4), (6, 4)), ((12, 6), (18, 12))])
def test_fit_resizes_the_short_side_bilinearly(size, cover):
    whole = np.asarray(Image.fromarray(RGB).resize(cover, Image.Resampling.BILINEAR))
    left = (cover[0] - size[1]) // 2
    assert np.array_equal(fit(RGB, size), whole[:, left : left + size[1]])


@pytest.mark.parametrize("shape", [(1, 301), (300, 2), (5, 999), (15, 1000), (1000, 3)])
@pytest.mark.parametrize("size", [(16, 16), (17, 40)])
def test_a_thin_image_is_cropped_before_it_is_enlarged_to_the_same_effect(shape, size, monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), dtype=np.uint8)
    with monkeypatch.context() as patch:
        patch.setattr(decoding, "_MOST_ENLARGED", np.inf)
        whole = fit(pixels, size)
    resize, sizes = Image.Image.resize, []
    monkeypatch.setattr(Image.Image, "resize", lambda *a: sizes.append(a[1]) or resize(*a))
    assert np.abs(fit(pixels, size).astype(int) - whole).max() <= 1
    assert np.prod(sizes[0]) <= 32 * np.prod(size)


def test_real_formats(real_data):
    for path in (real_data / "formats/png").glob("*.png"):
        pixels = decode(path, path.name)
        assert pixels.shape == (32, 32, 3)
        assert (pixels == 255).mean() < 0.7, "16-bit levels were clipped"
    for upright, turned in [("Landscape_1", "Landscape_6"), ("Portrait_1", "Portrait_5")]:
        a, b = (decode(real_data / f"formats/exif/{name}.jpg", name) for name in (upright, turned))
        assert np.abs(a.astype(np.int16) - b).mean() < 5
