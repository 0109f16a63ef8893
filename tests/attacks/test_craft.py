"""The guarantees of `craft`."""

import copy
import gc
import random
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import spillover as sp
from attacks.tiny import Wrapped, assert_same, batch, cnn, gradient, project, to_bytes
from spillover.models.fast import accelerate
from spillover.support.user_code.fingerprint import fingerprint

MODEL = cnn()
IMAGES, LABELS = batch(5)
IDS = ["a", "b", "c", "d", "e"]
POOL = batch(6, seed=1)
RANDOM = [
    "pgd:steps=2",
    "dim+tim+ft:steps=2,m=2,p=1",
    "ft-admix:steps=2,scales=2,strategy=I,r=auto",
    "apgd+through:steps=3,defence=randp",
    "square:queries=8",
]


@pytest.mark.parametrize("attack", RANDOM)
def test_an_image_does_not_depend_on_its_batch(attack):
    def craft(rows, **options):
        ids = [IDS[row] for row in rows]
        return sp.craft(MODEL, IMAGES[rows], LABELS[rows], attack, ids=ids, pool=POOL, **options)

    whole = craft(everything := [0, 1, 2, 3, 4])
    assert torch.equal(craft(everything), whole)
    assert not torch.equal(craft(everything, seed=1), whole)
    for rows in ([3], [4, 2, 0, 1, 3]):
        assert_same(craft(rows), whole[rows])
    for threads, chunk in [(1, 1), (1, 3), (2, 2), (2, None)]:
        torch.set_num_threads(threads)
        assert_same(craft(everything, chunk=chunk), whole)
        assert_same(craft([1], chunk=chunk), whole[[1]])
        assert torch.get_num_threads() == threads


def test_ids_default_to_positions_and_decide_the_draws():
    twins, labels = IMAGES[[0, 0]], LABELS[[0, 0]]
    default = sp.craft(MODEL, twins, labels, "pgd:steps=1")
    assert not torch.equal(*default)
    for ids in ([1, 0], np.array([1, 0]), torch.tensor([1, 0])):
        assert torch.equal(sp.craft(MODEL, twins, labels, "pgd:steps=1", ids=ids), default.flip(0))


def test_a_random_model_is_repeatable_from_the_first_call():
    model = Wrapped(cnn(), lambda model, x: model(F.dropout(x, 0.3, training=True)))
    first, second, other = (sp.craft(model, IMAGES, LABELS, "fgsm", seed=s) for s in (0, 0, 1))
    assert torch.equal(first, second)
    assert not torch.equal(first, other)


def test_running_out_of_memory_changes_nothing():
    def limited(model, x):
        if len(x) > 2:
            raise torch.OutOfMemoryError
        return model(x)

    found = sp.craft(Wrapped(cnn(), limited), IMAGES, LABELS, "sim+dim:steps=2")
    assert_same(found, sp.craft(MODEL, IMAGES, LABELS, "sim+dim:steps=2"))


def hooks_of(model):
    tables = [vars(module).items() for module in model.modules()]
    return [[(key, list(value)) for key, value in table if "hooks" in key] for table in tables]


@pytest.mark.parametrize("attack", RANDOM)
def test_the_callers_objects_are_untouched(attack):
    model = cnn().float().train()
    model[3].eval().requires_grad_(False)
    model[2].register_forward_hook(lambda *_: None)
    model(IMAGES.float()).sum().backward()
    images, labels = IMAGES.float().requires_grad_(), LABELS.clone()

    def everything():
        weights = [(w.requires_grad, w.grad, w.stride()) for w in model.parameters()]
        modules = [(type(m), m.training, sorted(vars(m))) for m in model.modules()]
        generators = torch.get_rng_state(), np.random.get_state(), random.getstate()
        held = model.state_dict(), weights, modules, hooks_of(model), images.detach(), labels
        return fingerprint(copy.deepcopy((held, generators)))

    before = everything()
    result = sp.craft(model, images, labels, attack)
    assert everything() == before
    assert images.grad is None
    assert not result.requires_grad


def test_a_model_in_training_mode_is_attacked_in_eval_mode():
    found = sp.craft(cnn().train(), IMAGES, LABELS)
    assert torch.equal(found, sp.craft(MODEL, IMAGES, LABELS))


def test_a_changed_model_is_prepared_again_and_a_dropped_one_is_freed():
    model = cnn()
    sp.craft(model, IMAGES, LABELS, "fgsm")
    model.load_state_dict(cnn(seed=1).state_dict())
    expected = sp.craft(cnn(seed=1), IMAGES, LABELS, "fgsm")
    assert torch.equal(sp.craft(model, IMAGES, LABELS, "fgsm"), expected)
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu", torch.bfloat16)]
)
def test_the_callers_mode_does_not_matter(mode):
    attack = "ft-admix+tim:steps=2,kernel=9"
    with mode():
        found = sp.craft(cnn().float(), IMAGES.float(), LABELS.clone(), attack)
    assert torch.equal(found, sp.craft(cnn().float(), IMAGES.float(), LABELS, attack))


