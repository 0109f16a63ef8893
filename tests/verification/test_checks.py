import shutil
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from spillover.support.errors import InputError
from spillover.verification.verify import verify


@pytest.fixture
def statuses(tmp_path):
    def check(eps="16/255", **settings):
        result = verify(tmp_path / "clean", tmp_path / "adv", eps, quiet=True, **settings)
        found = {check.adversarial or check.clean: check.status for check in result.checks}
        assert bool(result) == result.passed == (set(found.values()) <= {"ok", "unchanged"})
        return found

    return check


def shifted(pixels, *changes):
    change = np.zeros(pixels.size, int)
    change[: len(changes)] = changes
    return pixels + change.reshape(pixels.shape)


@pytest.mark.parametrize(
    ("changes", "eps", "status"),
    [
        ((-16, 16), "16/255", "ok"),
        ((-16, 16), 0.0627, "ok"),
        ((), "16/255", "unchanged"),
        ((-17, 16), "16/255", "truncated"),
        ((-18, 16), "16/255", "over-budget"),
        ((-16, 17), "16/255", "over-budget"),
        ((-17, 17), "16/255", "over-budget"),
        ((-7, 7), 0.03, "ok"),
        ((-8, 7), 0.03, "truncated"),
        ((-8, 8), 0.03, "over-budget"),
    ],
)
def test_the_edge_of_the_budget(save, statuses, pixels, changes, eps, status):
    save("clean/a.bmp", pixels)
    save("adv/a.PNG", shifted(pixels, *changes))
    assert statuses(eps) == {"a.PNG": status}


def test_the_edge_of_an_l2_budget(save, statuses, pixels):
    for name, changes in {"a.png": (-30, 40), "b.png": (-30, 40, 1)}.items():
        save(f"clean/{name}", pixels)
        save(f"adv/{name}", shifted(pixels, *changes))
    assert statuses("50/255", norm="l2") == {"a.png": "ok", "b.png": "over-budget"}


@given(arrays(np.uint8, (2, 3, 2, 2, 3)), st.integers(1, 254))
def test_distances_agree_with_python_integers(both, levels):
    table = verify(both[0], both[1], levels / 255, quiet=True).table
    for row, clean, changed in zip(table.itertuples(), *both, strict=True):
        change = [int(new) - int(old) for old, new in zip(clean.flat, changed.flat, strict=True)]
        assert (row.lowest, row.highest) == (min(change), max(change))
        assert row.l2 == pytest.approx(sum(value**2 for value in change) ** 0.5 / 255)
        assert (row.status in ("ok", "unchanged")) == (max(map(abs, change)) <= levels)


def test_truncation_as_it_really_happens():
    clean = np.arange(256, dtype=np.uint8).reshape(1, 16, 16)
    floats = np.clip(clean.astype(np.float32) / 255 - np.float32(16 / 255), 0, 1)
    for changed, status in [
        ((floats * 255).astype(np.uint8), "truncated"),
        ((floats * 255).round().astype(np.uint8), "ok"),
        (floats, "ok"),
        # Rounding would hide this excess.
        (np.clip(floats - 0.3 / 255, 0, 1), "over-budget"),
    ]:
        assert verify(clean, changed, "16/255", quiet=True).counts == {status: 1}


def test_each_fault_is_told_apart(save, statuses, pixels, tmp_path):
    for name in ["fine", "gone", "small", "broken", "twice"]:
        save(f"clean/cat/{name}.png", pixels)
    for name in ["fine.png", "new.png", "twice.png", "twice.bmp"]:
        save(f"adv/{name}", pixels + 1)
    save("adv/small.png", pixels[:4])
    for name in ["broken.png", ".DS_Store", "log.txt", "results.csv"]:
        (tmp_path / "adv" / name).write_bytes(b"\xff\0")
    assert statuses() == {
        "fine.png": "ok",
        "cat/gone.png": "missing",
        "new.png": "extra",
        "small.png": "resized",
        "broken.png": "unreadable",
        **dict.fromkeys(["cat/twice.png", "twice.png", "twice.bmp"], "ambiguous"),
    }


@pytest.mark.parametrize(
    ("name", "settings", "status"),
    [
        ("a.jpg", {}, "lossy"),
        ("a.png", {"format": "JPEG"}, "lossy"),
        ("a.jpg", {"format": "PNG"}, "ok"),
        ("a.webp", {}, "lossy"),
        ("a.webp", {"lossless": True, "icc_profile": b"odd"}, "ok"),
        ("a.tif", {"compression": "jpeg"}, "lossy"),
        ("a.tif", {"compression": "tiff_lzw"}, "ok"),
        ("a.ppm", {}, "ok"),
    ],
)
def test_lossy_files_are_known_by_their_content(save, statuses, name, settings, status):
    save("clean/a.jpg", np.full((8, 8, 3), 100))
    save(f"adv/{name}", np.full((8, 8, 3), 108), **settings)
    assert statuses() == {name: status}


def deep_png(levels):
    """16-bit colour, which Pillow cannot write."""
    header = struct.pack(">IIBBBBB", levels.shape[1], len(levels), 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in levels))
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"IHDR" + header, b"IDAT" + rows, b"IEND")
    )


def test_what_the_pixels_do_not_show_never_passes(save, statuses, pixels, tmp_path):
    for name in ["clear", "opaque", "film", "deep"]:
        save(f"clean/{name}.png", pixels)
    save("adv/clear.png", np.dstack([pixels, pixels[..., 0]]))
    save("adv/opaque.png", np.dstack([pixels + 1, np.full(pixels.shape[:2], 255)]))
    save("adv/film.png", pixels, save_all=True, append_images=[Image.fromarray(~pixels)])
    (tmp_path / "adv/deep.png").write_bytes(deep_png((pixels.astype(int) + 16) * 256 + 255))
    assert statuses() == {
        "opaque.png": "ok",
        **dict.fromkeys(["clear.png", "film.png", "deep.png"], "unverifiable"),
    }
    save("adv/photo.jpg", pixels)
    shutil.copytree(tmp_path / "adv", tmp_path / "clean", dirs_exist_ok=True)
    assert set(statuses().values()) == {"unchanged"}


def test_a_broken_label_table_stops_only_the_scores(save, statuses, pixels, tmp_path):
    save("clean/a.png", pixels)
    save("adv/a.png", pixels + 1)
    (tmp_path / "clean/labels.csv").write_text("picture;kind\n")
    result = verify(tmp_path / "clean", tmp_path / "adv", "1/255", quiet=True)
    assert result.passed
    assert "labels.csv is not a label table" in str(result)
    with pytest.raises(InputError, match="not a label table"):
        statuses(targets="resnet18")


def test_arrays_pair_by_row(save, pixels, tmp_path):
    clean = np.stack([pixels, ~pixels])
    np.savez(tmp_path / "clean.npz", images=clean, labels=[0, 1])
    np.save(tmp_path / "adv.npy", (clean.transpose(0, 3, 1, 2) + 2) / 255)
    save("adv/0.png", clean[0] + 2)
    save("adv/1.png", clean[1] + 2)
    for adversarial in ("adv.npy", "adv"):
        assert verify(tmp_path / "clean.npz", tmp_path / adversarial, "2/255").counts == {"ok": 2}
