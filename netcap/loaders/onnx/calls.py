"""The nodes of a model as plain values, with local functions inlined, each after its inputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush
from itertools import count
from typing import Any, cast

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, defs, helper

from netcap import limits
from netcap.errors import NetcapError
from netcap.loaders.onnx.file import EXPORT_AGAIN
from netcap.loaders.onnx.file import text as text

OLDEST_OPSET = 6
# The domain of the operators that no file holds, and that netcap writes itself while it simplifies a graph.
OWN_DOMAIN = "<netcap>"
# What remains of the quantization of a computed tensor: one float input, one float output, and the setting "rounding".
ROUNDING = "Rounding"


@dataclass(frozen=True, eq=False)
class Call:
    operator: str
    domain: str
    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, AttributeProto]
    # What the call's subgraphs read from around it.
    captured: tuple[str, ...] = ()
    # Further attributes, as Python objects. Only a call that netcap wrote has them.
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.domain}.{self.operator}" if self.domain else self.operator

    @property
    def is_rounding(self) -> bool:
        return (self.domain, self.operator) == (OWN_DOMAIN, ROUNDING)

    @property
    def reads(self) -> list[str]:
        return [name for name in (*self.inputs, *self.captured) if name]

    @property
    def writes(self) -> list[str]:
        return [name for name in self.outputs if name]

    def __str__(self) -> str:
        return f"{self.operator} at {next(iter(self.writes), '')!r}"

    def schema(self) -> defs.OpSchema:
        """The specification of this operator at its opset, which the call must obey."""
        if self.domain == OWN_DOMAIN:
            return defs.OpSchema(self.operator, self.domain, 1)
        try:
            schema = defs.get_schema(self.operator, self.opset, self.domain)
        except defs.SchemaError:
            raise NetcapError(f"opset {self.opset} has no such operator", EXPORT_AGAIN) from None
        optional = defs.OpSchema.FormalParameterOption.Optional
        formal = schema.inputs
        if not schema.min_input <= len(self.inputs) <= schema.max_input or any(
            not name and formal[min(i, len(formal) - 1)].option != optional for i, name in enumerate(self.inputs)
        ):
            raise NetcapError("it has the wrong number of inputs", EXPORT_AGAIN)
        if not schema.min_output <= len(self.outputs) <= schema.max_output:
            raise NetcapError("it has the wrong number of outputs", EXPORT_AGAIN)
        known = schema.attributes
        for name, attribute in self.attributes.items():
            if name not in known or int(cast(int, known[name].type)) != attribute.type:
                raise NetcapError(f"opset {self.opset} has no attribute {name!r} of that type", EXPORT_AGAIN)
        if missing := [name for name, formal in known.items() if formal.required and name not in self.attributes]:
            raise NetcapError(f"the attribute {missing[0]!r} is missing", EXPORT_AGAIN)
        return schema

    def values(self) -> dict[str, Any]:
        values = {name: helper.get_attribute_value(attribute) for name, attribute in self.attributes.items()}
        decoded = {name: v.decode(errors="replace") if isinstance(v, bytes) else v for name, v in values.items()}
        return {**decoded, **self.settings}


def _domain(name: str) -> str:
    if name == OWN_DOMAIN:
        raise NetcapError(f"{name!r} is no valid domain", EXPORT_AGAIN)
    return "" if name == "ai.onnx" else text(name)


def _opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    opsets = {_domain(entry.domain): min(max(entry.version, 0), 10**6) for entry in imports}
    version = opsets.get("", OLDEST_OPSET)
    if version < OLDEST_OPSET:
        raise NetcapError(
            f"the model uses opset {version}, and netcap reads opset {OLDEST_OPSET} and later",
            "Export it again, or convert it with onnx.version_converter.",
        )
    if version > defs.onnx_opset_version():
        raise NetcapError(f"opset {version} is newer than the installed onnx package", "Run `pip install -U onnx`.")
    return opsets


class _Inliner:
    def __init__(self, model: ModelProto) -> None:
        self.functions = {(_domain(each.domain), each.name, each.overload): each for each in model.functions}
        self.seen = count(1)

    def calls(
        self,
        nodes: Iterable[NodeProto],
        opsets: Mapping[str, int],
        bound: Mapping[str, str],
        arguments: Mapping[str, AttributeProto],
        scope: str = "",
        depth: int = 0,
    ) -> Iterator[Call]:
        limits.FUNCTION_NESTING.check(depth, "a local function")

        def renamed(names: Iterable[str]) -> tuple[str, ...]:
            return tuple(bound.get(name, scope + text(name)) if name else "" for name in names)

        for node in nodes:
            number = next(self.seen)
            limits.NODES.check(number, "the graph, with its local functions inlined,")
            attributes = {
                text(attribute.name): arguments[attribute.ref_attr_name] if attribute.ref_attr_name else attribute
                for attribute in node.attribute
                if not attribute.ref_attr_name or attribute.ref_attr_name in arguments
            }
            domain = _domain(node.domain)
            captured = renamed(name for attribute in attributes.values() for name in _captured(attribute))
            inputs, outputs = renamed(node.input), renamed(node.output)
            call = Call(text(node.op_type), domain, opsets.get(domain, 0), inputs, outputs, attributes, captured)
            if function := self.functions.get((domain, node.op_type, node.overload)):
                yield from self._body(function, call, opsets, f"{call.operator}#{number}/", depth + 1)
            else:
                yield call

    def _body(
        self, function: FunctionProto, call: Call, opsets: Mapping[str, int], scope: str, depth: int
    ) -> Iterator[Call]:
        if len(call.inputs) > len(function.input) or len(call.outputs) > len(function.output):
            raise NetcapError(f"{call} has more inputs or outputs than its function", EXPORT_AGAIN)
        bound = dict.fromkeys(function.input, "") | dict(zip(function.input, call.inputs, strict=False))
        passed_through = []
        for formal, actual in zip(function.output, call.outputs, strict=False):
            if actual and bound.setdefault(formal, actual) != actual:
                passed_through.append(Call("Identity", "", OLDEST_OPSET, (bound[formal],), (actual,), {}))
        arguments = {default.name: default for default in function.attribute_proto} | dict(call.attributes)
        yield from self.calls(
            function.node, {**opsets, **_opsets(function.opset_import)}, bound, arguments, scope, depth
        )
        yield from passed_through


def _captured(attribute: AttributeProto) -> Iterator[str]:
    graphs: list[GraphProto] = [attribute.g] if attribute.type == AttributeProto.GRAPH else list(attribute.graphs)
    for graph in graphs:
        own = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
        own.update(name for node in graph.node for name in node.output)
        read = [name for node in graph.node for name in node.input] + [value.name for value in graph.output]
        read += [name for node in graph.node for inner in node.attribute for name in _captured(inner)]
        yield from (name for name in read if name not in own)


def ordered_calls(model: ModelProto) -> list[Call]:
    limits.NODES.check(len(model.graph.node), "the graph")
    if not model.opset_import:
        raise NetcapError("the model names no opset: it is cut off, or too old", "Download or export it again.")
    return _in_order(list(_Inliner(model).calls(model.graph.node, _opsets(model.opset_import), {}, {})))


def _in_order(calls: Sequence[Call]) -> list[Call]:
    """The file's own order, as far as each call follows its inputs."""
    writers: dict[str, int] = {}
    for i, call in enumerate(calls):
        for name in call.writes:
            if name in writers:
                raise NetcapError(f"tensor {name!r} is computed twice", EXPORT_AGAIN)
            writers[name] = i
    waiting = [{writers[name] for name in call.reads if name in writers} for call in calls]
    readers: list[list[int]] = [[] for _ in calls]
    for i, sources in enumerate(waiting):
        for source in sources:
            readers[source].append(i)
    ready = [i for i, sources in enumerate(waiting) if not sources]
    heapify(ready)
    ordered = []
    while ready:
        i = heappop(ready)
        ordered.append(calls[i])
        for reader in readers[i]:
            waiting[reader].remove(i)
            if not waiting[reader]:
                heappush(ready, reader)
    if stuck := [call for call, sources in zip(calls, waiting, strict=True) if sources]:
        raise NetcapError(f"the graph has a cycle at or before {stuck[0]}", "netcap reads feedforward networks only.")
    return ordered
