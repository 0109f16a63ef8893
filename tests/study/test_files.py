import pytest

from spillover.data.loading import open_images
from spillover.study.settings.files import load_study
from spillover.support.errors import InputError


def test_paths_stay_as_relative_as_they_were_typed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plans").mkdir()
    (tmp_path / "plans/study.toml").write_text(
        'data = "../photos"\ntrain = "~/photos"\nsurrogates = ["net.py:a", "~/net.py:b"]'
    )
    study = load_study("plans/study.toml")
    assert (study.data, study.train) == ("photos", "~/photos")
    assert list(study.models.values()) == ["plans/net.py:a", "~/net.py:b"]


BAD = {
    "lists": ("eps = " + "[\n" * 2000 + "]" * 2000, "more than 10 deep"),
    "lists that parse": ("targets = " + "[" * 300 + "]" * 300, "more than 10 deep"),
    "keys": ("a." * 50_000 + "b = 1", "more than 10 deep"),
    "digits": ("limit = " + "9" * 5000, "not UTF-8 TOML"),
    "size": ("#\n" * 200_000, "limit of 200,000 bytes"),
}


@pytest.mark.parametrize("kind", BAD)
def test_a_file_past_the_limits_is_refused(tmp_path, kind):
    text, cause = BAD[kind]
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_study(tmp_path / "study.toml")


def test_an_empty_path_is_not_taken_for_the_files_folder(tmp_path):
    (tmp_path / "study.toml").write_text('data = ""\nsurrogates = "net"')
    with pytest.raises(InputError, match="path of the data is empty"):
        open_images(load_study(tmp_path / "study.toml").data)
