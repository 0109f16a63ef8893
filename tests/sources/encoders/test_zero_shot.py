import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import spillover as sp
import tiny
from checkpoints import save_resnet, save_text_and_image
from driving import as_floats, cell
from spillover.data.classes import Classes
from spillover.models.encoders.hugging_face import TextAndImageCheckpoint
from spillover.models.hubs.architectures import imagenet_classes
from spillover.models.surrogate import Surrogate
from spillover.sources.catalogue import parse_source
from spillover.sources.encoders.prompts import classes_to_prompt, words_for
from spillover.sources.interface import Material

PIXELS = tiny.make_images(4)[0]
IMAGES = as_floats(PIXELS).contiguous()
CLASSES = Classes.named(tiny.NAMES)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return {k: save_text_and_image(tmp_path_factory.mktemp(k), k) for k in ("CLIP", "Siglip")}


def ready(spec, classes=CLASSES):
    return parse_source(spec).for_data(classes, IMAGES[:1], Material())


@pytest.mark.parametrize("kind", ["CLIP", "Siglip"])
@pytest.mark.parametrize("template", [None, "a small {}, a type of pet."])
def test_scores_are_those_of_the_librarys_pipeline(saved, kind, template):
    names = ["ant", "small red bee", "cat"]
    spec = f"zero-shot:{saved[kind]}" + (f":template={template}" if template else "")
    model = ready(spec, Classes.named([name.replace(" ", "_") for name in names])).load()
    logits = model.classifier(CLASSES, IMAGES[:1]).logits(IMAGES)
    ours = logits.sigmoid() if kind == "Siglip" else logits.softmax(1)

    folder = saved[kind]
    pipeline = transformers.pipeline(
        "zero-shot-image-classification",
        folder,
        tokenizer=transformers.AutoTokenizer.from_pretrained(folder),
        image_processor=transformers.AutoImageProcessor.from_pretrained(folder),
    )
    options = {"hypothesis_template": template} if template else {}
    for pixels, row in zip(PIXELS, ours, strict=True):
        answers = pipeline(Image.fromarray(pixels), candidate_labels=names, **options)
        theirs = {answer["label"]: answer["score"] for answer in answers}
        np.testing.assert_allclose(row, [theirs[name] for name in names], rtol=1e-4)
    assert ours.std(0).min() > 1e-4 < ours.std(1).min()


def test_prompts_are_embedded_once_for_each_model_and_template(saved, monkeypatch, tmp_path):
    calls, embed = [], TextAndImageCheckpoint.text_vectors
    monkeypatch.setattr(
        TextAndImageCheckpoint, "text_vectors", lambda *given: calls.append(1) or embed(*given)
    )
    spec = f"zero-shot:{saved['CLIP']}"
    other = f"zero-shot:{save_text_and_image(tmp_path, seed=1)}"
    sources = [ready(each) for each in (spec, spec, f"{spec}:template=a {{}}", other)]
    assert len(calls) == len({source.identity(source.load()) for source in sources}) == 3

    sources[0].file.write_bytes(b"damaged")
    ready(spec).load()
    assert len(calls) == 4


@pytest.mark.parametrize("kind", ["CLIP", "Siglip"])
def test_a_surrogate_takes_the_fast_path_and_offers_its_embedding(saved, kind):
    network = ready(f"zero-shot:{saved[kind]}").load().network()
    surrogate = Surrogate(network, IMAGES[:1], "float32")
    sites, seen = surrogate.sites("embedding"), []
    fast = surrogate.fast(sites)
    logits = fast(IMAGES, [(sites[0], lambda rows: seen.append(rows) or rows)])
    assert fast.rewrites
    assert not fast.skipped

    model = transformers.AutoModel.from_pretrained(saved[kind])
    expected = model.get_image_features(pixel_values=(IMAGES - 0.4) / 0.3).pooler_output
    torch.testing.assert_close(seen[0], expected, atol=1e-4, rtol=1e-4)
    head = network.backbone.head
    cosines = torch.cosine_similarity(expected[:, None], head.vectors[None], dim=2)
    torch.testing.assert_close(logits, head.scale * cosines + head.bias, atol=1e-4, rtol=1e-4)
    assert surrogate.sites("head")[0].path == "head"


