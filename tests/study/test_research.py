"""Grids, held-out ensembles, measures, chosen tables, unions and repeated runs."""

import re
import shutil
import subprocess

import numpy as np
import pytest
import torchvision

import spillover as sp
import tiny
from driving import PLUGIN, as_floats, cell, finish, predictions, saved_images, start
from spillover.data.loading import load_images
from spillover.models.network import Network
from spillover.report.export import export


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_a_grid_gives_columns_and_curves_that_name_only_what_differs(run):
    results = run(attacks=["dim:p=[0.3, 0.7],steps=[1,3,10,30]"])
    rows = results.table.query("surrogate == 'first' and target == 'second'")
    assert list(rows.attack[:2]) == ["dim:p=0.3,steps=1", "dim:p=0.3,steps=3"]
    assert list(rows.p) == [0.3] * 4 + [0.7] * 4
    assert list(rows.steps) == list(rows.gradient_passes)
    figures = {(f := results.figure(f"setting-{n}")).axes[0].get_xlabel(): f for n in (1, 2)}
    assert legend(figures["steps (log scale)"]) == ["p=0.3", "p=0.7"]
    assert legend(figures["p"]) == ["steps=1", "steps=3", "steps=10", "steps=30"]
    assert figures["p"].axes[0].get_xscale() == "linear"


def test_named_grids_and_grids_of_defences():
    study = sp.Study(
        data="x",
        surrogates="a",
        attacks={"mine": "pgd:step=[1/255,2/255]"},
        defences="jpeg:quality=[9,50]",
    )
    assert study.named_attacks == {f"mine:step={n}/255": f"pgd:step={n}/255" for n in (1, 2)}
    assert study.all_defences == ["none", "jpeg:quality=9", "jpeg:quality=50"]


def test_each_surrogate_is_held_out_in_turn(run):
    members = {"a": tiny.first, "b": tiny.second, "c": tiny.third}
    results = run(surrogates=members, targets=[], hold_out=True, attacks=["bim"])
    rows = results.table.query("attack == 'bim'")
    assert set(results.table.target) == set(members)
    assert {(r.surrogate, r.target) for r in rows[~rows.white_box].itertuples()} == {
        (f"all but {name}", name) for name in members
    }
    by_hand = run("by hand", surrogates={"both": "b+c"}, targets=members, attacks=["bim"])
    assert np.array_equal(
        results.images("bim", surrogate="all but a").read(), by_hand.images("bim").read()
    )
    assert "Success on the held-out model" in export(results, "markdown").text


def test_measures_of_ones_own_are_kept_and_drawn(run):
    def mean_change(clean, changed):
        return (clean - changed).square().flatten(1).sum(1).sqrt()

    run(attacks=["fgsm", "bim"], measures={"length": mean_change})
    results = run(attacks=["pgd"])
    measured = results.image_distances.dropna(subset="length")
    assert set(measured.attack) == {"noise", "fgsm", "bim"}
    assert list(measured.length) == pytest.approx(list(measured.l2), rel=1e-4)
    assert results.figure("visibility").axes[0].get_xlabel() == "length"
    with pytest.raises(sp.InputError, match="gave 1 values for 2 images"):
        run(measures=[lambda clean, changed: (clean - changed).mean()])


def test_lpips_is_torchmetrics(run, photos, monkeypatch):
    lpips = pytest.importorskip("torchmetrics.functional.image.lpips")
    backbone = torchvision.models.squeezenet1_1()
    monkeypatch.setattr(torchvision.models, "squeezenet1_1", lambda **_: backbone)
    results = run(
        size=48,
        measures=["lpips:net=squeeze"],
        surrogates=[Network(tiny.first, input_size=(16, 16))],
        targets=[],
        allow_chance=True,
    )
    made = results.images("noise")
    clean = load_images(photos).resized(48)
    pair = (as_floats(x.read()) for x in (clean.take([clean.ids.index(i) for i in made.ids]), made))
    expected = lpips.learned_perceptual_image_patch_similarity(*pair, "squeeze", normalize=True)
    found = results.distances.set_index("attack").loc["noise", "lpips:net=squeeze"]
    assert found == pytest.approx(float(expected), rel=1e-3)


