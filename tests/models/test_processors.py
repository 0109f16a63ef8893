"""A named model sees what its library's own processor gives it."""

import json

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from timm.models._hub import save_for_hf

import spillover as sp
from checkpoints import save_resnet
from driving import as_floats
from spillover.data.classes import Classes
from spillover.models.surrogate import Surrogate
from spillover.sources.catalogue import parse_source
from spillover.sources.inspection import Inspector
from spillover.study.training import train_model
from spillover.support.progress import Progress
from tiny import make_images

SQUARE, SHORT = {"height": 24, "width": 24}, {"shortest_edge": 28}
PROCESSORS = {
    "ViT": {"size": {"height": 20, "width": 28}, "do_rescale": False},
    "ConvNext": {"size": SHORT, "crop_pct": 0.75},
    "MobileViT": {"size": SHORT, "crop_size": SQUARE},
    "Perceiver": {"size": SQUARE, "crop_size": {"height": 32, "width": 32}},
    "PoolFormer": {"size": SHORT, "crop_size": SQUARE, "crop_pct": 0.8},
    "EfficientNet": {"size": SQUARE, "resample": 0, "include_top": True},
    "Bit": {"size": SHORT, "do_center_crop": False, "resample": 2},
    "CLIP": {"do_resize": False, "crop_size": SQUARE},
}


def processor_of(name):
    return getattr(transformers, f"{name}ImageProcessor")(**PROCESSORS[name])


def noise(*size):
    return np.random.default_rng(0).integers(50, 206, (*size, 3), np.uint8)


def assert_sees(model, pixels, expected):
    """To within the processor's own rounding to 8 bits."""
    seen = []
    with model.backbone.register_forward_pre_hook(lambda _module, given: seen.append(given[0])):
        model(as_floats(pixels[None]))
    assert seen[0][0].shape == expected.shape
    levels = 255 * ((seen[0][0] - expected) * model.std[0]).abs()
    assert levels.mean() < 0.6
    assert levels.max() < 3


def processed(processor, pixels):
    return processor([Image.fromarray(pixels)], return_tensors="pt")["pixel_values"][0]


@pytest.mark.parametrize("name", PROCESSORS)
def test_a_hugging_face_model_sees_its_processors_output(tmp_path, name):
    model = sp.load_model(save_resnet(tmp_path, processor_of(name))[0])
    for size in [(16, 16), (28, 28), (45, 101), (150, 61)]:
        assert_sees(model, noise(*size), processed(processor_of(name), noise(*size)))


@pytest.mark.parametrize("size", [(32, 32), (250, 333)])
def test_timm_and_torchvision_crop_when_asked(size):
    image = Image.fromarray(noise(*size))
    model = sp.load_model("test_resnet.r160_in1k:pretrained=false,crop=true")
    own = timm.data.create_transform(**timm.data.resolve_model_data_config(model.backbone))
    assert_sees(model, noise(*size), own(image))
    model = sp.load_model("torchvision:squeezenet1_1:pretrained=false,crop=true")
    own = torchvision.models.SqueezeNet1_1_Weights.DEFAULT.transforms()
    assert_sees(model, noise(*size), own(image))


def test_a_deployed_name_crops_unless_its_spec_says_otherwise():
    plain = "test_resnet.r160_in1k:pretrained=false"
    assert parse_source(plain).load().network().processor is None
    assert parse_source(plain).as_deployed().load().network().processor is not None
    assert parse_source(f"{plain},crop=false").as_deployed().load().network().processor is None


def test_at_another_size_it_sees_the_same_part_in_the_same_order(tmp_path):
    processor = transformers.MobileViTImageProcessor(size={"shortest_edge": 32}, crop_size=SQUARE)
    model = sp.load_model(save_resnet(tmp_path, processor)[0] + ":size=48")
    pixels = noise(64, 64)
    assert_sees(model, pixels, as_floats(pixels[None, 8:56, 8:56])[0].flip(0))