@pytest.mark.parametrize("precision", ["float32", "auto"])
def test_the_fast_path_agrees_with_float64(monkeypatch, precision):
    monkeypatch.setattr(accelerate, "fast_at_bfloat16", lambda device: True)
    found = sp.craft(cnn().float(), IMAGES, LABELS, "ft-fgsm:m=2", precision=precision)
    differing = (found - sp.craft(MODEL, IMAGES, LABELS, "ft-fgsm:m=2")).abs() > 1e-6
    assert differing.double().mean() < (0.001 if precision == "float32" else 0.03)


def in_place(model, x):
    return model(x.mul_(2).div_(2)).add_(1)


@pytest.mark.parametrize(
    "output",
    [
        lambda model, x: (model(x), x),
        lambda model, x: {"features": x, "logits": model(x)},
        lambda model, x: {"out": model(x)},
        lambda model, x: SimpleNamespace(logits=model(x)),
        lambda model, x: model(x).softmax(1),
        lambda model, x: model(x).log_softmax(1),
        lambda model, x: model(x)[:, :, None, None],
        in_place,
    ],
)
@pytest.mark.parametrize("attack", ["mi-fgsm", "ft:m=2,site=head", "square:queries=5"])
def test_every_kind_of_output_gives_the_same_attack(output, attack):
    plain = Wrapped(cnn(), lambda model, x: model(x))
    found = sp.craft(Wrapped(cnn(), output), IMAGES, LABELS, attack)
    assert_same(found, sp.craft(plain, IMAGES, LABELS, attack))


def assert_is_fgsm(model, images, labels, plainly):
    expected = project(images + gradient(plainly, images, labels).sign(), images)
    assert_same(sp.craft(model, images, labels, "fgsm"), expected)


def test_one_channel_networks():
    model, luma = cnn(channels=1), torch.tensor([0.299, 0.587, 0.114]).double().view(3, 1, 1)
    assert_is_fgsm(model, IMAGES[:, :1], LABELS, model)
    assert_is_fgsm(model, IMAGES, LABELS, lambda x: model((x * luma).sum(1, keepdim=True)))


def test_1001_outputs_and_one_output():
    model, binary = cnn(classes=1001), cnn(classes=1)
    assert_is_fgsm(model, IMAGES, LABELS + 996, model)
    assert_is_fgsm(binary, IMAGES, LABELS % 2, lambda x: F.pad(binary(x), (1, 0)))
    for each in (model, binary):
        assert (sp.craft(each, IMAGES, LABELS % 2, "ft:m=2") != IMAGES).any()


@pytest.mark.parametrize(
    "convert",
    [
        to_bytes,
        torch.Tensor.float,
        torch.Tensor.numpy,
        lambda x: to_bytes(x).numpy(),
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: np.ascontiguousarray(x.numpy()[..., ::-1])[..., ::-1],
    ],
)
def test_images_come_back_as_they_came(convert):
    images = convert(IMAGES)
    found = sp.craft(MODEL, images, LABELS.tolist(), "fgsm")
    assert (type(found), found.dtype) == (type(images), images.dtype)
    expected = convert(sp.craft(MODEL, IMAGES, LABELS, "fgsm"))
    assert np.allclose(np.asarray(found), np.asarray(expected), atol=1e-6)
    assert sp.craft(MODEL, images[:0], []).shape == (0, 3, 12, 12)


@pytest.mark.parametrize("fault", [0.0, torch.nan, torch.inf])
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_dead_gradients_are_reported_and_spare_the_other_images(fault, norm):
    def faulty(model, x):
        white = (x.flatten(1) > 0.9).all(1).view(-1, 1, 1, 1)
        if x.requires_grad:
            x.register_hook(lambda g: g.where(~white, fault))
        return model(x)

    images = IMAGES.clone()
    images[[0, 3]] = 1
    with pytest.warns(RuntimeWarning, match="2 of 5 images had a zero or non-finite gradient"):
        found = sp.craft(Wrapped(cnn(), faulty), images, LABELS, "ni-fgsm+tim", norm=norm)
    assert (found[[0, 3]] == 1).all()
    expected = sp.craft(MODEL, IMAGES, LABELS, "ni-fgsm+tim", norm=norm)
    assert_same(found[[1, 2, 4]], expected[[1, 2, 4]])