def test_a_chosen_table_has_its_own_mean_names_and_label(run, tmp_path):
    targets = {"second": tiny.second, "a_very.long_name_of-a_model": tiny.third}
    results = run(attacks=["fgsm", "bim", "dim"], targets=targets, eps=["6/255", "8/255"])
    choice = {"rows": ["dim", "fgsm"], "columns": ["second", "mean", "passes"], "eps": "6/255"}
    tex = results.latex(**choice, rename={"dim": "Ours & co", "second": "Net"}, label="tab:main")
    rate = f"{100 * cell(results, attack='dim', target='second', eps=6 / 255).success_rate:.1f}"
    assert rf"Ours \& co & {rate} & {rate} & 10 \\" in re.sub(r"\\textbf\{(.*?)\}", r"\1", tex)
    assert "bim" not in tex
    assert r"\label{tab:main}" in tex
    for mistake, cause in (
        ({"rows": ["dm"], "eps": "6/255"}, "Did you mean 'dim'"),
        ({}, "6/255, 8/255"),
    ):
        with pytest.raises(sp.InputError, match=cause):
            results.latex(**mistake)

    files = [file for file in export(results, "latex").files if file.parent.name == "latex"]
    texts = [file.read_text() for file in files]
    assert len({re.search(r"\\label\{(.*?)\}", text)[1] for text in texts}) == len(files) > 3
    assert r"a\_very.long\_name\_of-a\_model" in texts[0].partition("toprule")[2]
    if not shutil.which("pdflatex"):
        pytest.skip("needs LaTeX")
    start = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text("\n".join([start, tex, *texts, r"Text.\end{document}"]))
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout
    assert "Overfull" not in ended.stdout


def test_a_union_equals_the_one_run(run, tmp_path):
    first, second = run("a", attacks=["fgsm"]), run("b", attacks=["bim"], defences=["jpeg"])
    whole, joined = run(attacks=["fgsm", "bim"]), first | second
    assert joined.compare("bim", "fgsm") == whole.compare("bim", "fgsm")
    assert joined.latex(label="t") == whole.latex(label="t")
    assert export(first.union(second, out=tmp_path / "kept"), "html").files
    for name, changed, cause in [
        ("c", {"targets": {"second": tiny.third}}, "the model called second"),
        ("d", {"attacks": {"fgsm": "bim"}}, "the attack called fgsm"),
        (
            "e",
            {"data": tiny.save_class_folders(tmp_path / "other", 12, seed=1)},
            "images or labels",
        ),
    ]:
        with pytest.raises(sp.InputError, match=cause):
            first | run(name, **changed)


def test_a_manifest_repeats_every_command(run, tmp_path):
    models = {"surrogates": {"first": f"{PLUGIN}:first"}, "targets": {"mine": f"{PLUGIN}:second"}}
    run(**models, attacks={"quick": "dim:steps=[2,3]"}, seeds=[4])
    for steps in (1, 7, 1):
        first = run(
            **models, attacks={"x": f"bim:steps={steps}"}, defences={"soft": "jpeg:quality=30"}
        ).folder
    again = sp.run(first.manifest_file, tmp_path / "again", quiet=True).folder
    assert saved_images(again.path) == saved_images(first.path)
    assert predictions(again.path).equals(predictions(first.path))
    with pytest.raises(sp.InputError, match=r"Python objects \(first, second"):
        sp.run(run("objects").folder.manifest_file, tmp_path / "no")


FAULTY = """
import torch
from spillover.attacks.parts import View


def helper(images):
    return torch.cat([images, images[:, 0]])


class Mine(View):
    def __call__(self, images, rows):
        return helper(images)
"""


def test_a_plug_ins_fault_shows_its_own_lines(run, photos, tmp_path):
    (file := tmp_path / "mine.py").write_text(FAULTY)
    with pytest.raises(sp.ModelError, match="mine on first failed") as caught:
        run(attacks={"mine": f"{file}:Mine"})
    assert type(caught.value.__cause__) is RuntimeError
    options = "--data", photos, "--surrogate", f"{PLUGIN}:first", "--attack", f"{file}:Mine"
    ended = finish(start("run", *options, "--out", tmp_path / "typed"))
    assert ended.returncode == 3
    assert re.findall(r'File "(.*)", line \d+, in (.*)', ended.stderr) == [
        (str(file), "__call__"),
        (str(file), "helper"),
    ]
    assert "the model" not in ended.stderr.lower().replace("the models", "")


def test_every_setting_of_a_study_is_described():
    assert all(field.description for field in sp.Study.model_fields.values())
    assert all(getattr(sp, name).__doc__ for name in sp.__all__)
