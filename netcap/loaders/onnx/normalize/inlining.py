"""The calls of a model, with its local functions inlined, each after its inputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from heapq import heapify, heappop, heappush
from itertools import count

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, defs

from netcap import limits
from netcap.errors import NetcapError
from netcap.loaders.onnx.calls import OWN_DOMAIN, Call, constant_call
from netcap.loaders.onnx.file import EXPORT_AGAIN, initializers_of, text
from netcap.loaders.unreadable import Unreadable

OLDEST_OPSET = 6
# skl2onnx names opset 1 for a model that has no standard operators but these, whose later form it means.
_IN_ANY_OPSET = ("Identity", "Cast")


def _domain(name: str) -> str:
    if name == OWN_DOMAIN:
        raise NetcapError(f"{name!r} is no valid domain", EXPORT_AGAIN)
    return "" if name == "ai.onnx" else text(name)


def _opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    opsets = {_domain(entry.domain): min(max(entry.version, 0), 10**6) for entry in imports}
    if (version := opsets.get("", 0)) > defs.onnx_opset_version():
        raise Unreadable(f"opset {version} is newer than the installed onnx package", "Run `pip install -U onnx`.")
    return opsets


def _opset_of(operator: str, domain: str, opsets: Mapping[str, int]) -> int:
    if domain or opsets.get("", OLDEST_OPSET) >= OLDEST_OPSET:
        return opsets.get(domain, 0)
    if operator in _IN_ANY_OPSET:
        return OLDEST_OPSET
    raise Unreadable(
        f"the model uses opset {opsets['']}, and netcap reads opset {OLDEST_OPSET} and later",
        "Export it again, or convert it with onnx.version_converter.",
    )


@dataclass(frozen=True)
class _Scope:
    """What the nodes of the graph, of one call of a function, or of a branch mean by their names."""

    opsets: Mapping[str, int]
    # The attributes that a function was called with.
    arguments: Mapping[str, AttributeProto]
    # The name in the whole model of each tensor that has one. Any other gets the prefix.
    bound: Mapping[str, str]
    prefix: str = ""
    depth: int = 0

    def renamed(self, names: Iterable[str]) -> tuple[str, ...]:
        if not self.depth:
            return tuple(map(text, names))
        return tuple(self.bound.get(name, self.prefix + text(name)) if name else "" for name in names)


class _Inliner:
    def __init__(self, model: ModelProto) -> None:
        self.functions = {(_domain(each.domain), each.name, each.overload): each for each in model.functions}
        self.seen = count(1)

    def calls(self, nodes: Iterable[NodeProto], scope: _Scope) -> Iterator[Call]:
        limits.FUNCTION_NESTING.check(scope.depth, "a local function")
        for node in nodes:
            number = next(self.seen)
            limits.NODES.check(number, "the graph, with its local functions inlined,")
            attributes = {
                text(each.name): scope.arguments[each.ref_attr_name] if each.ref_attr_name else each
                for each in node.attribute
                if not each.ref_attr_name or each.ref_attr_name in scope.arguments
            }
            operator, domain = text(node.op_type), _domain(node.domain)
            captured = scope.renamed(name for each in attributes.values() for name in _captured(each))
            inputs, outputs = scope.renamed(node.input), scope.renamed(node.output)
            opset = _opset_of(operator, domain, scope.opsets)
            call = Call(operator, domain, opset, inputs, outputs, attributes, captured)
            function = self.functions.get((domain, node.op_type, node.overload))
            if function and not _is_built_in(call):
                yield from self._body(function, call, scope, f"{operator}#{number}/")
            elif call.name == "If":
                yield replace(call, settings={"branch": partial(self._branch, call, scope, f"If#{number}/")})
            else:
                yield call

    def _body(self, function: FunctionProto, call: Call, outer: _Scope, prefix: str) -> Iterator[Call]:
        if len(call.inputs) > len(function.input) or len(call.outputs) > len(function.output):
            raise NetcapError(f"{call} has more inputs or outputs than its function", EXPORT_AGAIN)
        bound = dict.fromkeys(function.input, "") | dict(zip(function.input, call.inputs, strict=False))
        passed_through = []
        for formal, actual in zip(function.output, call.outputs, strict=False):
            if actual and bound.setdefault(formal, actual) != actual:
                passed_through.append(_identity(bound[formal], actual))
        arguments = {default.name: default for default in function.attribute_proto} | dict(call.attributes)
        opsets = {**outer.opsets, **_opsets(function.opset_import)}
        yield from self.calls(function.node, _Scope(opsets, arguments, bound, prefix, outer.depth + 1))
        yield from passed_through

    def _branch(self, call: Call, outer: _Scope, prefix: str, attribute: str) -> list[Call]:
        """The calls that stand for an If that takes this branch."""
        graph = call.attributes[attribute].g
        if graph.input or len(graph.output) != len(call.outputs):
            raise NetcapError("its branch has inputs, or the wrong number of outputs", EXPORT_AGAIN)
        bound = {**outer.bound, **{name: prefix + text(name) for name in _defined(graph)}}
        scope = replace(outer, bound=bound, depth=outer.depth + 1)
        calls = [constant_call(proto, bound[name]) for name, proto in initializers_of(graph)]
        calls += self.calls(graph.node, scope)
        results = scope.renamed(value.name for value in graph.output)
        return _in_order([*calls, *map(_identity, results, call.outputs)])


def _is_built_in(call: Call) -> bool:
    """A runtime prefers its own operator to a local function of the same name."""
    return call.domain.startswith("com.microsoft") or defs.has(call.operator, call.opset, call.domain)


def _identity(source: str, result: str) -> Call:
    return Call("Identity", "", OLDEST_OPSET, (source,), (result,), {})


def _defined(graph: GraphProto) -> set[str]:
    own = {value.name for value in graph.input} | {name for name, _ in initializers_of(graph)}
    return own.union(name for node in graph.node for name in node.output)


def _captured(attribute: AttributeProto) -> Iterator[str]:
    graphs: list[GraphProto] = [attribute.g] if attribute.type == AttributeProto.GRAPH else list(attribute.graphs)
    for graph in graphs:
        own = _defined(graph)
        read = [name for node in graph.node for name in node.input] + [value.name for value in graph.output]
        read += [name for node in graph.node for inner in node.attribute for name in _captured(inner)]
        yield from (name for name in read if name not in own)


def ordered_calls(model: ModelProto) -> list[Call]:
    limits.NODES.check(len(model.graph.node), "the graph")
    if not model.opset_import:
        raise NetcapError("the model names no opset: it is cut off, or too old", "Download or export it again.")
    return _in_order(list(_Inliner(model).calls(model.graph.node, _Scope(_opsets(model.opset_import), {}, {}))))


def _in_order(calls: Sequence[Call]) -> list[Call]:
    """The file's own order, as far as each call follows its inputs."""
    writers: dict[str, int] = {}
    for i, call in enumerate(calls):
        for name in call.writes:
            if name in writers:
                raise NetcapError(f"tensor {name!r} is computed twice", EXPORT_AGAIN)
            writers[name] = i
    if all(writers.get(name, -1) < i for i, call in enumerate(calls) for name in call.reads):
        return list(calls)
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
