"""A copy has the gradient of the plain network, however that is wrapped."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from spillover.models.copies.checked import differentiable_copy
from spillover.models.copies.modules import unwrapped
from spillover.models.copies.recording import NoCopy
from spillover.models.network import frozen_copy
from spillover.models.surrogate import Surrogate

pytestmark = pytest.mark.filterwarnings("ignore")
IMAGES = torch.randint(256, (5, 3, 16, 16), generator=torch.Generator().manual_seed(0)) / 255


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)

    def forward(self, features):
        out = self.norm(self.conv(features))
        out += features
        return out.relu_()


def plain():
    torch.manual_seed(0)
    stem = nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*stem, Block(), nn.Flatten(), nn.Linear(128, 5)).eval()


class Served(nn.Module):
    def __init__(self, serve):
        super().__init__()
        self.inner, self.serve = plain(), serve

    def forward(self, images):
        return self.serve(self.inner, images)


def slopes(network):
    images = IMAGES.clone().requires_grad_()
    logits = frozen_copy(network, IMAGES[:1])(images)
    return torch.autograd.grad((logits[:, 0] - logits[:, 1]).sum(), images)[0].flatten()


def likeness(copy, truth=None):
    return float(F.cosine_similarity(slopes(copy), slopes(truth or plain()), 0))


def by_hand(logits):
    powers = (logits - logits.amax(1, keepdim=True)).exp()
    return powers / powers.sum(1, keepdim=True)


def filled_in(net, images):
    inputs = torch.zeros_like(images)
    for channel in range(3):
        inputs[:, channel] = images[:, channel].detach()
    return net(inputs)


WRAPPERS = {
    "round": lambda net, x: net((x * 255).round() / 255),
    "in place": lambda net, x: net(x.clone().mul_(255).round_().div_(255)),
    "bytes": lambda net, x: net((x * 255 + 0.5).to(torch.uint8).float() / 255),
    "floor division": lambda net, x: net((x * 510 + 1).long() // 2 / 255),
    "shifts": lambda net, x: net((((x * 255 + 0.5).int() << 2) >> 2) / 255),
    "checked": lambda net, x: net(x.detach() / (255 if x.max() > 1 else 1)),
    "no_grad": torch.no_grad()(lambda net, x: net(x)),
    "inference_mode": torch.inference_mode()(lambda net, x: net(x)),
    "data": lambda net, x: net(x.data),
    "views": filled_in,
    "one by one": lambda net, x: torch.cat([net(one[None].detach()) for one in x]),
    "half detached": lambda net, x: net(x) + 2 * net(x).detach() - 2 * net(x),
    "saturated": lambda net, x: (1e4 * net(x)).softmax(1),
    "rounded softmax": lambda net, x: (100 * net(x).softmax(1)).round() / 100,
    "softmax by hand": lambda net, x: by_hand(1e4 * net(x)),
    "asserting": torch.no_grad()(lambda net, x: (z := net(x), bool(z.isfinite().all()))[0]),
    "log with a floor": lambda net, x: ((1e4 * net(x)).softmax(1) + 1e-8).log(),
    "in chunks": lambda net, x: torch.cat([(1e4 * net(some)).softmax(1) for some in x.split(4)]),
    "stacked": lambda net, x: torch.stack([(1e4 * net(one[None])).softmax(1)[0] for one in x]),
    "chosen": lambda net, x: (1e4 * net(x)).softmax(1)[:, [0, 1, 2, 4, 3]].nan_to_num(),
    "two views": lambda net, x: ((1e4 * net(x)).softmax(1) + (9e3 * net(x)).softmax(1)) / 2,
    "sigmoid": lambda net, x: {"logits": torch.sigmoid(net(x) * 1e3).half().float()},
}


@pytest.mark.parametrize("serve", WRAPPERS.values(), ids=WRAPPERS)
def test_the_gradient_is_the_plain_networks(serve):
    assert likeness(unwrapped(Served(serve), IMAGES[:1])) > 0.999


def test_a_sound_module_is_attacked_as_it_is():
    network = plain()
    assert unwrapped(network, IMAGES[:1]) is network


def test_the_copy_is_fast_and_takes_any_number_of_images():
    copy = unwrapped(Served(WRAPPERS["inference_mode"]), IMAGES[:1])
    fast = Surrogate(copy, IMAGES[:1], "float32").fast()
    assert not fast.skipped
    assert "folded batch norm" in fast.rewrites
    for count in (1, 5):
        torch.testing.assert_close(fast(IMAGES[:count]), plain()(IMAGES[:count]))


@pytest.mark.parametrize("kind", ["dynamic", "static", "scripted"])
def test_quantised_layers_give_the_float_networks_gradient(kind):
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_dynamic, quantize_fx

    if kind == "dynamic":
        model = quantize_dynamic(plain())
    else:
        observed = quantize_fx.prepare_fx(plain(), get_default_qconfig_mapping(), (IMAGES,))
        observed(IMAGES)
        model = quantize_fx.convert_fx(observed)
    with warnings.catch_warnings(action="ignore"):
        model = torch.jit.trace(model, IMAGES) if kind == "scripted" else model
    assert likeness(unwrapped(model, IMAGES[:1])) > 0.95


def test_a_random_model_stays_random():
    noisy = Served(torch.no_grad()(lambda net, x: net(x + torch.randn_like(x) / 1000)))
    copy = unwrapped(noisy, IMAGES[:1])
    assert not torch.equal(copy(IMAGES), copy(IMAGES))
    assert likeness(copy) > 0.95


def test_what_leaves_torch_is_not_taken_for_a_constant():
    def moody(images):
        return plain()(images) * (1 + float(images[-1].sum()) * 1e3 % 7)

    def through_numpy(images):
        return plain()(torch.tensor(images.numpy() ** 2))

    def half_through_numpy(images):
        return (1e4 * (plain()(images) + through_numpy(images))).softmax(1)

    def with_a_second_opinion(images):
        logits = plain()(images)
        return logits if logits.amax() > -9 else plain()(images.flip(3))

    for model in (moody, through_numpy, half_through_numpy, with_a_second_opinion):
        with pytest.raises(NoCopy):
            differentiable_copy(model, IMAGES[:1])


def test_two_probabilities_of_one_sharp_sigmoid_give_its_logit():
    def serve(net, images):
        chance = torch.sigmoid(-1e4 * net(images)[:, :2].diff(dim=1)[:, 0])
        return torch.stack([1 - chance, chance], 1)

    assert likeness(unwrapped(Served(serve), IMAGES[:1])) < -0.999
