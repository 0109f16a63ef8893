"""An ONNX file's nodes as a function on torch's tensors. Nothing in the file is run as code."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from spillover.models.copies.recording import NoCopy
from spillover.models.onnx_graphs.arithmetic import ARITHMETIC
from spillover.models.onnx_graphs.classical import CLASSICAL, CLASSIFIERS
from spillover.models.onnx_graphs.layers import LAYERS
from spillover.models.onnx_graphs.quantised import QUANTISED, quantise_weights
from spillover.models.onnx_graphs.shapes import SHAPES
from spillover.support.errors import import_extra

_OPERATORS = LAYERS | SHAPES | ARITHMETIC | QUANTISED | CLASSICAL
_ON_CONSTANTS = _OPERATORS | {"QuantizeLinear": quantise_weights}
_PASSING_ON = {"Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten"}
_LOOKUPS = {"ArrayFeatureExtractor", "Gather"}
_AXIS_CHANGED_IN = 13


class Node(NamedTuple):
    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


class Scores(NamedTuple):
    """Where in a graph an answer's scores are."""

    name: str
    labels: list[Any] | None = None
    """The label of each column, if the graph has a list of them."""


class Graph:
    def __init__(self, proto: Any, version: int) -> None:
        self._constants = {tensor.name: _tensor(tensor) for tensor in proto.initializer}
        self._outputs = [output.name for output in proto.output]
        self._nodes = [_node(node, version) for node in proto.node]
        self._makers = {name: node for node in self._nodes for name in node.outputs}
        self.is_quantised = any(node.kind in QUANTISED for node in self._nodes)

    @classmethod
    def load(cls, path: Path) -> "Graph":
        model = import_extra("onnx", "onnx").load(path)
        if model.functions:
            model = import_extra("onnx.inliner", "onnx").inline_local_functions(model)
        versions = (each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
        return cls(model.graph, max(versions, default=_AXIS_CHANGED_IN))

    def scores_behind(self, output: str) -> Scores:
        """Before the step that turns them into a label, if there is one."""
        classifiers = [node for node in self._needed([output]) if node.kind in CLASSIFIERS]
        if len(classifiers) == 1:
            ((_, _, outputs, given),) = classifiers
            return Scores(outputs[1], given.get("classlabels_ints") or given["classlabels_strings"])
        node, labels = self._makers.get(output), None
        while node and node.kind in _PASSING_ON | _LOOKUPS:
            if node.kind in _LOOKUPS and node.inputs[0] in self._constants:
                labels = np.ravel(self._constants[node.inputs[0]]).tolist()
            node = self._makers.get(node.inputs[node.inputs[0] in self._constants])
        return Scores(node.inputs[0], labels) if node and node.kind == "ArgMax" else Scores(output)

    def labels_behind(self, output: str) -> list[Any] | None:
        """The list that this output takes its labels from, even in a graph that cannot be run."""
        listed = [node.attributes.get("classlabels_strings") for node in self._needed([output])]
        return next(filter(None, listed), None) or self.scores_behind(output).labels

    def fold(self, wanted: str) -> None:
        """Work out what depends on no input, and see that the rest can be run."""
        for node in self._needed([wanted]):
            if node.kind not in (*_OPERATORS, "If"):
                raise NoCopy(f"it uses the operator {node.kind[:40]}")
            if node.kind != "If" and all(n in self._constants for n in filter(None, node.inputs)):
                _run(node, self._constants, _ON_CONSTANTS)

    def evaluate(self, given: Mapping[str, Any], wanted: list[str]) -> list[Tensor]:
        values = {**self._constants, **given}
        for node in self._needed(wanted, values):
            if node.kind == "If":
                branch = node.attributes["then_branch" if values[node.inputs[0]] else "else_branch"]
                found = branch.evaluate(values, branch._outputs)
                values.update(zip(node.outputs, found, strict=True))
            else:
                _run(node, values, _OPERATORS)
        return [values[name] for name in wanted]

    def _needed(self, wanted: list[str], known: Collection[str] = ()) -> list[Node]:
        names, needed = set(wanted), []
        for node in reversed(self._nodes):
            if any(name in names and name not in known for name in node.outputs):
                names.update(_read_by(node))
                needed.append(node)
        return needed[::-1]


def _read_by(node: Node) -> list[str]:
    branches = [each for each in node.attributes.values() if isinstance(each, Graph)]
    inner = [name for graph in branches for part in graph._nodes for name in _read_by(part)]
    return [*node.inputs, *inner]


def _run(node: Node, values: dict[str, Any], operators: Mapping[str, Any]) -> None:
    inputs = [values[name] if name else None for name in node.inputs]
    found = operators[node.kind](*inputs, **node.attributes)
    values.update(zip(node.outputs, found if isinstance(found, tuple) else [found], strict=False))


def _node(proto: Any, version: int) -> Node:
    onnx = import_extra("onnx", "onnx")

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return [plain(item) for item in value] if value and type(value[0]) is bytes else value
        if isinstance(value, onnx.GraphProto):
            return Graph(value, version)
        if isinstance(value, onnx.TensorProto):
            return _tensor(value)
        return value.decode() if isinstance(value, bytes) else value

    given = {each.name: plain(onnx.helper.get_attribute_value(each)) for each in proto.attribute}
    if proto.op_type.endswith("Softmax") and version < _AXIS_CHANGED_IN:
        given.setdefault("axis", 1)
    if proto.op_type == "Split":
        given["num_outputs"] = len(proto.output)
    return Node(proto.op_type, list(proto.input), list(proto.output), given)


def _tensor(proto: Any) -> Any:
    array = import_extra("onnx.numpy_helper", "onnx").to_array(proto)
    if array.dtype.kind in "OUS":
        return array
    return torch.tensor(array if array.dtype.kind in "biu" else array.astype(np.float32))
