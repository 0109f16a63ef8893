import gzip
import json
import struct

import numpy as np
import pytest
from scipy.io import savemat
from torchvision import datasets

from spillover.data.loading import load_images
from spillover.support.errors import InputError

FOX, FISH, CAT = "n02119789", "n01443537", "n02123045"
PIXELS = np.random.default_rng(0).integers(0, 256, (3, 8, 8), dtype=np.uint8)


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")


def named(images):
    """Each image's grey level, which tells the files apart, and its class."""
    levels = images.read()[:, 0, 0, 0].tolist()
    return dict(zip(levels, map(images.classes.name, images.labels), strict=True))


def validation(folder, *numbers):
    return (f"{folder}/ILSVRC2012_val_{number:08}.JPEG" for number in numbers)


def write_solution(root):
    classes = {3: CAT, 1: FOX, 2: FISH}
    rows = (f"ILSVRC2012_val_{n:08},{name} 1 1 9 9 {name} 2 2 8 8 " for n, name in classes.items())
    write(root / "LOC_val_solution.csv", "ImageId,PredictionString", *rows)


@pytest.mark.parametrize("folder", [".", "val", "ILSVRC/Data/CLS-LOC/val"])
def test_a_part_of_imagenet_from_kaggle_keeps_all_the_classes(make, folder):
    root = make(*validation(folder, 1, 3))
    write_solution(root)
    write(root / "LOC_synset_mapping.txt", f"{FISH} goldfish, Carassius auratus")
    images = load_images(root)
    assert (named(images), images.classes.wordnet_ids) == ({10: FOX, 20: CAT}, (FISH, FOX, CAT))


def test_imagenet_in_class_folders_is_read_as_such(make):
    root = make(*validation(f"val/{FOX}", 1), *validation(f"val/{CAT}", 3))
    write_solution(root)
    assert load_images(root).ids[0] == f"{FOX}/ILSVRC2012_val_00000001"


@pytest.mark.parametrize("devkit", [".", "ILSVRC2012_devkit_t12/data"])
def test_the_devkits_numbers_go_through_its_own_list(make, devkit, monkeypatch):
    root = make(*validation("val", 1, 2, 3), f"train/{FOX}/a.JPEG", f"train/{CAT}/a.JPEG")
    monkeypatch.chdir(root)
    write(root / devkit / "ILSVRC2012_validation_ground_truth.txt", "2", "1", "3")
    with pytest.raises(InputError, match=r"meta\.mat cannot be read .* order of its own"):
        load_images(".")
    synsets = np.array([(1, FOX), (2, CAT), (3, FISH)], [("ILSVRC2012_ID", "O"), ("WNID", "O")])
    savemat(root / devkit / "meta.mat", {"synsets": synsets[:, None]})
    assert named(load_images(".")) == {10: CAT, 20: FOX, 30: FISH}
    assert named(load_images(".", split="train")) == {40: FOX, 50: CAT}


def test_tiny_imagenet_gives_its_labelled_splits(make):
    val = [f"val/images/val_{n}.JPEG" for n in range(2)]
    train = [f"train/{name}/images/{name}_0.JPEG" for name in (FISH, FOX)]
    root = make(*val, *train, "test/images/test_0.JPEG")
    rows = (f"val_{n}.JPEG\t{name}\t0\t32\t44\t62" for n, name in enumerate((FOX, FISH)))
    write(root / "val/val_annotations.txt", *rows)
    assert named(load_images(root)) == named(load_images(root / "val")) == {10: FOX, 20: FISH}
    assert named(load_images(root, split="train")) == {30: FISH, 40: FOX}


def assert_same(images, dataset):
    assert images.labels.tolist() == [label for _, label in dataset]
    assert np.array_equal(images.read(), [np.asarray(image) for image, _ in dataset])


def test_pets_are_labelled_as_torchvision_labels_them(make):
    breeds = ["Bengal", "Abyssinian", "american_bulldog"]
    home = make(*(f"oxford-iiit-pet/images/{breed}_{n}.jpg" for n in (1, 2) for breed in breeds))
    root = home / "oxford-iiit-pet"
    for split, n in (("test", 1), ("trainval", 2)):
        rows = (f"{breed}_{n} {label} 1 1" for breed, label in zip(breeds, (3, 1, 2), strict=True))
        write(root / f"annotations/{split}.txt", *rows)
    assert_same(load_images(root), datasets.OxfordIIITPet(home, "test"))
    assert_same(load_images(root, split="train"), datasets.OxfordIIITPet(home, "trainval"))


def test_food_is_labelled_as_torchvision_labels_it(make):
    home = make(*(f"food-101/images/{dish}/{n}.jpg" for dish in ("pho", "apple_pie") for n in "12"))
    root = home / "food-101"
    for split, n in (("test", 1), ("train", 2)):
        listed = {dish: [f"{dish}/{n}"] for dish in ("pho", "apple_pie")}
        write(root / f"meta/{split}.txt", *(name for (name,) in listed.values()))
        write(root / f"meta/{split}.json", json.dumps(listed))
        assert_same(load_images(root, split=split), datasets.Food101(home, split))


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


