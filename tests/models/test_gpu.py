import copy
import gc
import warnings

import pytest
import timm
import torch
from torch import nn
from torchvision.transforms import v2

import spillover as sp
import tiny
from attacks.test_catalogue import NAMES, short
from attacks.tiny import assert_same, batch, cnn, first_gradient, resnet, watch
from driving import predictions
from spillover.attacks.catalogue import parse_attack
from spillover.attacks.loop import QueryAttacker, Task
from spillover.models import network
from spillover.models.classifiers import NetworkClassifier
from spillover.models.fast import graphs
from spillover.models.network import Network
from spillover.models.runtime.devices import fast_at_bfloat16, own_modes
from spillover.models.surrogate import Surrogate
from spillover.support.randomness import Draws, private_global_state
from spillover.support.tensors import unit_mean
from spillover.threats.linf import Linf

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def on_gpu(model, images, labels):
    return copy.deepcopy(model).float().cuda(), images.float().cuda(), labels.cuda()


@pytest.fixture
def recordings(monkeypatch):
    """The shape of each pass that gets recorded as a graph."""
    shapes, record = [], graphs._Recording.__init__

    def noting(self, forward, like):
        record(self, forward, like)
        shapes.append(tuple(like.shape))

    monkeypatch.setattr(graphs._Recording, "__init__", noting)
    return shapes


