"""Reads a checkpoint as a stack: dense layers with ReLU between them, which users ask for with `--arch chain`.

A stack is a guess from names and shapes. Whether a graph is a chain is a fact, which `layering` decides.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from netcap.errors import NetcapError, listed
from netcap.loaders.safetensors import modules
from netcap.loaders.safetensors.advice import GIVE_A_GRAPH
from netcap.loaders.safetensors.architecture import Architecture, Step
from netcap.loaders.safetensors.file import Config, other_activation
from netcap.loaders.safetensors.names import Store, numbering
from netcap.loaders.unreadable import Unreadable

_REMEDY = f"{GIVE_A_GRAPH} --prefix and --ignore choose among the tensors, and `netcap tensors MODEL` lists them."
_MOST_STATES = 200_000


@dataclass(frozen=True)
class Placement:
    """Where a batch norm stands in a stack."""

    # The layer that a batch norm follows, or None if it comes first.
    after: str | None
    follows_relu: bool = False
    certain: bool = False


def assumed_stack(store: Store, config: Config) -> Architecture:
    if setting := other_activation(config):
        raise Unreadable(f"the file holds no graph, and config.json has {setting}, not ReLU", _REMEDY)
    stack = confirmed_stack(store)
    layers = [step["weights"] for step in stack.steps if step["op"] == "linear"]
    if len({numbering(layer.rpartition(".")[0])[0] for layer in layers}) > 1:
        raise Unreadable(
            f"the layers {listed(layers)} lie in different modules, so they may not form one chain",
            f"If they do, say --arch chain. {_REMEDY}",
        )
    return replace(stack, notes=(), assumption=stack.assumption or _guess(stack.steps))


def confirmed_stack(store: Store) -> Architecture:
    try:
        layers = _dense_order(store)
        placements = _placements(store, layers)
    except NetcapError as error:
        # An error with a remedy of its own is about a damaged tensor, unless that is only quantized.
        is_quantized = any(tensor.shape and "float" not in tensor.type_name for tensor in store.tensors.values())
        kind = NetcapError if error.remedy and not is_quantized else Unreadable
        raise kind(f"the file holds no graph, and {error.cause}", error.remedy or _REMEDY) from None
    norm_after = {placement.after: norm for norm, placement in placements.items()}
    steps: list[Step] = [{"op": "flatten"}]
    for layer in (None, *layers):
        relu = [{"op": "relu", "name": f"relu({layer})"}] if layer is not None and layer != layers[-1] else []
        norm = [{"op": "batch_norm", "weights": norm_after[layer]}] if layer in norm_after else []
        steps += [] if layer is None else [{"op": "linear", "weights": layer}]
        steps += relu + norm if norm and placements[norm_after[layer]].follows_relu else norm + relu
    if steps[-1]["weights"] not in ("", "input"):
        steps[-1]["name"] = steps[-1]["weights"]
    doubt = _norm_doubt(placements)
    return Architecture(
        "the chain",
        steps,
        (1, modules.weight_shape(store, layers[0])[1]),
        notes=[] if doubt else [f"The graph is the chain {_summary(steps)}, with ReLU between the layers."],
        assumption=f"{_guess(steps)} {doubt}" if doubt else None,
    )


def _summary(steps: Sequence[Step]) -> str:
    names = [step["weights"] or "(unnamed)" for step in steps if "weights" in step]
    return " -> ".join(names if len(names) <= 16 else [*names[:8], f"({len(names) - 12} more)", *names[-4:]])


def _guess(steps: Sequence[Step]) -> str:
    return f"{_summary(steps)}: ReLU and no skips assumed."


def _norm_doubt(placements: Mapping[str, Placement]) -> str:
    doubtful = [norm for norm, placement in placements.items() if not placement.certain]
    if not doubtful:
        return ""
    return f"Batch norm {listed(doubtful)} is assumed to come before the ReLU; only an architecture file settles that."


def _dense_order(store: Store) -> list[str]:
    widths = {}
    for module in modules.module_names(store):
        shape = modules.weight_shape(store, module)
        if modules.is_batch_norm(store, module):
            modules.batch_norm(store, module)
        elif len(shape) > 2:
            raise NetcapError(f"the strides, padding and pooling around the convolution {module!r} are not in it")
        elif len(shape) == 2:
            modules.weighted(store, module)
            widths[module] = (shape[0], shape[1])
    if unused := store.unused():
        raise NetcapError(f"no dense layer or batch norm uses the tensors {listed(unused)}")
    if not widths:
        raise NetcapError("it has no dense layer")
    return only_order(widths)


def _placements(store: Store, layers: list[str]) -> dict[str, Placement]:
    norms = [module for module in modules.module_names(store) if modules.is_batch_norm(store, module)]
    placements = {norm: place_norm(store, norm, layers) for norm in norms}
    if len({placement.after for placement in placements.values()}) < len(norms):
        raise NetcapError(f"two of the batch norms {listed(norms)} seem to follow the same layer")
    return placements


def place_norm(store: Store, norm: str, layers: Sequence[str]) -> Placement:
    stem, numbers = numbering(norm)
    sequence = {numbering(layer)[1]: layer for layer in layers if numbering(layer)[0] == stem}
    before = max((own for own in sequence if own < numbers), default=None)
    after = min((own for own in sequence if own > numbers), default=None)
    if before is not None:
        gap_before, gap_after = _has_gap(before, numbers), after is not None and _has_gap(numbers, after)
        if sequence[before] == layers[-1]:
            return Placement(layers[-1], certain=not gap_before)
        return Placement(sequence[before], gap_before and not gap_after, gap_before != gap_after)
    if after is not None and sequence[after] == layers[0]:
        return Placement(None, certain=not _has_gap(numbers, after))
    width = modules.batch_norm(store, norm).mean.size
    fitting = [layer for layer in layers if modules.weight_shape(store, layer)[0] == width]
    if len(fitting) > 1:
        fitting = [layer for layer in fitting if numbering(layer)[1] == numbers]
    if len(fitting) != 1:
        raise NetcapError(f"neither names nor shapes say which layer the batch norm {norm!r} follows")
    return Placement(fitting[0])


def _has_gap(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Whether a module without weights lies between two numbers of one sequence."""
    return bool(first) and len(first) == len(second) and first[:-1] == second[:-1] and second[-1] - first[-1] > 1