def test_a_study_marks_a_target_of_the_surrogates_family(saved, run, tmp_path):
    cousin = save_text_and_image(tmp_path / "cousin", "Siglip", seed=1)
    results = run(
        surrogates={"siglip": f"zero-shot:{saved['Siglip']}"},
        targets={
            "cousin": f"embed:{cousin}",
            "itself": f"embed:{saved['Siglip']}",
            "clip": f"embed:{saved['CLIP']}",
        },
        allow_chance=True,
    )
    attacked = {"attack": "pgd:steps=4"}
    assert cell(results, target="itself", **attacked).white_box
    assert not cell(results, target="cousin", **attacked).white_box
    for target in ("cousin", "itself", "clip"):
        text = results.latex(rows=["pgd:steps=4"], columns=[target])
        assert text.count(r"\dagger") == (2 if target == "cousin" else 0)
    assert r"\dagger" not in results.latex(rows=["noise"])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("kind", ["CLIP", "Siglip"])
def test_a_gpu_gives_the_same_answers_and_crafts_on_its_fast_path(saved, run, kind):
    models = {name: f"{name}:{saved[kind]}" for name in ("zero-shot", "embed")}
    settings = {"surrogates": models, "targets": models, "attacks": ["pgd:steps=20"]}
    gpu, cpu = (run(d, device=d, allow_chance=True, **settings) for d in ("cuda", "cpu"))
    for name in models:
        on_gpu, on_cpu = (cell(r, attack="clean", target=name).clean_accuracy for r in (gpu, cpu))
        assert on_gpu == on_cpu
    shifts = [r.distances.query("surrogate == 'embed'")["cosine_shift(embed)"] for r in (gpu, cpu)]
    assert shifts[0].mean() == pytest.approx(shifts[1].mean(), rel=0.5)
    assert not any("raised" in (record.acceleration or "") for record in gpu.manifest.sets)


def test_classes_can_come_from_a_file_and_label_unlabelled_images(saved, run, tmp_path):
    (tmp_path / "names.txt").write_text("dog\ncat\nbee\nant\n")
    spec = f"zero-shot:{saved['CLIP']}:template=a {{}}, a pet,classes={tmp_path / 'names.txt'}"
    results = run(data=PIXELS, surrogates={"clip": spec}, targets={}, allow_chance=True)
    assert results.manifest.classes == ["dog", "cat", "bee", "ant"]
    assert results.manifest.models[0].template == "a {}, a pet"
    clean = results.predictions.query("attack == 'clean'")
    assert list(clean.prediction) == sp.load_model(spec)(IMAGES).argmax(1).tolist()


def test_wordnet_ids_and_imagenets_numbers_become_distinct_words():
    assert words_for(Classes.named(["n01443537", "n01440764"])) == ["goldfish", "tench"]
    assert classes_to_prompt(Classes(998), "m") == imagenet_classes()
    words = words_for(imagenet_classes())
    assert len({word.lower() for word in words}) == 1000


@pytest.mark.parametrize(
    ("settings", "classes", "message"),
    [
        (":template=a photo", CLASSES, "needs {}"),
        (":colour=red", CLASSES, "Unknown setting"),
        (":classes=absent.txt", CLASSES, "Cannot read the classes"),
        ("", Classes(3), "numbered"),
        ("", Classes.named(["ant"]), "one class"),
        ("", Classes.named(["ant", "zebra", "yak"]), "as the same text"),
    ],
)
def test_bad_prompts_are_refused(saved, settings, classes, message):
    with pytest.raises(sp.InputError, match=message):
        ready(f"zero-shot:{saved['CLIP']}{settings}", classes)


def test_a_model_that_reads_no_text_is_refused(tmp_path):
    save_resnet(tmp_path)
    with pytest.raises(sp.InputError, match="name it as embed:"):
        ready(f"zero-shot:{tmp_path}")


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["001.Black_footed_Albatross", "017.Cardinal"], ["Black footed Albatross", "Cardinal"]),
        (["1. apple", "2. pear"], ["apple", "pear"]),
        (["09_apple", "10_pear"], ["apple", "pear"]),
        (["1_dollar", "2_euros"], ["1 dollar", "2 euros"]),
        (["05_km", "30_km"], ["05 km", "30 km"]),
        (["0.5 litres", "1.5 pints"], ["0.5 litres", "1.5 pints"]),
        (["00 - 12 years", "13 - 19 years"], ["00 - 12 years", "13 - 19 years"]),
        (["0.5L bottle", "1.5L jug"], ["0.5L bottle", "1.5L jug"]),
        (["01_apple", "pear"], ["01 apple", "pear"]),
    ],
)
def test_numbers_that_only_order_the_folders_stay_out_of_prompts(names, words):
    assert words_for(Classes.named(names)) == words
