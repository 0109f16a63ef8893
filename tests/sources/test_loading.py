import re

import pytest
import timm
import torch
import transformers

import spillover as sp
from spillover.models.training.folder import ModelFolder
from spillover.study.training import train_model
from spillover.support.progress import Progress
from spillover.support.specs import split_members
from spillover.support.user_code.fingerprint import fingerprint
from tiny import make_images

IMAGENET = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "torchvision:squeezenet1_1"])
def test_a_named_model_resizes_and_normalises_for_itself(name):
    model = sp.load_model(f"{name}:pretrained=false")
    images = torch.rand(1, 3, 40, 50)
    resized = torch.nn.functional.interpolate(images, 224, mode="bilinear", antialias=True)
    expected = model.backbone((resized - IMAGENET[0]) / IMAGENET[1])
    torch.testing.assert_close(model(images), expected, atol=1e-4, rtol=1e-4)
    assert model.classes.wordnet_ids[0] == "n01440764"


def test_a_hugging_face_model_loads_and_reopens_after_training(tmp_path):
    config = transformers.ViTConfig(
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
        image_size=16,
        patch_size=8,
        id2label={0: "left", 1: "right"},
    )
    original = transformers.ViTForImageClassification(config).eval()
    original.save_pretrained(tmp_path / "vit")
    transformers.ViTImageProcessor(size=16).save_pretrained(tmp_path / "vit")
    model, images = sp.load_model(f"hf:{tmp_path / 'vit'}"), torch.rand(2, 3, 16, 16)
    torch.testing.assert_close(model(images), original(images * 2 - 1).logits)
    assert model.classes.names == ("left", "right")
    assert fingerprint(model) == fingerprint(model)

    spec, out = f"hf:{tmp_path / 'vit'}:epochs=1", tmp_path / "tuned"
    train_model(spec, make_images(20), out, Progress(quiet=True))
    assert sp.load_model(out)(images).shape == (2, 3)
    assert "fine-tuned on 20 images" in ModelFolder(out).card().training


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("resnet18.a1_in1", "Did you mean 'resnet18.a1_in1k'"),
        ("torchvision:alexnett", "Did you mean 'alexnet'"),
        ("resnet18:sise=3", "Did you mean 'size'"),
        ("hog-knn", "has to be fitted"),
        ("small-cnn", "needs training"),
        ("no/such/folder", "does not exist"),
        ("resnet18:epochs=1e9", "epochs=1e9 is not valid"),
        ("resnet18:batch=1000000000", "batch=1000000000 is not valid"),
        ("hf:owner/name:crop=false", "only for timm and torchvision"),
        ("absent.py:model", "Check the path"),
    ],
)
def test_bad_names_say_what_to_do(spec, cause):
    with pytest.raises(sp.InputError, match=cause):
        sp.load_model(spec)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("saved/config.json", "a folder that `save_pretrained` wrote"),
        ("a.pt2", "--trust-pickle"),
        ("a.torchscript", "--trust-pickle"),
        ("best.pth.tar", "is a checkpoint"),
        ("a.tflite", "Export it to ONNX"),
        ("a.xyz", "not a kind of file"),
        ("photos/a.png", "is a folder without"),
        ("damaged/model.json", "not a whole model folder"),
    ],
)
def test_what_cannot_be_opened_is_named_and_kept(tmp_path, monkeypatch, name, advice):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    for start in ("", "./"):
        with pytest.raises(sp.InputError, match=advice) as refusal:
            sp.load_model(start + name.partition("/")[0])
        assert not re.search("delet|remov", str(refusal.value), re.IGNORECASE)


def test_a_failed_download_names_the_model(monkeypatch):
    def offline(*_arguments, **_options):
        raise OSError("no connection")

    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(sp.InputError, match=r"Could not download.*resnet18.a1_in1k.*no connection"):
        sp.load_model("resnet18.a1_in1k")


def test_a_file_whose_name_begins_with_hog_is_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hog-net.py").write_text("import torch\nnet = torch.nn.Flatten()")
    assert isinstance(sp.load_model("hog-net.py:net"), torch.nn.Flatten)


def test_an_ensembles_spec_may_be_longer_than_a_files_name():
    names = ["vit_small_patch16_224.augreg_in21k_ft_in1k"] * 8
    assert split_members("+".join(names)) == names