@dataclass(frozen=True)
class _Start:
    """The first layers of an order, and whether another order of the same layers ends at the same width."""

    layer: str
    before: _Start | None
    ambiguous: bool


def only_order(widths: Mapping[str, tuple[int, int]]) -> list[str]:
    """The only order of the layers that fits their numbers and their widths (out, in)."""
    by_stem: dict[str, list[str]] = defaultdict(list)
    for layer in sorted(widths, key=numbering):
        by_stem[numbering(layer)[0]].append(layer)
    sequences = list(by_stem.values())
    ambiguity = NetcapError(f"neither names nor shapes give the order of the layers {listed(widths)}")
    if len(set(map(numbering, widths))) < len(widths):
        raise ambiguity

    # A state is how many layers of each sequence are placed, and the width at the end.
    states: dict[tuple[tuple[int, ...], int | None], _Start | None] = {((0,) * len(sequences), None): None}
    visited = 0
    for _ in widths:
        previous, states = states, {}
        for (placed, width), start in previous.items():
            visited += len(sequences)
            if visited > _MOST_STATES:
                raise ambiguity
            for i, sequence in enumerate(sequences):
                if placed[i] < len(sequence) and width in (None, widths[layer := sequence[placed[i]]][1]):
                    state = ((*placed[:i], placed[i] + 1, *placed[i + 1 :]), widths[layer][0])
                    states[state] = _Start(layer, start, state in states or bool(start and start.ambiguous))
    if not states:
        raise NetcapError(f"the shapes of the layers {listed(widths)} do not form one chain")
    end, *others = states.values()
    if others or (end and end.ambiguous):
        raise ambiguity
    order = []
    while end:
        order.append(end.layer)
        end = end.before
    return order[::-1]
