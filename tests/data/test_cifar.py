import hashlib
import io
import pickle
import struct
import tarfile

import numpy as np
import pytest

from spillover.data.loading import load_images, open_images
from spillover.data.named import cifar10
from spillover.support.errors import InputError
from spillover.support.storage import cache_folder

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), dtype=np.uint8)
# The red plane row by row, then the green one, then the blue one.
ROWS = np.array([np.concatenate([image[..., c].ravel() for c in range(3)]) for image in PIXELS])
LABELS = [0, 1, 2, 0, 1, 2]
BINARY = {
    **{f"data_batch_{n + 1}.bin": bytes([LABELS[n], *ROWS[n]]) for n in range(5)},
    "test_batch.bin": bytes([LABELS[5], *ROWS[5]]),
    "batches.meta.txt": b"plane\ncar\nbird\n\n",
}


def assert_both_splits(data):
    train, test = open_images(data, split="train"), open_images(data, split="test")
    assert (train.labels.tolist(), test.labels.tolist()) == (LABELS[:5], LABELS[5:])
    assert np.array_equal(np.concatenate([train.read(), test.read()]), PIXELS)
    assert test.classes.names == ("plane", "car", "bird")


def write(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def test_cifar10_binary(tmp_path):
    assert_both_splits(write(tmp_path, BINARY))
    assert load_images(tmp_path / "data_batch_2.bin").labels.tolist() == [1]
    write(tmp_path, {"test_batch.bin": BINARY["test_batch.bin"][:-1]})
    with pytest.raises(InputError, match=r"test_batch\.bin has 3,072 bytes"):
        load_images(tmp_path)


def test_cifar100_binary_gives_fine_labels(tmp_path):
    records = [bytes([19, label, *row]) for label, row in zip(LABELS, ROWS, strict=True)]
    files = {"train.bin": b"".join(records[:5]), "test.bin": records[5]}
    assert_both_splits(write(tmp_path, files | {"fine_label_names.txt": b"plane\ncar\nbird\n"}))


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifar100_python(tmp_path, protocol):
    labels = list(np.array(LABELS))
    files = {
        "train": {b"data": ROWS[:5], b"fine_labels": labels[:5], b"coarse_labels": [9] * 5},
        "test": {"data": np.asfortranarray(ROWS[5:]), "fine_labels": np.array(LABELS[5:], ">i4")},
        "meta": {b"fine_label_names": [b"plane", b"car", b"bird"]},
    }
    assert_both_splits(write(tmp_path, {k: pickle.dumps(v, protocol) for k, v in files.items()}))


def test_a_batch_as_python_2_wrote_it(tmp_path):
    content = (
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b"
        b"\x87R(K\x01K\x02M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN"
        b"J\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T%b%btbU\x06labels](K\x03K\x08eu."
    ) % (struct.pack("<i", ROWS[:2].size), ROWS[:2].tobytes())
    assert np.array_equal(pickle.loads(content, encoding="latin1")["data"], ROWS[:2])
    images = load_images(write(tmp_path, {"test_batch": content}))
    assert images.labels.tolist() == [3, 8]
    assert np.array_equal(images.read(), PIXELS[:2])


def test_a_batch_runs_no_code(tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    for data, message in [
        (Marker(), r"asks for _?io\.open"),
        (np.array([1, None]), "array of the type 'O8'"),
        (ROWS[:, :5], "not a CIFAR batch"),
    ]:
        write(tmp_path, {"test_batch": pickle.dumps({"data": data, "labels": LABELS})})
        with pytest.raises(InputError, match=message):
            load_images(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def server(mirror, monkeypatch):
    """A mirror with a tiny archive that passes for the real one."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, content in (BINARY | {"readme.html": b"<p>"}).items():
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    mirror.files["c.tgz"] = archive.getvalue()
    monkeypatch.setenv("SPILLOVER_CIFAR10_URL", f"{mirror.address}/c.tgz")
    monkeypatch.setattr(cifar10, "_SHA256", hashlib.sha256(archive.getvalue()).hexdigest())
    return mirror


def test_cifar10_by_name_is_downloaded_once_and_mended(server):
    assert_both_splits("cifar10")
    assert len(server.asked) == 1
    next(cache_folder().rglob("data_batch_3.bin")).unlink()
    assert_both_splits("cifar10")
    assert len(server.asked) == 2


def test_a_mirror_may_be_a_file(server, tmp_path, monkeypatch):
    write(tmp_path, server.files)
    monkeypatch.setenv("SPILLOVER_CIFAR10_URL", (tmp_path / "c.tgz").as_uri())
    assert_both_splits("cifar10")


@pytest.mark.parametrize(("files", "message"), [({"c.tgz": b"x"}, "wrong checksum"), ({}, "404")])
def test_a_failed_download_leaves_nothing(server, files, message):
    server.files = files
    with pytest.raises(InputError, match=message):
        load_images("cifar10")
    assert not [path for path in cache_folder().rglob("*") if path.is_file()]


def test_a_folder_called_cifar10_comes_first(server, make):
    make("cifar10/cat/a.png")
    assert (load_images("cifar10").ids, server.asked) == (["cat/a"], [])
