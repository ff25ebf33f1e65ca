"""Turns the steps of an architecture into the same primitives that the ONNX loader gives."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from netcap.errors import NetcapError, listed, suggestion
from netcap.graph.builder import Builder
from netcap.graph.nodes import BatchLayout, Graph, Node, Port
from netcap.loaders.calls import Trait, reaching
from netcap.loaders.heads import Cut, find_heads, output_note
from netcap.loaders.safetensors import modules
from netcap.loaders.safetensors.architecture import Architecture, Step, refuse_undecided
from netcap.loaders.safetensors.names import Store
from netcap.loaders.safetensors.steps import STEPS, StepContext
from netcap.loaders.selection import plain
from netcap.options import Options, Shape
from netcap.values import texts

INPUT = "input"
_WIRING = ("op", "name", "input", "inputs")
_JOINS = ("add", "concat")
# The ops that matter to finding heads, with the names that messages give them in every format.
_OPERATORS = {
    "linear": ("Gemm", Trait.WEIGHTED),
    "conv": ("Conv", Trait.WEIGHTED),
    "tanh": ("Tanh", Trait.HEAD),
    "sigmoid": ("Sigmoid", Trait.HEAD),
    "add": ("Add", Trait.JOINS),
    "avg_pool": ("AveragePool", Trait.TOTALS),
    "global_avg_pool": ("GlobalAveragePool", Trait.TOTALS),
}


@dataclass(frozen=True, eq=False)
class _LoweredStep:
    operator: str
    traits: Trait
    reads: Sequence[str]
    writes: Sequence[str]

    @property
    def sources(self) -> Sequence[str]:
        return self.reads


def lower(architecture: Architecture, store: Store, options: Options) -> tuple[Graph, Cut, list[str]]:
    """The graph, the heads that were cut off it, and notes."""
    store.ignore(architecture.ignore)
    store.used.clear()
    lowering = _StepLowering(store, _input_shape(architecture, store, options.input_shapes))
    for number, step in enumerate(architecture.steps, start=1):
        try:
            lowering.add(step, number)
        except NetcapError as error:
            what = " ".join(str(step[key]) for key in ("op", "weights") if key in step)
            remedy = "Check this step against the model's source code."
            raise error.within(f"{architecture.origin}, step {number} ({what})", remedy) from None
    if unused := store.unused():
        raise NetcapError(
            f"no step of {architecture.origin} uses the tensors {listed(unused)}",
            "Add their steps. If they are no part of the network, leave them out with --ignore or --prefix.",
        )
    try:
        declared = [lowering.known(name) for name in architecture.outputs] or [lowering.last]
    except NetcapError as error:
        raise error.within(f"{architecture.origin}, outputs") from None
    declared = [lowering.asked_for(name) for name in options.outputs] or declared
    cut = find_heads(lowering.steps, declared)
    notes = [output_note(options.outputs), *cut.notes] if options.outputs else cut.notes
    live = set(reaching(lowering.steps, declared))
    if dropped := [step.writes[0] for step in lowering.steps if step not in live]:
        notes.append(f"Steps that reach no output were dropped: {listed(dropped)}.")

    dtype = "float64" if any(tensor.type_name == "float64" for tensor in store.tensors.values()) else "float32"

    def port(name: str) -> Port:
        node = lowering.nodes[name]
        return Port(name, node, dtype, batch=BatchLayout((-1, *node.shape[1:])))

    return Graph(tuple(lowering.builder.nodes), (port(INPUT),), tuple(map(port, cut.outputs))).pruned(), cut, notes


def _input_shape(architecture: Architecture, store: Store, given: Mapping[str, Shape]) -> Shape:
    if unknown := given.keys() - {"", INPUT}:
        raise NetcapError(f"--input-shape names {min(unknown)!r}, which is no input", "Leave the name out.")
    shape = next(iter(given.values()), architecture.input_shape)
    first = architecture.steps[0]
    if shape is None and first.get("op") == "linear" and isinstance(first.get("weights"), str):
        shape = modules.weight_shape(store, _module(first["weights"]))[:2] or (1, 1)
    if shape is None or len(shape) < 2:
        raise NetcapError(
            f"{architecture.origin} needs an input shape with a batch axis",
            "Write input_shape = [1, 3, 224, 224] in the file, or give --input-shape.",
        )
    return (1, *shape[1:])


def _module(weights: str) -> str:
    return plain(weights.rstrip("./") + ".").removesuffix(".")


@cache
def _keys(op: str) -> dict[str, bool]:
    """The keys of an op, and whether each is required."""
    parameters = inspect.signature(STEPS[op]).parameters.values()
    return {each.name: each.default is each.empty for each in parameters if each.kind is each.KEYWORD_ONLY}


class _StepLowering:
    def __init__(self, store: Store, input_shape: Shape) -> None:
        self.store, self.builder = store, Builder()
        self.builder.name = self.last = INPUT
        self.nodes: dict[str, Node] = {INPUT: self.builder.input(input_shape)}
        self.channels_last = {INPUT: modules.has_kernels(store)}
        # The names that the file itself gives.
        self.named = [INPUT]
        self.steps_with_weights: dict[str, list[str]] = defaultdict(list)
        self.steps: list[_LoweredStep] = []

    def known(self, name: str) -> str:
        if name not in self.nodes:
            raise NetcapError(f"no earlier step is named {name!r}", suggestion(name, self.named))
        return name

    def asked_for(self, name: str) -> str:
        """The step that --output means: by its name, or else by its weights."""
        steps = [name] if name in self.nodes else self.steps_with_weights.get(_module(name), [])
        if not steps:
            choices = dict.fromkeys([*self.steps_with_weights, *self.nodes])
            raise NetcapError(f"--output {name!r} names no step", suggestion(name, choices))
        if len(steps) > 1:
            raise NetcapError(
                f"several steps use the weights {name!r}", f"Give --output one of {listed(map(repr, steps))}."
            )
        return steps[0]

    def add(self, step: Step, number: int) -> None:
        op, options = _checked(step)
        sources = [self.known(name) for name in texts("inputs", step.get("inputs", step.get("input", self.last)))]
        if len(sources) < 2 if op in _JOINS else len(sources) != 1:
            wanted = "two or more inputs" if op in _JOINS else "one input"
            raise NetcapError(f"{op} takes {wanted}", 'Name earlier steps, like inputs = ["stem", "branch"].')
        name = self._name(step, f"{options.get('weights') or op} #{number}")
        self.builder.name = self.last = name
        inputs = [self.nodes[source] for source in sources]
        channels_last = any(self.channels_last[source] for source in sources)
        context = StepContext(self.builder, self.store, channels_last)
        self.nodes[name] = STEPS[op](context, *inputs, **options)
        self.channels_last[name] = context.channels_last
        if "weights" in options:
            self.steps_with_weights[options["weights"]].append(name)
        operator, traits = _OPERATORS.get(op, (op, Trait.NONE))
        # A flatten that puts channels last changes which score is which.
        if op == "flatten" and not (channels_last and 1 < inputs[0].shape[1] < inputs[0].size):
            traits |= Trait.VIEW
        parameters = self.nodes[name].operation.parameters
        if any(parameters[key].size > 1 for key in ("scale", "alpha") if key in parameters):
            traits |= Trait.SCALES_ENTRIES
        self.steps.append(_LoweredStep(operator, traits, sources, [name]))

    def _name(self, step: Step, default: str) -> str:
        if "name" not in step:
            return default
        if not isinstance(step["name"], str) or not step["name"] or step["name"] in self.nodes:
            raise NetcapError(
                f"the name {step['name']!r} is taken, or is not text", "Give each step a name of its own."
            )
        self.named.append(step["name"])
        return self.named[-1]


def _checked(step: Step) -> tuple[str, Step]:
    refuse_undecided(step)
    op = step.get("op")
    if op is None:
        raise NetcapError("it has no op", f"Add one of: {listed(STEPS, len(STEPS))}.")
    if not isinstance(op, str) or op not in STEPS:
        raise NetcapError(f"unknown op {op!r}", suggestion(op, STEPS))
    options = {key: value for key, value in step.items() if key not in _WIRING}
    if unknown := [key for key in options if key not in _keys(op)]:
        raise NetcapError(f"{op} has no key {unknown[0]!r}", suggestion(unknown[0], [*_keys(op), *_WIRING]))
    if missing := [key for key, required in _keys(op).items() if required and key not in options]:
        raise NetcapError(f"{op} needs the key {missing[0]!r}", "Add it to this step.")
    if "input" in step and "inputs" in step:
        raise NetcapError("it has both input and inputs", "Keep one.")
    if "weights" in options:
        if not isinstance(options["weights"], str):
            raise NetcapError(f"weights must be text, not {options['weights']!r}", "Put it in quotes.")
        options["weights"] = _module(options["weights"])
    return op, options
