"""Files that get sent out hold no exception's text, and no path of this machine."""

import pytest

import spillover as sp
import tiny
from spillover.report.export import export


@pytest.mark.parametrize(
    ("fails_from", "error"), [(1, ConnectionError), (9, ConnectionError), (9, sp.ModelError)]
)
def test_a_failures_text_and_the_working_folder_stay_here(
    photos, tmp_path, monkeypatch, fails_from, error
):
    def service(pixels):
        if len(pixels) >= fails_from:
            raise error("429 for url: https://api.example.invalid/v1?key=sk-MADEUP")
        return tiny.scores(pixels)

    monkeypatch.chdir(tmp_path)
    study = sp.Study(data=photos, surrogates=[tiny.first], targets=[service], attacks="fgsm")
    with pytest.raises(sp.ModelError, match="sk-MADEUP") as raised:
        sp.run(study, tmp_path / "run", quiet=True)
    export(raised.value.results, "markdown")
    assert raised.value.results.manifest.failures == {"service": error.__name__}
    for file in filter(lambda path: path.is_file(), (tmp_path / "run").rglob("*")):
        assert b"MADEUP" not in (content := file.read_bytes())
        assert str(tmp_path).encode() not in content
