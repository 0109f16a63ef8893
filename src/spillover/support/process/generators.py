"""Torch generators of one thread's own, which take the place of the global ones for that thread.

They give the numbers that the global ones would give after the same seed. Every operation then
passes through Python, so work that is known to draw nothing steps outside.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from torch.utils import _python_dispatch as dispatch
from torch.utils._pytree import tree_leaves

from spillover.support.process.sharing import SharedChange, set_until

_aten = torch.ops.aten
# These take no generator, but are built from operations that do.
_COMPOSED = {
    *(_aten.rand, _aten.randn, _aten.randint, _aten.randperm),
    *(_aten.rand_like, _aten.randn_like, _aten.randint_like),
}
_seeding = SharedChange()


class ThreadGenerators(dispatch.TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, seed: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.cpu = torch.Generator().manual_seed(seed)
        self._by_device = {self.cpu.device: self.cpu}

    def states(self) -> list[torch.Tensor]:
        return [generator.get_state() for generator in self._by_device.values()]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in getattr(func, "tags", ()):
            return func(*args, **kwargs)
        if (place := _place_of_generator(func)) is not None:
            if len(args) <= place and kwargs.get("generator") is None:
                kwargs["generator"] = self._generator_on(_device_of(args, kwargs))
        elif func.overloadpacket in _COMPOSED:
            with _pushed(self):
                return func._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
        elif func is _aten.native_dropout.default and args[2] is not False:
            with _pushed(self):
                return _dropout(*args[:2])
        return func(*args, **kwargs)

    def _generator_on(self, device: torch.device) -> torch.Generator | None:
        if device.type != "meta" and device not in self._by_device:
            self._by_device[device] = torch.Generator(device).manual_seed(self.cpu.initial_seed())
        return self._by_device.get(device)


@cache
def _place_of_generator(operator: Any) -> int | None:
    names = [argument.name for argument in operator._schema.arguments]
    return names.index("generator") if "generator" in names else None


def _device_of(args: Any, kwargs: Any) -> torch.device:
    tensors = (each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor))
    device = kwargs.get("device") or next((tensor.device for tensor in tensors), "cpu")
    # With its index, so that each device has one name.
    return torch.empty(0, device=device).device


def _dropout(values: torch.Tensor, share: float) -> tuple[torch.Tensor, torch.Tensor]:
    """A GPU's fused kernel takes no generator."""
    kept = torch.empty_like(values, dtype=torch.bool).bernoulli_(1 - share)
    return values * kept * (1 / (1 - share) if share < 1 else 0), kept


@contextmanager
def _pushed(generators: ThreadGenerators) -> Iterator[None]:
    """`with generators` would also set flags of the whole process, which threads would mix up."""
    dispatch._push_mode(generators)
    try:
        yield
    finally:
        dispatch._pop_mode()


def current() -> ThreadGenerators | None:
    modes = reversed(dispatch._get_current_dispatch_mode_stack())
    return next((mode for mode in modes if isinstance(mode, ThreadGenerators)), None)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with _seeding.made(_route_seeding), paused(), _pushed(ThreadGenerators(seed)):
        yield


@contextmanager
def paused() -> Iterator[None]:
    with ExitStack() as stack:
        if isinstance(dispatch._get_current_dispatch_mode(), ThreadGenerators):
            stack.enter_context(dispatch._pop_mode_temporarily())
        yield


class _CallersGenerator:
    """The CPU's generator for whichever thread asks."""

    def __getattr__(self, name: str) -> Any:
        own = current()
        return getattr(own.cpu if own else torch.default_generator, name)


_CALLERS_GENERATOR = _CallersGenerator()


def _route_seeding(undo: ExitStack) -> None:
    """`torch.manual_seed` and `fork_rng` in the user's code reach the generator by this name."""
    set_until(undo, torch.random, "default_generator", _CALLERS_GENERATOR)
