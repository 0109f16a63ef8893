"""Tiny float64 models, the equations' shared notation, and parts that record what they see."""

from dataclasses import replace

import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

import spillover as sp
from spillover.attacks.catalogue import parse_attack
from spillover.attacks.parts import Rows, State, Update, View
from spillover.data.classes import Classes
from spillover.models.encoders.head import CosineHead, with_head
from spillover.models.network import Network
from spillover.support.randomness import Draws, private_global_state
from spillover.threats.linf import Linf

EPS = 16 / 255
CLASSES = 5


def seeded(build, seed=0):
    """A float64 model in eval mode, with batch norms that do something."""
    with private_global_state(seed):
        model = build().double().eval()
        for norm in model.modules():
            if isinstance(norm, nn.BatchNorm2d):
                norm.running_mean.normal_(0, 0.1)
                norm.running_var.uniform_(0.5, 1.5)
                nn.init.uniform_(norm.weight, 0.5, 1.5)
    return model


def cnn(seed=0, channels=3, classes=CLASSES):
    """Its last layer is the head, and the one before it gives the features."""
    model = seeded(
        lambda: nn.Sequential(
            nn.Conv2d(channels, 6, 3, padding=1),
            nn.BatchNorm2d(6),
            nn.Tanh(),
            nn.Conv2d(6, 8, 3, stride=2, padding=1),
            nn.Tanh(),
            nn.AdaptiveAvgPool2d(2),
            nn.Flatten(),
            nn.Linear(32, classes),
        ),
        seed,
    )
    with torch.no_grad():
        for layer in (0, 3, 7):
            model[layer].weight *= 4
    return model


def zero_shot(seed=2):
    """An encoder of 32 values, behind a head that holds a random prompt for each class."""
    prompts = torch.randn(CLASSES, 32, generator=torch.Generator().manual_seed(seed))
    head = CosineHead(prompts.double(), scale=10)
    return with_head(Network(cnn(seed)[:-1]), head, Classes(CLASSES))


def resnet(library="timm", bottleneck=False):
    """Two blocks in each of the first three stages."""
    module = timm.models.resnet if library == "timm" else torchvision.models.resnet
    block = module.Bottleneck if bottleneck else module.BasicBlock
    if library == "timm":
        options = {"channels": (4, 4, 8, 8), "zero_init_last": False}
        return seeded(lambda: module.ResNet(block, (2, 2, 2, 1), CLASSES, **options))

    class Narrow(module.ResNet):
        def _make_layer(self, block, planes, *others, **options):
            return super()._make_layer(block, planes // 32, *others, **options)

    def build():
        model = Narrow(block, (2, 2, 2, 1))
        model.fc = nn.Linear(16 * block.expansion, CLASSES)
        return model

    return seeded(build)


def vit(library="timm", **options):
    """For 12×12 images: nine patches, and three blocks of two heads."""
    if library == "timm":
        sizes = {"img_size": 12, "patch_size": 4, "embed_dim": 8, "depth": 3, "num_heads": 2}
        model = seeded(lambda: timm.models.VisionTransformer(num_classes=CLASSES, **sizes))
    else:
        transformers = pytest.importorskip("transformers")
        config = transformers.ViTConfig(
            image_size=12,
            patch_size=4,
            hidden_size=8,
            intermediate_size=16,
            num_hidden_layers=3,
            num_attention_heads=2,
            num_labels=CLASSES,
            **options,
        )
        model = seeded(lambda: transformers.ViTForImageClassification(config))
    with torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, nn.Linear):
                layer.weight *= 15
    return model


class Wrapped(nn.Module):
    """`function(model, images)` as a module."""

    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model, function

    def forward(self, images):
        return self.function(self.model, images)


def batch(count=3, size=(12, 12), seed=0):
    """Float64 images on the 8-bit grid, and labels."""
    generator = torch.Generator().manual_seed(seed)
    levels = torch.randint(256, (count, 3, *size), generator=generator)
    return levels.double() / 255, torch.arange(count) % CLASSES


def to_bytes(images):
    return (images * 255).round().to(torch.uint8)


def gradient(function, images, labels):
    """g: the input gradient of the cross-entropy."""
    return derivative(lambda x: F.cross_entropy(function(x), labels, reduction="sum"), images)


def derivative(function, point):
    point = point.detach().requires_grad_()
    return torch.autograd.grad(function(point).sum(), point)[0]


def normalised(values):
    """N(g)."""
    return values / values.abs().mean((1, 2, 3), keepdim=True)


def length(values):
    return values.flatten(1).norm(dim=1).view(-1, *[1] * (values.ndim - 1))


def project(images, clean, eps=EPS, norm="linf"):
    change = images - clean
    if norm == "linf":
        return (clean + change.clamp(-eps, eps)).clamp(0, 1)
    return (clean + change * (eps / length(change)).clamp(max=1)).clamp(0, 1)


def momentum_attack(estimate, clean, steps=10, step=None, mu=1.0, eps=EPS, norm="linf", start=None):
    """MI-FGSM on `estimate(x, m)`. With μ = 0 it is BIM."""
    x, m = clean if start is None else start, torch.zeros_like(clean)
    for _ in range(steps):
        m = mu * m + normalised(estimate(x, m))
        unit = m.sign() if norm == "linf" else m / length(m)
        x = project(x + (step or eps / steps) * unit, clean, eps, norm)
    return x


def assert_same(found, expected, tolerance=1e-9):
    """Equal relative to the size of `expected`, which must not be zero."""
    assert found.shape == expected.shape
    assert (found - expected).abs().max() < tolerance * expected.abs().max()


class Watch(View, Update):
    """Records the directions that the loop is given and, as the last view, what the model sees."""

    moves_pixels = False

    def __init__(self):
        self.views, self.directions, self.state = [], [], None

    def __call__(self, values, context):
        if isinstance(context, Rows):
            self.views.append(values.detach())
        else:
            self.directions.append(values)
            self.state = context
        return values


def watch(model, images, labels, attack, **options):
    """Run an attack where the images are, and return its `Watch` with the `result`."""
    options.setdefault("device", images.device)
    recipe, seen = parse_attack(attack, options.get("norm", "linf")), Watch()
    watched = replace(recipe, parts=(*recipe.parts, seen))
    seen.result = sp.craft(model, images, labels, watched, **options)
    return seen


def first_gradient(model, images, labels, attack, **options):
    return watch(model, images, labels, attack, **options).directions[0]


def rows_for(images, copy=0, seed=0, eps=EPS):
    """What a view needs to be called by itself."""
    numbers = torch.arange(len(images))
    draws = Draws.for_images(seed, numbers.tolist())
    state = State(images, numbers * 0, False, Linf(eps), 10, eps / 10, draws)
    copies = numbers * 0 + copy
    return Rows(state, numbers, copies, draws.fork(copy=copies), draws)
