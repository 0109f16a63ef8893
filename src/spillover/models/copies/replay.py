"""Recorded steps as a torch module that gives gradients."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from spillover.models.copies import quantised, straight
from spillover.models.copies.batches import Grown
from spillover.models.copies.layers import layer_for
from spillover.models.copies.recording import Recording, Step, Value, aten, needed_steps

_WITHOUT_A_PLAIN_FORM = ("aten.copy", "aten.fill", "aten.zero", "aten.normal", "aten.uniform")


class Replay:
    """Builds `module`. Whatever does not depend on the images is worked out once."""

    def __init__(self, recording: Recording) -> None:
        self.is_exact = True
        """False if it leaves out the rounding of quantised layers."""
        self._root, self._graph = nn.Module(), fx.Graph()
        self._images = self._graph.placeholder("images")
        self._made: dict[Value, Any] = {recording.images: self._call(torch.clone, self._images)}
        self._carried: set[Value] = set()
        """Whole numbers that come from pixels."""
        steps = list(needed_steps(recording))[::-1]
        self._shared = {step.results[0].memory for step, is_shared in steps if is_shared}
        for step, is_shared in steps:
            self._add(step, in_place=is_shared or step.name in _WITHOUT_A_PLAIN_FORM)
        self._graph.output(self._made[recording.scores])
        self.module = fx.GraphModule(self._root, self._graph)

    def _add(self, step: Step, in_place: bool) -> None:
        function = step.operator if in_place else _out_of_place(step)
        given = tree_map_only(Value, self._made.get, (step.arguments, step.options))
        varies = any(isinstance(leaf, fx.Node | Grown) for leaf in tree_leaves(given))
        is_random = torch.Tag.nondeterministic_seeded in step.operator.tags
        is_written = any(result.memory in self._shared for result in step.results)
        if not (varies or is_random or is_written or in_place):
            found = tree_leaves(function(*given[0], **given[1]))
            tensors = [each for each in found if isinstance(each, Tensor)]
            self._made.update(zip(step.results, tensors, strict=True))
            return
        arguments, options = tree_map(self._in_float32, given)
        node = self._differentiable(step, function, arguments, options)
        if node.op == "call_module" or _gives_one_tensor(step):
            self._made[step.results[0]] = node
        else:
            for place, result in enumerate(step.results):
                self._made[result] = self._call(operator.getitem, node, place)

    def _differentiable(
        self, step: Step, function: Any, arguments: Sequence[Any], options: dict[str, Any]
    ) -> fx.Node:
        name, result, inputs = step.name, step.results[0], step.inputs
        if quantised.is_quantised(name):
            self.is_exact = False
            function, arguments = quantised.in_floats(name, arguments)
            node, (low, high) = (
                self._call(function, *arguments),
                quantised.range_of(name, result.seen),
            )
            return node if low == -high == -torch.inf else self._call(F.hardtanh, node, low, high)
        is_smooth = result.from_images and any(map(self._holds_floats, inputs))
        is_whole = not result.seen.is_floating_point() and result.seen.dtype != torch.bool
        if is_whole and not self._carried.isdisjoint(inputs) and "arg" not in name:
            self._carried.add(result)
        if name == "aten._to_copy" and is_smooth and result.seen.dtype != torch.bool:
            if is_whole:
                self._carried.add(result)
            return self._call(straight.truncated if is_whole else torch.clone, arguments[0])
        if is_smooth and name in straight.STRAIGHT:
            return self._call(straight.STRAIGHT[name], *arguments, **options)
        if is_smooth and name == "aten.div" and options.get("rounding_mode"):
            return self._call(straight.divided, *arguments, **options)
        fits = name != "aten.native_batch_norm" or result.seen.ndim == 4
        if (
            fits
            and not options
            and (found := layer_for(name, arguments))
            and not self._writes(function)
        ):
            return self._call(*found)
        return self._call(_PORTABLE.get(name, function), *arguments, **options)

    def _holds_floats(self, value: Value) -> bool:
        return value.seen.is_floating_point() or value.seen.is_quantized or value in self._carried

    @staticmethod
    def _writes(function: Any) -> bool:
        return bool(function._schema.is_mutable)

    @staticmethod
    def _in_float32(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            # An inference tensor cannot take part in a backward pass.
            leaf = leaf.clone() if leaf.is_inference() else leaf.detach()
            return leaf.dequantize() if leaf.is_quantized or leaf.is_floating_point() else leaf
        return torch.float32 if isinstance(leaf, torch.dtype) and leaf.is_floating_point else leaf

    def _call(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> fx.Node:
        arguments, options = tree_map(self._as_argument, (arguments, options))
        if isinstance(function, nn.Module):
            self._root.add_module(name := f"layer{len(self._root._modules)}", function)
            return self._graph.call_module(name, arguments)
        return self._graph.call_function(function, arguments, options)

    def _as_argument(self, leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            self._root.register_buffer(name := f"fixed{len(self._root._buffers)}", leaf)
            return self._graph.get_attr(name)
        if isinstance(leaf, Grown):
            return self._call(_grown, self._images, leaf.fixed, leaf.each_image)
        return (
            self._call(getattr, self._images, "device") if isinstance(leaf, torch.device) else leaf
        )


def _grown(images: Tensor, fixed: int, each_image: int) -> int:
    return fixed + each_image * len(images)


def _out_of_place(step: Step) -> Any:
    """A model without gradients is free to overwrite what a backward pass needs."""
    namespace, _, name = step.name.partition(".")
    if not step.writes or namespace != "aten":
        return step.operator
    return getattr(getattr(aten, name, None), step.operator._overloadname, step.operator)


def _gives_one_tensor(step: Step) -> bool:
    return [str(each.type) for each in step.operator._schema.returns] == ["Tensor"]


def _attention(*given: Any, **options: Any) -> tuple[Tensor, None]:
    options |= dict(zip(("dropout_p", "is_causal"), given[3:], strict=False))
    return F.scaled_dot_product_attention(*given[:3], **options), None


_PORTABLE: dict[str, Callable[..., Any]] = {
    # The fast copy puts channels last, which a strict view would refuse.
    "aten.view": aten.reshape.default,
    "aten._unsafe_view": aten.reshape.default,
    # Recording is on a CPU, and crafting may be on a GPU.
    "aten._scaled_dot_product_flash_attention_for_cpu": _attention,
}
