import json
import pickle
from io import BytesIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from spillover.data.classes import Classes
from spillover.data.imageset import ImageSet
from spillover.data.loading import load_images
from spillover.data.readers import parquet
from spillover.support.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 4, 5, 3), dtype=np.uint8)
LABELS = [0, 1, 1] * 4


def files_of(pixels):
    for image in pixels:
        file = BytesIO()
        Image.fromarray(image).save(file, format="BMP")
        yield file.getvalue()


def write(path, files, labels, names=("cat", "dog", "owl"), **options):
    table = pa.table({"img": [{"bytes": file, "path": "x"} for file in files], "label": labels})
    features = {"img": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(exist_ok=True)
    pq.write_table(table.replace_schema_metadata(metadata), path, **options)
    return path


def test_shards_of_a_split_are_one_set_that_reads_in_any_order(tmp_path):
    write(tmp_path / "data/train-0.parquet", files_of(PIXELS[:7]), LABELS[:7], row_group_size=3)
    write(tmp_path / "data/train-1.parquet", files_of(PIXELS[7:]), LABELS[7:])
    write(tmp_path / "data/test-0.parquet", files_of(PIXELS[:1]), [2])
    assert load_images(tmp_path).labels.tolist() == [2]
    images = load_images(tmp_path, split="train")
    assert (images.labels.tolist(), images.classes) == (LABELS, Classes(3, ("cat", "dog", "owl")))
    assert images.ids[7:] == load_images(tmp_path / "data/train-1.parquet").ids
    order = [11, 4, 0, 4, 8, 6]
    some = pickle.loads(pickle.dumps(images.take(order)))
    assert np.array_equal(some.read(), PIXELS[order])
    assert list(some.scan()) == list(ImageSet.from_arrays(PIXELS[order], [0] * 6).scan())


def test_plain_bytes_and_names(tmp_path):
    table = pa.table({"jpg": list(files_of(PIXELS[:2])), "Class": ["owl", "ant"]})
    pq.write_table(table, tmp_path / "x.parquet")
    images = load_images(tmp_path)
    assert (images.labels.tolist(), images.classes.names) == ([1, 0], ("ant", "owl"))
    assert np.array_equal(images.read(), PIXELS[:2])


def test_one_large_row_group_is_read_in_linear_time_and_bounded_memory(tmp_path, monkeypatch):
    pixels = np.random.default_rng(1).integers(0, 256, (1500, 64, 64, 3), dtype=np.uint8)
    path = write(tmp_path / "x.parquet", files_of(pixels), [0] * 1500, write_batch_size=16)
    allocated, before, all_files = [], pa.total_allocated_bytes(), parquet._all_files

    def watched(shard, group):
        for file in all_files(shard, group):
            allocated.append(pa.total_allocated_bytes() - before)
            yield file

    monkeypatch.setattr(parquet, "_all_files", watched)
    monkeypatch.setattr(parquet, "_MOST_ROWS_SKIPPED", 100)
    read = [batch.read() for batch in load_images(path).batches(32)]
    assert np.array_equal(np.concatenate(read), pixels)
    assert len(allocated) < 2 * len(pixels)
    assert max(allocated) < pixels.nbytes / 2

    write(path, files_of(pixels[:200][::-1]), [0] * 200)
    assert np.array_equal(load_images(path).take([199]).read(), pixels[:1])


@pytest.mark.parametrize(
    ("file", "label", "message"),
    [
        (b"junk", 0, "row 2 of .* is corrupt"),
        (None, 0, "row 2 of .* is empty"),
        (b"", -1, "row 2 of .* is negative"),
        (b"", None, "row 2 of .* is no class"),
        (b"", 3, "row 2 of .* not one of the 3 named classes"),
    ],
)
def test_bad_rows_are_named(tmp_path, file, label, message):
    write(tmp_path / "x.parquet", [*files_of(PIXELS[:2]), file], [0, 1, label], row_group_size=2)
    with pytest.raises(InputError, match=message):
        list(load_images(tmp_path).scan())


def test_bad_shards_are_named(tmp_path):
    first = write(tmp_path / "a.parquet", files_of(PIXELS), LABELS)
    second = write(tmp_path / "b.parquet", files_of(PIXELS), LABELS, names=("dog", "cat"))
    with pytest.raises(InputError, match="different classes"):
        load_images(tmp_path)
    second.write_bytes(first.read_bytes()[:500])
    with pytest.raises(InputError, match=r"b\.parquet cannot be read as parquet"):
        load_images(tmp_path)
    pq.write_table(pa.table({"text": ["x"], "label": [0]}), second)
    with pytest.raises(InputError, match="has the columns text, label"):
        load_images(tmp_path)


def test_real_cifar_10(real_data):
    test = load_images(real_data / "cifar10")
    assert (len(test), test.head(5).labels.tolist()) == (1000, [3, 8, 8, 0, 6])
    assert test.classes.names[3] == "cat"
    train = load_images(real_data / "cifar10", split="train")
    assert np.bincount(train.labels).tolist() == [5000] * 10
    assert train.head(1).read()[0, 0, 0].tolist() == [59, 62, 63]