@pytest.mark.parametrize("zipped", [False, True])
def test_mnist_is_read_as_torchvision_reads_it(tmp_path, zipped):
    (raw := tmp_path / "MNIST/raw").mkdir(parents=True)
    for split, rows in (("t10k", [0]), ("train", [1, 2])):
        for name, array in (("images-idx3", PIXELS[rows]), ("labels-idx1", np.uint8(rows) * 3)):
            (raw / f"{split}-{name}-ubyte").write_bytes(idx(array))
            (raw / f"{split}-{name}-ubyte.gz").write_bytes(gzip.compress(idx(array)))
    expected = {"test": datasets.MNIST(tmp_path, train=False), "train": datasets.MNIST(tmp_path)}
    for file in raw.glob("*ubyte") if zipped else ():
        file.unlink()
    for split, dataset in expected.items():
        dataset.transform = lambda image: image.convert("RGB")
        assert_same(load_images(tmp_path / "MNIST", split=split), dataset)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (idx(PIXELS)[:-1], "cannot reshape"),
        (idx(PIXELS)[:9], "cannot be read as an idx file"),
        (struct.pack(">4I", 0x803, 2**31, 28, 28), "the limit is"),
        (b"<html>Not found</html>", "does not start"),
        (idx(PIXELS[:2]), "for 2 images"),
    ],
)
def test_bad_idx_files(tmp_path, content, cause):
    (tmp_path / "t10k-images.idx3-ubyte").write_bytes(content)
    (tmp_path / "t10k-labels.idx1-ubyte").write_bytes(idx(np.uint8([0, 1, 2])))
    with pytest.raises(InputError, match=cause):
        load_images(tmp_path)


def test_json_lines(make):
    root = make("test/a.png", "test/more/b.png")
    first = '{"file_name": "a.png", "label": "dog", "text": "A dog"}'
    write(root / "test/metadata.jsonl", first, "", '{"label": "cat", "file_name": "more/b.png"}')
    assert named(load_images(root)) == {10: "dog", 20: "cat"}
    for bad in ('{"file_name": "more/b.png", "label": [0, 1]}', "{", "[" * 100_000, "3"):
        write(root / "test/metadata.jsonl", first, bad)
        with pytest.raises(InputError, match=r"Line 2 of .* one file and one class"):
            load_images(root)


def test_captions_leave_class_folders_as_they_are(make):
    root = make("cat/a.png", "dog/b.png")
    write(root / "metadata.jsonl", '{"file_name": "cat/a.png", "text": "A cat"}')
    assert named(load_images(root)) == {10: "cat", 20: "dog"}


@pytest.mark.parametrize(
    "lines",
    [
        ("filename, dog, owl, cat", "a.jpg, 0, 0, 1", "b.jpg, 1, 0, 0"),
        ("image;dog;owl;cat", "a;0.0;0.0;1.0", "b;1.0;0.0;0.0", ";;;"),
    ],
)
def test_one_hot_columns_are_the_classes_in_their_order(make, lines):
    root = make("valid/a.jpg", "valid/b.jpg")
    write(root / "valid/_classes.csv", *lines)
    images = load_images(root)
    assert (named(images), images.labels.tolist()) == ({10: "cat", 20: "dog"}, [2, 0])


@pytest.mark.parametrize("marks", ["1,1", "0,0", "0.5,0.5", "1"])
def test_a_row_without_exactly_one_class_is_refused(make, marks):
    root = make("a.jpg", "b.jpg")
    write(root / "_classes.csv", "filename,dog,cat", "a.jpg,0,1", f"b.jpg,{marks}")
    with pytest.raises(InputError, match=r"Line 3 .* exactly one class"):
        load_images(root)


def pixel_rows(scale=1):
    return [",".join(map(str, (image.ravel() * scale).tolist())) for image in PIXELS]


TITLES = ",".join(f"pixel{number}" for number in range(64))


@pytest.mark.parametrize(
    ("header", "row", "scale"),
    [
        ([f"label,{TITLES}"], "{label},{pixels}", 1),
        ([f"id,{TITLES},label"], "7,{pixels},{label}", 1 / 255),
        ([], "{label},{pixels}", 1),
    ],
)
def test_tables_of_pixels(tmp_path, header, row, scale):
    rows = (row.format(label=2 - n, pixels=pixels) for n, pixels in enumerate(pixel_rows(scale)))
    write(tmp_path / "mnist_test.csv", *header, *rows)
    images = load_images(tmp_path)
    assert images.labels.tolist() == [2, 1, 0]
    assert np.array_equal(images.read()[..., 0], PIXELS)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([f"digit,{TITLES}", f"1,{pixel_rows()[0]}"], "no column called label"),
        ([f"label,{TITLES}", "1,2,3"], "Give each row its 64 numbers"),
        ([f"label,{TITLES}", "1" + "," * 64], "Give each row its 64 numbers"),
        ([f"label,{TITLES}", "1" + ",4095" * 64], "values from"),
        ([f"label,{TITLES}"], "one or more images"),
        (["0," * 64 + "7"], "not the labels"),
    ],
)
def test_bad_tables_of_pixels(tmp_path, lines, cause):
    write(tmp_path / "a.csv", *lines)
    with pytest.raises(InputError, match=cause):
        load_images(tmp_path / "a.csv")
