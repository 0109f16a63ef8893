"""A damaged or lying file is read or refused. It never raises anything else."""

import pickle
import struct
import zipfile
from contextlib import suppress
from io import BytesIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from spillover.data.loading import load_images
from spillover.data.readers import npz
from spillover.support.errors import InputError

PIXELS, LABELS = np.zeros((2, 2, 2, 3), np.uint8), [0, 1]


def written(write, *arguments, **options):
    file = BytesIO()
    write(file, *arguments, **options)
    return file.getvalue()


def header(shape, kind="|u1"):
    fields = {"descr": kind, "fortran_order": False, "shape": shape}
    return written(np.lib.format.write_array_header_1_0, fields)


def zipped(**members):
    file = BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        sound = {"images": written(np.save, PIXELS), "labels": written(np.save, LABELS)}
        for name, content in (sound | members).items():
            archive.writestr(f"{name}.npy", content)
    return file.getvalue()


def shard(metadata="{}"):
    table = pa.table({"image": [written(Image.new("L", (2, 2)).save, "PNG")] * 2, "label": LABELS})
    table = table.replace_schema_metadata({"huggingface": metadata})
    return written(lambda file: pq.write_table(table, file))


BAD = {
    "terabytes.npz": (zipped(images=header((10**7, 512, 512, 3))), "claims the shape"),
    "labels.npz": (zipped(labels=header((10**30,))), "claims the shape"),
    "names.npz": (zipped(class_names=header((10**12,), "<U0")), "class names"),
    "text.npz": (zipped(class_names=b"cat, dog and bird"), "magic string"),
    "terabytes.npy": (header((10**7, 512, 512, 3)), "greater than file size"),
    "overflow.npy": (header((10**30, 2, 2, 3)), "cannot be read"),
    "deep.parquet": (shard("[" * 100_000), "recursion"),
    "list.parquet": (shard('{"info": {"features": [1]}}'), "cannot be read as parquet"),
    "data_batch_1": (b"\x80\x02}r" + struct.pack("<I", 2**28) + b".", "claims more objects"),
    "data_batch_2": (b"\x80\x02})" + b"\x85" * 10**6 + b"K\1s.", "claims more objects"),
    "data_batch_3": (b"\x80\x05\x96" + struct.pack("<Q", 2**31), "only 0 remain"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_lying_file_is_named_with_the_cause(tmp_path, name):
    content, cause = BAD[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause) as error:
        load_images(tmp_path / name)
    assert name in str(error.value)


def test_an_archive_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(npz, "_MOST_BYTES", 1000)
    np.savez_compressed(tmp_path / "a.npz", np.zeros((100, 4, 4), np.uint8))
    with pytest.raises(InputError, match="limit of 1,000 bytes"):
        load_images(tmp_path / "a.npz")


SOUND = {
    "a.npy": written(np.save, PIXELS),
    "a.npz": zipped(),
    "a.parquet": shard(),
    "test_batch": pickle.dumps({"data": np.zeros((1, 3072), np.uint8), "labels": [0]}),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SOUND)
def test_random_damage_is_read_or_refused_and_a_cut_is_refused(tmp_path, name):
    random, path = np.random.default_rng(0), tmp_path / name
    for _ in range(150):
        content = np.frombuffer(SOUND[name], np.uint8).copy()
        path.write_bytes(content[: random.integers(len(content))])
        with pytest.raises(InputError):
            load_images(path)
        content[random.integers(len(content), size=2)] = random.integers(256, size=2)
        path.write_bytes(content)
        with suppress(InputError):
            load_images(path).read()
