import hashlib
import io
import logging
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from huggingface_hub.utils import are_progress_bars_disabled
from PIL import Image

import spillover as sp
import tiny
from spillover.data.loading import load_images
from spillover.data.named import nips2017
from spillover.support.errors import InputError
from spillover.support.storage import cache_folder

PIXELS, LABELS = map(np.asarray, tiny.make_images(90))
NAMES = [f"images/{row:016x}.png" for row in range(len(LABELS))]


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.fixture
def server(mirror, monkeypatch):
    """A mirror of a small set in the real one's layout, whose hashes pass for the real ones."""
    rows = [f"{row:016x},{label + 1},1,A. Name" for row, label in enumerate(LABELS)]
    table = "\r\n".join(["ImageId,TrueLabel,TargetClass,Author", *rows]).encode()
    mirror.files.update(zip(NAMES, map(png, PIXELS), strict=True), **{"images.csv": table})
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in mirror.files.items()}
    monkeypatch.setattr(nips2017, "_hashes", lambda: hashes)
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))
    monkeypatch.setenv("SPILLOVER_NIPS2017_URL", f"{mirror.address}/")
    return mirror


def cached():
    folder = cache_folder() / "data" / "nips2017"
    return {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()}


def test_only_the_images_that_are_read_are_fetched_and_only_once(server, capfd):
    images = load_images("nips2017")
    assert (images.labels.tolist(), server.asked) == (LABELS.tolist(), ["images.csv"])
    assert "CC BY 2.0" in capfd.readouterr().err
    for _ in range(2):
        some = pickle.loads(pickle.dumps(load_images("NIPS2017").take([5, 2, 5])))
        assert np.array_equal(some.read(), PIXELS[[5, 2, 5]])
    assert sorted(server.asked) == ["images.csv", NAMES[2], NAMES[5]]


def test_it_reads_as_the_same_folder_does_which_comes_first(server, tmp_path):
    named = load_images("nips2017")
    named.read()
    (cache_folder() / "data" / "nips2017").rename(tmp_path / "nips2017")
    server.asked.clear()
    folder = load_images("nips2017")
    assert (folder.ids, folder.classes, server.asked) == (named.ids, named.classes, [])
    assert np.array_equal(folder.target_labels, named.target_labels)
    assert np.array_equal(folder.labels, named.labels)


def test_a_quiet_run_is_silent_and_its_report_gives_the_credit(server, tmp_path, capfd):
    hub_was_heard = []

    def target(pixels):
        warns = logging.getLogger("huggingface_hub.utils").isEnabledFor(logging.WARNING)
        hub_was_heard.append(warns or not are_progress_bars_disabled())
        return tiny.scores(pixels)

    before = are_progress_bars_disabled(), logging.getLogger("huggingface_hub").level
    study = sp.Study(data="nips2017", limit=4, surrogates=[tiny.first], targets={"t": target})
    results = sp.run(study, "run", quiet=True)
    assert (capfd.readouterr(), set(hub_was_heard)) == (("", ""), {False})
    assert (are_progress_bars_disabled(), logging.getLogger("huggingface_hub").level) == before
    # The checks on the user's own models read up to 64 images, and the first gives the size.
    assert len(results.outcomes.ids) == 4 < len(server.asked) <= 66
    assert "CC BY 2.0" in (tmp_path / "run" / "report.html").read_text()


def test_a_passing_fault_is_retried_and_a_damaged_copy_is_replaced(server):
    server.failing += [NAMES[0], NAMES[0]]
    first = load_images("nips2017").take([0])
    assert np.array_equal(first.read(), PIXELS[:1])
    (cache_folder() / "data" / "nips2017" / NAMES[0]).write_bytes(png(PIXELS[1]))
    assert np.array_equal(first.read(), PIXELS[:1])


@pytest.mark.parametrize("name", ["images.csv", NAMES[1]])
@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "404"), (png(PIXELS[0]), "wrong checksum"), (bytes(4_000_001), "wrong checksum")],
    ids=["missing", "another", "too long"],
)
def test_a_bad_file_is_named_and_not_kept(server, name, content, cause):
    right = server.files.pop(name)
    if content:
        server.files[name] = content
    with pytest.raises(InputError, match=f"nips2017/{name}.*{cause}.*SPILLOVER_NIPS2017_URL"):
        load_images("nips2017").take([0, 1]).read()
    assert cached() <= set(server.files) - {name}
    server.files[name] = right
    assert np.array_equal(load_images("nips2017").take([0, 1]).read(), PIXELS[:2])


def test_an_error_does_not_show_the_mirrors_key(server, monkeypatch):
    monkeypatch.setenv("SPILLOVER_NIPS2017_URL", f"{server.address}/secret")
    with pytest.raises(InputError, match="404") as raised:
        load_images("nips2017")
    assert "secret" not in str(raised.value)


def test_the_package_has_a_hash_for_each_file():
    assert len(set(nips2017._hashes().values())) == 1001


def test_the_hashes_are_those_of_the_real_images(real_data):
    files = sorted((real_data / "nips2017" / "images").iterdir())[:20]
    found = [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
    assert found == [nips2017._hashes()[f"images/{file.name}"] for file in files]