def test_the_fast_copy_has_gradients_only_where_the_model_looks(tmp_path):
    model = sp.load_model(save_resnet(tmp_path, processor_of("MobileViT"))[0])
    images = as_floats(noise(28, 28)[None]).contiguous()
    fast = Surrogate(model, images, "float32").fast()
    assert "channels last" in fast.rewrites
    (gradient,) = torch.autograd.grad(fast(images.requires_grad_()).sum(), images)
    inside = images[:, :, 2:26, 2:26].flip(1)
    (expected,) = torch.autograd.grad(model.backbone(inside).logits.sum(), images)
    assert expected.any()
    torch.testing.assert_close(gradient, expected)


def test_it_can_be_exported_and_is_sound_afterwards(tmp_path):
    model = sp.load_model(save_resnet(tmp_path, processor_of("ConvNext"))[0])
    images = as_floats(noise(37, 41)[None])
    torch.testing.assert_close(
        torch.export.export(model, (images,)).module()(images), model(images)
    )


def test_fine_tuning_and_its_folder_keep_the_processor(tmp_path):
    spec, _ = save_resnet(tmp_path / "hub", processor_of("MobileViT"))
    train_model(f"{spec}:epochs=1,size=24", make_images(8), tmp_path / "out", Progress(quiet=True))
    (tmp_path / "hub").rename(tmp_path / "gone")
    expected = processed(processor_of("MobileViT"), noise(40, 50))
    assert_sees(sp.load_model(tmp_path / "out"), noise(40, 50), expected)

    card = json.loads((file := tmp_path / "out" / "model.json").read_text())
    assert card["format_version"] == 2
    card["processor"]["name"] = "ResNetConfig"
    file.write_text(json.dumps(card))
    with pytest.raises(sp.InputError, match="not an image processor"):
        sp.load_model(tmp_path / "out")


def test_another_crop_makes_another_model(tmp_path):
    def identities(crop):
        processor = transformers.ConvNextImageProcessor(size=SHORT, crop_pct=crop)
        source = parse_source(save_resnet(tmp_path, processor)[0])
        inspector = Inspector(Classes(3), torch.rand(1, 3, 16, 16), can_train=True)
        return inspector.inspect("a", source).record.fingerprint, inspector.untrained("a", source)

    first, again, other = map(identities, (0.75, 0.75, 0.9))
    assert first == again
    assert first[0] != other[0]
    assert first[1] != other[1]


def test_a_processor_that_cannot_be_followed_is_refused(tmp_path, monkeypatch):
    def turned(self, images, **options):
        return plain(self, [image.rotate(90) for image in images], **options)

    plain = transformers.ViTImageProcessor.__call__
    monkeypatch.setattr(transformers.ViTImageProcessor, "__call__", turned)
    model = sp.load_model(save_resnet(tmp_path, transformers.ViTImageProcessor(size=19))[0])
    with pytest.raises(sp.InputError, match="cannot follow the image processor"):
        model(torch.rand(1, 3, 19, 19))


def test_a_timm_checkpoint_opens_through_transformers(tmp_path):
    original = timm.create_model("test_resnet.r160_in1k").eval()
    save_for_hf(original, tmp_path / "hub", safe_serialization=True)
    model = sp.load_model(f"hf:{tmp_path / 'hub'}")
    own = timm.data.create_transform(**timm.data.resolve_model_data_config(original))
    assert_sees(model, noise(90, 70), own(Image.fromarray(noise(90, 70))))
    assert model.classes.wordnet_ids[0] == "n01440764"
    assert all(map(torch.equal, model.parameters(), original.parameters()))

    spec = f"hf:{tmp_path / 'hub'}:epochs=1"
    train_model(spec, make_images(8), tmp_path / "out", Progress(quiet=True))
    assert sp.load_model(tmp_path / "out")(torch.rand(2, 3, 16, 16)).shape == (2, 3)