@pytest.mark.filterwarnings("error")
def test_wrong_labels_stop_nothing():
    assert (sp.craft(MODEL, IMAGES, MODEL(IMAGES).argmin(1)) != IMAGES).any()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"model": "resnet18"}, "must be a torch module.*load_model"),
        ({"model": []}, "one or more torch modules"),
        ({"model": nn.Linear(7, 5)}, r"cannot be copied and run on images of shape \(3, 12, 12\)"),
        ({"model": nn.Conv2d(3, 5, 1)}, "should return N×K class scores"),
        ({"model": Wrapped(MODEL, lambda m, x: m(x).detach())}, "gives no gradient"),
        ({"images": IMAGES[0]}, "Give a batch"),
        ({"images": IMAGES.permute(0, 2, 3, 1)}, r"images\.permute\(0, 3, 1, 2\)"),
        ({"images": IMAGES.permute(0, 2, 3, 1).numpy()}, r"images\.transpose\(0, 3, 1, 2\)"),
        ({"images": [IMAGES[0].numpy(), IMAGES[1, :, 1:].numpy()]}, "Stack them"),
        ({"images": "photos"}, "one N×3×H×W tensor or array"),
        ({"images": IMAGES.long()}, "uint8, float32 or float64"),
        ({"images": IMAGES * 2 - 1}, "look normalised"),
        ({"images": IMAGES * 255}, "Divide them by 255"),
        ({"images": IMAGES * torch.nan}, "not numbers"),
        ({"labels": LABELS[:2]}, "5 whole numbers"),
        ({"labels": LABELS.bfloat16()}, "5 whole numbers"),
        ({"labels": F.one_hot(LABELS)}, r"shape \(5, 5\)"),
        ({"labels": LABELS + 1}, "from 1 to 5.*0 to 4.*subtract 1"),
        ({"labels": LABELS - 1}, "outside the model's classes"),
        ({"eps": 16}, "Write 16/255"),
        ({"eps": 0}, "positive number"),
        ({"eps": "much"}, "positive number"),
        ({"eps": 0.001, "images": to_bytes(IMAGES)}, "less than one 8-bit level"),
        ({"norm": "l1"}, "Unknown norm.*linf, l2"),
        ({"precision": "half"}, "Unknown precision"),
        ({"device": "abacus"}, "cannot be used here"),
        ({"chunk": 0}, "chunk must be"),
        ({"chunk": 1.5}, "chunk must be"),
        ({"seed": None}, "seed must be"),
        ({"seed": -1}, "seed must be"),
        ({"ids": "ab"}, "5 images and 2 ids"),
        ({"passes": 0}, "passes must be"),
        ({"attack": "admix", "pool": IMAGES[:, :, 1:]}, "pool must hold images of shape"),
        ({"attack": "admix", "pool": (IMAGES, [0])}, "5 whole numbers"),
        ({"attack": "through"}, "Name the defence"),
        ({"attack": "pi", "norm": "l2"}, "L∞ budget only"),
    ],
)
def test_bad_input_names_the_cause(given, message):
    with pytest.raises(sp.InputError, match=message):
        sp.craft(**{"model": MODEL, "images": IMAGES, "labels": LABELS} | given)


@pytest.mark.parametrize("attack", ["pgd:steps=2", "admix:steps=2", "square:queries=4"])
def test_a_grey_image_stays_grey_whatever_is_beside_it(attack):
    mixed, grey = IMAGES.clone(), [1, 3]
    mixed[grey] = IMAGES[grey, :1]
    together = sp.craft(MODEL, mixed, LABELS, attack, pool=POOL)
    assert [row for row, image in enumerate(together) if (image == image[0]).all()] == grey
    for row in range(5):
        image = mixed[[row], : 1 if row in grey else 3]
        alone = sp.craft(MODEL, image, LABELS[[row]], attack, ids=[row], pool=POOL)
        assert alone.shape == image.shape
        assert_same(alone.expand(-1, 3, -1, -1), together[[row]])


def test_one_channel_follows_its_own_gradient_in_a_colour_model():
    assert_is_fgsm(MODEL, IMAGES[:, :1], LABELS, lambda grey: MODEL(grey.expand(-1, 3, -1, -1)))


@pytest.mark.parametrize("channels", [1, 3])
def test_an_l2_budget_bounds_the_grey_tensor_that_comes_back(channels):
    grey = (0.25 + IMAGES[:, :1] / 2).repeat(1, channels, 1, 1)
    change = sp.craft(MODEL, grey, LABELS, "fgsm", eps=0.5, norm="l2") - grey
    assert change.flatten(1).norm(dim=1).tolist() == pytest.approx([0.5] * 5)
