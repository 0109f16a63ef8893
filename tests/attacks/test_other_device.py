"""Attacks on torch's `meta` device, which stands in for a GPU."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from attacks.test_catalogue import NAMES, short
from attacks.tiny import EPS, batch
from spillover.attacks.catalogue import parse_attack
from spillover.attacks.loop import GradientAttacker, Task
from spillover.attacks.state import Pool
from spillover.models.fast.accelerate import FastNetwork
from spillover.models.surrogate import Surrogate
from spillover.support.randomness import Draws
from spillover.threats.linf import Linf


class OneDevice(TorchDispatchMode):
    """Refuses what a GPU would, which `meta` often lets through."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten._local_scalar_dense.default:
            # A check of the input. Another test makes sure that no step reads a value.
            return True
        may_mix = func.overloadpacket.__name__ in ("copy_", "index", "index_put_", "index_put")
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        devices = {each.device for each in tensors if each.ndim or each.is_meta}
        assert may_mix or len(devices) < 2, f"{func} mixes devices"
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", NAMES)
def test_an_attack_keeps_to_its_images_device(name, monkeypatch):
    monkeypatch.setattr(
        "spillover.models.surrogate.accelerate",
        lambda network, *_, **__: FastNetwork(network, [], {}),
    )
    model, spec = short(name)
    surrogate = Surrogate(model, batch()[0][:1], "float32")
    images, labels = (each.to("meta") for each in batch())
    surrogate.original.to("meta")
    surrogate.device, surrogate._sample = images.device, images[:1]
    task = Task(parse_attack(spec), Linf(EPS), targeted=True, pool=Pool(images, labels))
    attacker = GradientAttacker(surrogate, task)
    draws = Draws.for_images(0, range(len(images)), images.device)
    with OneDevice():
        found = attacker._attack(task.start(images, labels, task.threat, draws))
    assert (found.shape, found.device) == (images.shape, images.device)
