"""The objectives on embeddings, and M-Attack, against their equations."""

import pytest
import torch
import torch.nn.functional as F
from torchvision.transforms import RandomResizedCrop

import spillover as sp
from attacks.tiny import (
    assert_same,
    batch,
    cnn,
    derivative,
    first_gradient,
    gradient,
    project,
    resnet,
    rows_for,
    vit,
    watch,
    zero_shot,
)
from spillover.attacks.catalogue import parse_attack
from spillover.attacks.taps.embeddings import Embedding
from spillover.attacks.views import windows
from spillover.data.classes import Classes
from spillover.models.network import Network
from spillover.support.randomness import private_global_state

IMAGES, LABELS = batch()
CNN, VIT, ENCODER = cnn(), vit(), zero_shot()
MEMBERS = [CNN, VIT, ENCODER]
EMBEDDINGS = [
    CNN[:-1],
    lambda x: VIT.forward_head(VIT.forward_features(x), pre_logits=True),
    ENCODER.backbone.embedding,
]


def cosine(images, others):
    return sum(F.cosine_similarity(embed(images), embed(others)) for embed in EMBEDDINGS) / 3


@pytest.fixture
def crops(monkeypatch):
    """For each call of a crop, its rows and then its columns, as each image's start and length."""
    spans, resizing = [], windows._resizing

    def noted(source, *others):
        spans.append(torch.cat(source, 1).tolist())
        return resizing(source, *others)

    monkeypatch.setattr(windows, "_resizing", noted)
    return spans


def cropped(images, downs, acrosses):
    cuts = zip(images, downs, acrosses, strict=True)
    parts = (image[None, :, y : y + h, x : x + w] for image, (y, h), (x, w) in cuts)
    return torch.cat([F.interpolate(x, images.shape[2:], mode="bilinear") for x in parts])


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_away_from_the_clean_embedding_with_no_labels():
    seen = watch(MEMBERS, IMAGES, None, "embedding")
    assert_same(seen.directions[1], derivative(lambda x: -cosine(x, IMAGES), seen.views[1]))
    assert seen.state.passes == 30
    assert torch.equal(seen.result, sp.craft(MEMBERS, IMAGES, LABELS, "embedding"))
    noisy = project(IMAGES + rows_for(IMAGES).draws.signs(3, 12, 12), IMAGES)
    assert (1 - cosine(seen.result, IMAGES) > 3 * (1 - cosine(noisy, IMAGES))).all()


def test_toward_the_prompt_or_the_weights_of_a_class():
    weights = CNN[-1].weight.detach()

    def loss(x):
        first = F.cosine_similarity(CNN[:-1](x), (weights - weights.mean(0))[LABELS])
        return (first + ENCODER(x)[range(3), LABELS] / 10) / 2

    found = first_gradient([CNN, ENCODER], IMAGES, LABELS, "fgsm+embedding", targeted=True)
    assert_same(found, derivative(loss, IMAGES))


@pytest.mark.parametrize("targeted", [True, False])
def test_m_attack(crops, targeted):
    others = batch(2, seed=1)[0]
    images, labels = IMAGES[:2], torch.tensor([1, 0])
    options = {"pool": (others, [0, 1]), "targeted": targeted}
    seen = watch(MEMBERS, images, labels, "m-attack:steps=3", **options)
    x, goals = images, others.flip(0) if targeted else others
    for step in range(3):
        spans = crops[4 * step : 4 * step + 4]
        goal = cropped(goals, *spans[:2])
        slope = derivative(lambda x, s=spans, g=goal: cosine(cropped(x, *s[2:]), g), x)
        assert_same(seen.directions[step], slope)
        x = project(x + slope.sign() / 255, images)
    assert crops[0:2] != crops[4:6] != crops[6:8]
    assert_same(seen.result, x)
    assert seen.state.passes == 9


@pytest.mark.parametrize("count", [1, 4])
def test_an_encoder_with_no_classes(count):
    embed, images, others = EMBEDDINGS[2], batch(count)[0], batch(count, seed=1)[0]
    encoder, numbers = Network(embed, classes=Classes(0)), torch.arange(count)
    options = {"targeted": True, "pool": (others, numbers)}
    expected = derivative(lambda x: F.cosine_similarity(embed(x), embed(others)), images)
    assert_same(first_gradient(encoder, images, numbers, "fgsm+imitate", **options), expected)

    def own_loss(x):
        gallery = F.pad(F.normalize(embed(images)), (0, 0, 0, 1))
        return gradient(lambda x: 5 * F.normalize(embed(x)) @ gallery.T, x, numbers)

    # Four images make as many classes as the classifier has, yet they are not its classes.
    labels = numbers * 0 + 3
    seen = watch([CNN, encoder], images, labels, "bim:steps=2")
    moved = seen.views[1]
    assert_same(seen.directions[1], (gradient(CNN, moved, labels) + own_loss(moved)) / 2)


def test_crops_are_drawn_as_torchvision_draws_them(crops):
    images = torch.zeros(1).expand(2000, 1, 40, 40)
    windows.Crop()(images, rows_for(images))
    ours = torch.tensor(crops).permute(1, 2, 0).flatten(1).float()
    with private_global_state():
        drawn = [RandomResizedCrop.get_params(x, (0.5, 0.9), (3 / 4, 4 / 3)) for x in images]
    theirs = torch.tensor(drawn).float()
    assert (ours.mean(0) - theirs.mean(0)).abs().max() < 0.4
    assert (ours.T.cov() - theirs.T.cov()).abs().max() < 2


def test_a_named_objective_replaces_a_recipes():
    strong, joined = parse_attack("strong-50"), parse_attack("strong-50+embedding")
    assert set(joined.parts) == set(strong.parts) - {strong.objective} | {Embedding()}
    found = sp.craft([resnet(), VIT], IMAGES, None, "strong-50+embedding:steps=2")
    assert not torch.equal(found, IMAGES)
    with pytest.raises(sp.InputError, match="one objective"):
        parse_attack("strong-50+embedding+imitate")


@pytest.mark.parametrize(
    ("attack", "labels", "targeted", "message"),
    [
        ("imitate", [4, 4, 4], True, "an image of the class to reach, 4"),
        ("imitate", [0, 0, 0], False, "another class than 0"),
        ("embedding:site=2", [0, 0, 0], True, "no vector for the class to reach"),
        ("embedding", None, True, "needs labels"),
        ("crop:smallest=0.95", None, False, "above its largest"),
    ],
)
def test_what_cannot_work_is_refused(attack, labels, targeted, message):
    with pytest.raises(sp.InputError, match=message):
        sp.craft(CNN, IMAGES, labels, attack, targeted=targeted, pool=(IMAGES, [0, 0, 0]))


def test_a_bare_encoder_keeps_a_say_beside_a_classifier():
    """Among unlike images it is sure of each original, which must not silence its gradient."""
    torch.manual_seed(0)
    layers = torch.nn.Flatten(), torch.nn.Linear(IMAGES[0].numel(), 64, bias=False)
    plain = Network(torch.nn.Sequential(*layers), mean=(0.5,), std=(1.0,), classes=Classes(0))
    images = torch.rand_like(IMAGES)
    found = sp.craft([CNN, plain.to(images.dtype)], images, LABELS, "fgsm")
    alone = sp.craft(CNN, images, LABELS, "fgsm")
    assert (found != alone).float().mean() > 0.01