@pytest.mark.parametrize("name", NAMES)
def test_a_gpu_finds_the_gradient_that_a_cpu_finds(name, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    model, spec = short(name)
    here, there = (watch(model, *batch(), spec, device=device) for device in ("cpu", "cuda"))
    assert there.result.is_cpu
    assert_same(there.directions[0].cpu(), here.directions[0], 1e-3)


@pytest.mark.parametrize("name", NAMES)
def test_steps_repeat_exactly_and_never_wait_for_the_gpu(name, recwarn, monkeypatch):
    # Recording a graph waits once.
    monkeypatch.setattr(graphs, "_PASSES_BEFORE_RECORDING", 1)
    model, spec = short(name)
    given = on_gpu(model, *batch(8, (12, 12) if name in ("pna", "tgr", "fpr") else (64, 64)))

    def attack(steps):
        recwarn.clear()
        torch.cuda.set_sync_debug_mode("warn")
        try:
            seen = watch(*given, spec.replace(":steps=2", f":steps={steps}"))
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return seen.directions[-1], sum("synchronizing" in str(w.message) for w in recwarn)

    warnings.simplefilter("always")
    (first, _), (_, few), (again, more) = attack(6), attack(2), attack(6)
    assert 0 < few == more
    assert torch.equal(first, again)


@pytest.mark.parametrize("precision", ["auto", "float32"])
@pytest.mark.parametrize(
    "name", ["resnet18", "mobilenetv3_small_050", "convnext_atto", "vit_tiny_patch16_224"]
)
def test_graphs_change_no_pixel(name, precision, recordings, monkeypatch):
    model, images, labels = on_gpu(timm.create_model(name), *batch(2, (224, 224)))
    replayed = sp.craft(model, images, labels, "ni-fgsm", precision=precision)
    assert recordings == [(2, 3, 224, 224)]
    monkeypatch.setattr(graphs, "_MOST_PIXELS", 0)
    assert torch.equal(replayed, sp.craft(model, images, labels, "ni-fgsm", precision=precision))


@pytest.mark.parametrize("name", ["resnet50", "mobilenetv3_small_050", "vit_tiny_patch16_224"])
def test_bfloat16_keeps_every_rewrite_and_the_gradient(name):
    torch.manual_seed(0)
    given = on_gpu(timm.create_model(name), *batch(4, (224, 224)))
    if not fast_at_bfloat16(given[1].device):
        pytest.skip("needs bfloat16")
    fast, exact = (first_gradient(*given, "fgsm", precision=p) for p in ("auto", "float32"))
    assert (
        torch.cosine_similarity(unit_mean(fast).flatten(1), unit_mean(exact).flatten(1)).min() > 0.9
    )
    rewrites = Surrogate(given[0], given[1][:1], "auto").fast().rewrites
    assert {"bfloat16", "packed weights", "fused activations", "sliding windows"} <= set(rewrites)


def test_passes_of_one_graph_may_overlap():
    model, images, _ = on_gpu(resnet(), *batch(4))
    replays, (first, second) = graphs.Replays(), (x.requires_grad_() for x in images.chunk(2))
    expected = torch.autograd.grad((model(first) * model(second)).sum(), (first, second))
    for _ in range(6):
        product = replays(model.requires_grad_(False), first) * replays(model, second)
        found = torch.autograd.grad(product.sum(), (first, second))
        assert_same(torch.cat(found), torch.cat(expected), 1e-5)


@pytest.mark.parametrize(
    "forward",
    [
        lambda x: x * x.max().item(),
        lambda x: x * torch.tensor([1.0, 2, 3], device="cuda").view(3, 1, 1),
        lambda x: x * torch.ones(3, 1, 1).cuda(),
        lambda x: x * x[x > 0.5].mean(),
    ],
)
def test_a_pass_that_needs_the_host_is_not_recorded(forward, recordings):
    replays, images = graphs.Replays(), torch.rand(2, 3, 4, 4, device="cuda", requires_grad=True)
    assert all(torch.equal(replays(forward, images), forward(images)) for _ in range(8))
    assert not recordings
    assert torch.rand(8, device="cuda").std() > 0


def test_a_graph_outlives_other_graphs_and_caches(recordings):
    def build():
        return nn.Sequential(Network(resnet(), input_size=(20, 20)))

    given = on_gpu(build(), *batch())
    before = sp.craft(*given)
    for _ in range(34):
        sp.craft(*on_gpu(cnn(), *batch()), "bim:steps=5")
    network._resampling.cache_clear()
    gc.collect()
    torch.cuda.empty_cache()
    litter = [torch.full((20, 12), torch.nan, device="cuda") for _ in range(5000)]
    assert torch.equal(before, sp.craft(*given))
    assert len(recordings) > 30
    del litter


@pytest.mark.parametrize("noise", [v2.RandomHorizontalFlip(), v2.GaussianNoise()])
def test_recording_takes_no_random_draws(noise):
    given = on_gpu(nn.Sequential(noise, resnet()), *batch())
    assert torch.equal(sp.craft(*given), sp.craft(*given))


def test_a_change_to_weights_on_the_gpu_is_noticed():
    model, images, labels = on_gpu(resnet(), *batch())
    before = sp.craft(model, images, labels)
    model.fc.weight.data.neg_()
    after = sp.craft(model, images, labels)
    assert not torch.equal(before, after)
    assert torch.equal(after, sp.craft(copy.deepcopy(model), images, labels))


def test_a_gpu_crafts_what_a_cpu_crafts():
    torch.manual_seed(0)
    model = timm.create_model("resnet18", num_classes=3)
    images, labels = torch.rand(4, 3, 64, 64), torch.arange(4) % 3
    on_cpu, on_gpu = (
        sp.craft(model, images, labels, "ft-dim:steps=2", precision="float32", device=device)
        for device in ("cpu", "cuda")
    )
    assert on_gpu.is_cpu
    assert torch.isclose(on_cpu, on_gpu, atol=1e-5).float().mean() > 0.95


def test_a_study_on_a_gpu_agrees_with_a_cpu(run):
    settings = {"targets": {"second": tiny.second}, "precision": "float32", "defences": ["randp"]}
    settings["attacks"] = ["pgd:steps=4", "square:queries=20"]
    here, there = (run(device, device=device, **settings) for device in ("cpu", "cuda"))
    assert predictions(here.folder.path).equals(predictions(there.folder.path))


class NeedsFloat32(nn.Module):
    def forward(self, features):
        assert features.dtype == torch.float32
        return features


def test_a_network_that_fails_in_bfloat16_crafts_in_tf32():
    layers = nn.Conv2d(3, 32, 3), NeedsFloat32(), nn.Conv2d(32, 32, 3), nn.AdaptiveAvgPool2d(1)
    given = on_gpu(nn.Sequential(*layers, nn.Flatten()), *batch(4, (32, 32)))
    if not fast_at_bfloat16(given[1].device):
        pytest.skip("needs TF32")
    assert "TF32" in Surrogate(given[0], given[1][:1], "auto").fast().rewrites
    fast, exact = (first_gradient(*given, "fgsm", precision=p) for p in ("auto", "float32"))
    assert_same(fast, exact, 1e-2)


def test_square_stops_only_where_float32_is_fooled():
    torch.manual_seed(0)
    model, images, _ = on_gpu(timm.create_model("resnet18").eval(), *batch(32, (64, 64)))
    with own_modes(images.device), private_global_state():
        labels, scorer = model(images).argmax(1), NetworkClassifier(model, images[:1])
        attacker = QueryAttacker(scorer, Task(parse_attack("square:queries=50"), Linf(0.05)))
        (found,) = attacker.craft(images, labels, Draws.for_images(0, range(32), images.device))
        stopped, fooled = found.queries < 50, (model(found.images).argmax(1) != labels).cpu()
    assert stopped.any()
    assert fooled[stopped].all()
