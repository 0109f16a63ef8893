import os
import subprocess
import sys

import pytest

from spillover.data.classes import Classes
from spillover.data.loading import load_images
from spillover.support.errors import InputError


@pytest.fixture
def load(make):
    root = make("images/a.png", "images/b c.JPG", "images/caf\u00e9.png")

    def write_and_load(text, name="labels.csv", **options):
        (root / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return load_images(root, **options)

    return write_and_load


@pytest.mark.parametrize(
    "text",
    [
        "filename,label\nb c.JPG,3\na.png,0\n",
        "\ufeffFile Name;LABEL\r\nb c.JPG;3,0\r\n;\r\na.png;0,0\r\n\r\n",
        "My labels, 2024\n\n label \t filename \n 3.0 \t b c.jpg \n0\tA.PNG",
        'sep=,\n,"image_id","class",note\n0,"b c",3,"two\nlines, one cell"\n1,a,0,\n',
        "filename|label\rb\u00a0c.JPG|3e0\r# checked\rfilename|label\r.\\a.png|+0\r",
        "filename,label,targeted_label,\nb c.JPG,3,,\na.png,0\n",
        "b c.JPG,3\na.png,0\n",
        "b c.JPG 3\n\na.png   0\n",
        "filename label\nb c.JPG 3\na.png 0\n",
    ],
)
def test_one_table_as_people_save_it(load, text):
    images = load(text)
    assert (images.ids, images.labels.tolist()) == (["b c", "a"], [3, 0])
    assert (images.classes, images.target_labels) == (Classes(4), None)
    assert images.read()[:, 0, 0, 0].tolist() == [20, 10]


def test_nips_labels_count_from_1_unless_told_otherwise(load):
    text = "ImageId,URL,TrueLabel,TargetClass\na,x,306,779\ncafe\u0301,y,1,2\n"
    images = load(text)
    assert (images.labels.tolist(), images.target_labels.tolist()) == ([305, 0], [778, 1])
    assert (images.ids, images.classes) == (["a", "caf\u00e9"], Classes(779))
    assert load("CategoryId,CategoryName\n1,tench\n", "categories.csv").ids == images.ids
    assert load(text, label_base=0).labels.tolist() == [306, 1]


def test_label_base_moves_labels_and_targets(load):
    images = load("a.png 1 2\n", "list.txt", label_base=1)
    assert (images.labels.tolist(), images.target_labels.tolist()) == ([0], [1])
    with pytest.raises(InputError, match=r"'0' in line 1 .* --label-base 0"):
        load("a.png 0\n", "list.txt", label_base=1)


def test_names_and_wordnet_ids(load):
    images = load('filename,label,targeted_label\na,"tench, Tinca",ant\nb c,dog,ant\n')
    assert images.classes == Classes(3, ("ant", "dog", "tench, Tinca"))
    assert (images.labels.tolist(), images.target_labels.tolist()) == ([2, 1], [0, 0])
    assert load("a.png n01491361\n").classes.wordnet_ids == ("n01491361",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("filename,label\na.png,1\nz.png,2\n", r"Line 3 .* 'z\.png', which is not in"),
        ("filename,label\na.png,1\n\na,2\n", "Lines 2 and 4 .* both name"),
        ("filename,label\na.png,1\nb c,\n", "'' in line 3 .* is no class"),
        ("filename,label\na.png,1\nb c,two\n", "'two' in line 3 .* not a number"),
        ("filename,label\na.png,1.000\n", "line 2 .* plain whole number"),
        ("filename,label\na.png,4006381333931\n", "too large"),
        ("filename,label\na.png,cat\nb c,Cat\n", "'Cat' in line 3 .* same class as 'cat'"),
        ("filename,label\na.png,tench, Tinca\n", "Line 2 .* more cells"),
        ("filename,label,target\na.png,1,2\nb c,1,\n", "target label '' in line 3"),
        ('filename,label,note\na.png,1,"open\nb c,2,x\n', "Line 2 .* quotes"),
        ("filename,label,Label\na.png,1,2\n", "two columns called"),
        ("filename,width,height\na.png,4,4\n", "columns .* are filename, width, height"),
        ("a.png\nb c.JPG 1\n", "Line 1 .* names an image"),
        ("filename,label\n", "lists no images"),
        ("", "not a label table"),
        ("filename,label\ncaf\u00e9.png,1\n".encode("latin-1"), "Line 2 .* not UTF-8"),
        ("filename,label\na.png,1\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_faults_are_named_with_their_line(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_a_name_without_extension_must_fit_one_file(load, make):
    make("images/a.jpg")
    assert load("a.png,0\na.jpg,1\n").ids == ["a.png", "a.jpg"]
    with pytest.raises(InputError, match=r"could be a\.jpg or a\.png"):
        load("id,label\na,0\n")


def test_tables_are_picked_by_split_or_by_path(make):
    root = make("train/a.png", "val/a.png")
    (root / "train.txt").write_text("a.png 1\n")
    (root / "val.txt").write_text("a.png 2\n")
    assert load_images(root, split="train").read().max() == 10
    assert load_images(root).read().max() == 20
    assert load_images(root / "train.txt").labels.tolist() == [1]


def test_two_tables_are_not_guessed_between(load):
    load("a.png,1\n")
    with pytest.raises(InputError, match=r"both labels\.csv and old\.csv"):
        load("a.png,2\n", "old.csv")


def test_ids_of_files_elsewhere_stay_inside_a_folder(make):
    root = make("lists/a.png", "a.png", "photos/b.png")
    (root / "lists/x.csv").write_text(f"../photos/b.png,0\n{root}/a.png,1\n")
    assert load_images(root / "lists/x.csv").ids == ["photos/b", "a"]


def test_accents_in_an_ascii_locale(load, tmp_path):
    load("caf\u00e9.png,1\n")
    code = "import sys, spillover.data.loading as m; print(m.load_images(sys.argv[1]).read().max())"
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert (
        subprocess.check_output([sys.executable, "-c", code, tmp_path], env=ascii_only) == b"30\n"
    )


def test_real_nips_2017(real_data):
    images = load_images(real_data / "nips2017")
    first = images.head(2)
    assert (len(images), first.ids) == (250, ["0c7ac4a8c9dfa802", "f43fbfe8a9ea876c"])
    assert (first.labels.tolist(), first.target_labels.tolist()) == ([305, 883], [778, 377])
    assert first.read().shape == (2, 299, 299, 3)


def test_a_stray_full_stop_makes_no_new_class(make):
    root = make("a.png", "b.png")
    (root / "labels.csv").write_text("a.png,cat\nb.png,cat.")
    with pytest.raises(InputError, match=r"'cat\.' in line 2 .* the same class as 'cat'"):
        load_images(root)
