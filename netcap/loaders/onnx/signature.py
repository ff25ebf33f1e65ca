"""Describes an ONNX file's graph in a way that does not depend on the names or the order of its nodes.

One walk from the outputs gives the setting `graph`, and each stored tensor's place and use.
"""

from __future__ import annotations

import hashlib
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto, ValueInfoProto, defs, helper

from netcap.loaders.onnx.file import OnnxFile, element_type, initializers_of, is_float, text
from netcap.parts import Setting
from netcap.weights.names import is_numbered
from netcap.weights.tensors import Array

# The inputs that an operator adds to its result.
_ADDED: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("Add", "Sub"), (0, 1)),
    **dict.fromkeys(("BiasGelu", "FastGelu"), (1,)),
    **dict.fromkeys(("Gemm", "Conv", "ConvTranspose", "FusedGemm", "FusedConv", "Attention"), (2,)),
    **dict.fromkeys(("LayerNormalization", "InstanceNormalization", "GroupNormalization"), (2,)),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), (3,)),
    "BatchNormalization": (2, 3),
    "SkipLayerNormalization": (3, 4),
    "QGemm": (6,),
    "QLinearConv": (8,),
}
# These hand on their first input's values, so the use of a tensor lies behind them.
_HAND_ON = {"Cast", "CastLike", "Reshape", "Unsqueeze", "Squeeze", "Expand", "QuantizeLinear", "DequantizeLinear"}
_GIVE_INTEGERS = {"Shape", "Size", "ArgMax", "ArgMin", "NonZero", "QuantizeLinear", "IsNaN", "IsInf", "Equal"}
_GIVE_INTEGERS |= {"Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_PRODUCTS = ("MatMul", "Gemm", "Conv", "Einsum")


@dataclass(frozen=True)
class GraphSignature:
    """The setting `graph`, and what the graph says about the tensors that the file stores."""

    setting: Setting
    # Each tensor's rank, from the inputs to the outputs.
    places: Mapping[str, int]
    # The tensors that are only added, as a bias is, and those that are a batch norm's statistics.
    added: Collection[str]
    statistics: Collection[str]


@dataclass(frozen=True)
class _Value:
    """A tensor in the graph: an output of a step, a stored tensor, or a small constant."""

    step: int | None = None
    label: str = ""
    floats: tuple[float, ...] = ()
    is_float: bool = True
    # The stored tensor that it is, or whose values it hands on.
    stored: str | None = None


@dataclass(frozen=True)
class _GraphStep:
    """A node, or an input or output of the graph."""

    operator: str
    # What must be equal, and the numbers that must agree within a tolerance.
    exact: str
    floats: Sequence[float]
    inputs: Sequence[_Value]


@dataclass(eq=False)
class _Namespace:
    """The names of a graph, a subgraph or a function."""

    nodes: Mapping[str, NodeProto]
    values: dict[str, _Value]
    outer: _Namespace | None
    # For each node that the walk has reached, by its first output: the tensors that it reads.
    reads: dict[str, list[tuple[_Namespace, str]]] = field(default_factory=dict)

    def owner(self, name: str) -> _Namespace:
        return self if name in self.nodes or name in self.values or not self.outer else self.outer.owner(name)


def signature_of(file: OnnxFile, stored: Collection[str]) -> GraphSignature:
    """`stored` names the tensors that are compared by themselves. All other constants belong to the graph."""
    walker = _GraphWalker(file, stored)
    places, wiring = _places(walker.steps), hashlib.sha256()
    for step in walker.steps:
        sources = [places[each.stored] if each.step is None and each.stored else each.step for each in step.inputs]
        wiring.update(ascii((step.operator, step.exact, sources, [each.label for each in step.inputs])).encode())
    operators = tuple(
        " ".join([step.operator, _digest(step.exact, 6), *(f"{each:.6g}" for each in step.floats)])
        for step in walker.steps
    )
    uses = defaultdict(list)
    for step in walker.steps:
        for position, name in enumerate(each.stored for each in step.inputs):
            if name and step.operator != "Shape" and (position or step.operator not in _HAND_ON):
                uses[name].append((step.operator, position))
    return GraphSignature(
        Setting("graph", f"sha256:{wiring.hexdigest()[:32]}", operators=operators),
        places,
        added={name for name, own in uses.items() if all(at in _ADDED.get(operator, ()) for operator, at in own)},
        statistics={name for name, own in uses.items() if any(o == "BatchNormalization" and at > 2 for o, at in own)},
    )


def _places(steps: Sequence[_GraphStep]) -> dict[str, int]:
    """First come the tensors with the most products after them. Among those, the order of the walk decides."""
    after = [0] * len(steps)
    for number in reversed(range(len(steps))):
        own = after[number] + any(word in steps[number].operator for word in _PRODUCTS)
        for source in (each.step for each in steps[number].inputs if each.step is not None):
            after[source] = max(after[source], own)
    ordered = sorted(range(len(steps)), key=lambda number: -after[number])
    names = dict.fromkeys(each.stored for number in ordered for each in steps[number].inputs if each.stored)
    return {name: place for place, name in enumerate(names)}


class _GraphWalker:
    """Lists the steps that reach an output, each after those that it reads."""

    def __init__(self, file: OnnxFile, stored: Collection[str]) -> None:
        self.file, self.stored = file, stored
        self.steps: list[_GraphStep] = []
        self.opsets = {text(each.domain).removesuffix("ai.onnx"): each.version for each in file.proto.opset_import}
        self.functions = {(each.domain, each.name): (each, self._scope(each, None)) for each in file.proto.functions}
        top = self._scope(file.proto.graph, None)
        for name, label in _port_labels(list(file.inputs)):
            kind, holds_floats = _declared(file.inputs[name])
            top.values[name] = self._add(_GraphStep("input", f"{label} {kind}", (), ()), holds_floats)
        for name, label in _port_labels(file.outputs):
            self._add(_GraphStep("output", label, (), [self._value(top, name)]))

    def _scope(self, graph: GraphProto | FunctionProto, outer: _Namespace | None) -> _Namespace:
        values = {name: _Value(label=f"argument {number}") for number, name in enumerate(_names(graph.input))}
        for name, tensor in initializers_of(graph) if isinstance(graph, GraphProto) else ():
            holds_floats = is_float(
                element_type((tensor if isinstance(tensor, TensorProto) else tensor.values).data_type)
            )
            # PyTorch's newer exporter stores the graph's own numbers so. They are held as tightly as a Constant node.
            is_literal = holds_floats and text(name).startswith("val_") and math.prod(tensor.dims) == 1
            floats = _literal(self.file.tensor(tensor, text(name)).whole()).floats if is_literal else ()
            values[text(name)] = _Value(floats=floats, is_float=holds_floats, stored=text(name))
        return _Namespace({text(name): node for node in graph.node for name in node.output if name}, values, outer)

    def _add(self, step: _GraphStep, holds_floats: bool = True) -> _Value:
        self.steps.append(step)
        return _Value(len(self.steps) - 1, is_float=holds_floats)

    def _value(self, top: _Namespace, output: str) -> _Value:
        """Walks with a stack of its own, since a graph may be deeper than Python's."""
        pending = [(top, output, False)]
        while pending:
            scope, name, has_inputs = pending.pop()
            if name in scope.values or name not in scope.nodes:
                continue
            node = scope.nodes[name]
            first = _first_output(node)
            if has_inputs:
                inputs = [owner.values.get(each, _Value()) for owner, each in scope.reads[first]]
                result = self._result(node, inputs)
                for number, each in enumerate(map(text, node.output)):
                    scope.values[each] = replace(result, label=f"output {number}", is_float=False) if number else result
            elif first not in scope.reads:
                scope.reads[first] = [(inner.owner(each), each) for inner, each in self._read_by(node, scope)]
                pending += [(scope, name, True), *((*each, False) for each in reversed(scope.reads[first]))]
        return top.values.get(output, _Value())

    def _read_by(self, node: NodeProto, scope: _Namespace) -> Iterator[tuple[_Namespace, str]]:
        """Its inputs, and the outputs of its subgraphs or of the function that it calls."""
        names = list(map(text, node.input))
        while names and not names[-1]:
            names.pop()
        yield from ((scope, name) for name in names)
        for attribute in sorted(node.attribute, key=lambda each: text(each.name)):
            for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                inner = self._scope(graph, scope)
                yield from ((inner, name) for name in _names(graph.output))
        if (node.domain, node.op_type) in self.functions:
            function, inner = self.functions[node.domain, node.op_type]
            yield from ((inner, name) for name in _names(function.output))

    def _result(self, node: NodeProto, inputs: list[_Value]) -> _Value:
        operator, domain = text(node.op_type), text(node.domain).removesuffix("ai.onnx")
        given = {text(each.name): each for each in node.attribute}
        attributes = sorted((_defaults(operator, domain, self.opsets.get(domain, 1)) | given).items())
        constants = [self._attribute(_first_output(node), name, each) for name, each in attributes]
        if operator == "Constant" and len(constants) == 1:
            return constants[0]
        holds_floats = _gives_floats(operator, given, [*inputs, *constants])
        is_cast = operator in ("Cast", "CastLike") and holds_floats
        if not domain and inputs and (operator == "Identity" or (is_cast and inputs[0].is_float)):
            return inputs[0]
        # The type of the floats is no part of the graph. Softmax changed its meaning with opset 13.
        named = [] if is_cast else list(zip((name for name, _ in attributes), constants, strict=True))
        is_old_softmax = operator.endswith(("Softmax", "Hardmax")) and self.opsets.get(domain, 1) < 13
        literals = [each.label for each in inputs if each.step is None]
        exact = ascii((domain, is_old_softmax, [(name, each.label) for name, each in named], literals))
        operands = [*inputs, *(each for _, each in named)]
        step = _GraphStep(operator, exact, [number for each in operands for number in each.floats], operands)
        result = self._add(step, holds_floats)
        return replace(result, stored=inputs[0].stored) if operator in _HAND_ON and inputs else result

    def _attribute(self, output: str, name: str, attribute: AttributeProto) -> _Value:
        if attribute.ref_attr_name or attribute.HasField("g") or attribute.graphs or not attribute.type:
            return _Value(label=text(attribute.ref_attr_name))
        value = helper.get_attribute_value(attribute)
        tensor = self.file.tensor(value, output) if hasattr(value, "dims") else None
        for stored in (output, f"{output}.{name}"):
            if stored in self.stored:
                return _Value(is_float=tensor is None or is_float(tensor.dtype), stored=stored)
        return _literal(tensor.whole() if tensor else np.array(value))


def _literal(values: Array) -> _Value:
    if is_float(values.dtype):
        return _Value(label=f"floats {values.shape}", floats=tuple(values.astype(np.float64).ravel().tolist()))
    return _Value(label=_digest(ascii(values.tolist()), 32), is_float=False)


def _gives_floats(operator: str, attributes: Mapping[str, AttributeProto], operands: Sequence[_Value]) -> bool:
    if operator == "Cast" and "to" in attributes:
        return is_float(element_type(attributes["to"].i)) if attributes["to"].i else True
    if operator in _GIVE_INTEGERS or operator == "DequantizeLinear":
        return operator == "DequantizeLinear"
    deciding = operands[1:] if operator in ("Where", "CastLike", "ConstantOfShape") else operands
    return deciding[0].is_float if deciding else True


@cache
def _defaults(operator: str, domain: str, opset: int) -> dict[str, AttributeProto]:
    """An attribute that is written out with its default value is no change."""
    with suppress(defs.SchemaError, TypeError):
        attributes = defs.get_schema(operator, opset, domain).attributes
        return {name: each.default_value for name, each in attributes.items() if each.default_value.type}
    return {}


def _port_labels(names: Sequence[str]) -> list[tuple[str, str]]:
    """Callers know several inputs or outputs by their names, unless an exporter numbered them."""
    if len(names) > 1 and not any(map(is_numbered, names)):
        return [(name, name) for name in sorted(names)]
    return [(name, str(number)) for number, name in enumerate(names)]


def _declared(port: ValueInfoProto) -> tuple[str, bool]:
    """An input's kind and its fixed sizes, and whether it holds floats."""
    declared = port.type.tensor_type
    dtype = element_type(declared.elem_type) if declared.elem_type else np.dtype(np.float32)
    sizes = [max(axis.dim_value, 0) for axis in declared.shape.dim]
    return f"{'float' if is_float(dtype) else dtype.name} {sizes}", is_float(dtype)


def _names(ports: Iterable[ValueInfoProto | str]) -> list[str]:
    return [text(each.name if isinstance(each, ValueInfoProto) else each) for each in ports]


def _first_output(node: NodeProto) -> str:
    return text(next(filter(None, node.output)))


def _digest(content: str, digits: int) -> str:
    return hashlib.sha256(content.encode()).hexdigest()[:digits]
