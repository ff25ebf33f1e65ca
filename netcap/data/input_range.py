"""Checks the bounds' assumption about the inputs against the examples, or else against the inputs' types."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from decimal import ROUND_UP, Context

import numpy as np

from netcap.engine.logs import log_abs, log_norm
from netcap.graph.data_operations import DataOperation
from netcap.graph.nodes import Graph, Port
from netcap.options import Options
from netcap.weights.tensors import BLOCK_ENTRIES, Array

# 0.1 in float32 is a little more than 0.1.
_ROUNDING = 1 + 1e-6


def why_inputs_exceed(graph: Graph, options: Options, examples: Sequence[Array] | None) -> str | None:
    """Why the inputs do not lie within --input-bound and --input-norm, with the option to give. None if they may."""
    bound = options.largest_input
    assumed = f"the bounds are for inputs in [-{bound:g}, {bound:g}]"
    measured = {port.name for port in graph.without_data_operations().input_ports if port.node}
    if examples is None and not (options.input_bound or options.input_norm):
        for port in graph.input_ports:
            if port.name in measured and "int" in port.dtype and (reach := _reach_of_type(graph, port)) > _ROUNDING:
                advice = _rounded_up(reach) if reach < 2**17 else "B, the largest value that it can have"
                return f"the input {port.name!r} holds {port.dtype}, and {assumed}: give --input-bound {advice}"
    # Each lookup adds an input of 1.
    ones = np.ones((1, sum(node.size // node.shape[-1] for node in graph.encodings)))
    dual = 1 / (1 - 1 / options.p) if options.p > 1 else math.inf
    reach, norm = 0.0, 0.0
    for block in _rows(graph, examples, measured) if examples else [ones[:, :0]]:
        rows = np.hstack([block, ones.repeat(len(block), axis=0)]) if ones.size else block
        reach = max(reach, float(np.nanmax(np.abs(rows), initial=0)))
        if options.input_norm and rows.size:
            norm = max(norm, math.exp(log_norm(log_abs(np.nan_to_num(rows.astype(np.float64))), dual, axis=1).max()))
    inputs = "the inputs, with a 1 for each lookup," if ones.size else "the examples"
    if options.input_norm and norm > options.input_norm * _ROUNDING:
        return f"{inputs} exceed the norm {options.input_norm:g}: give --input-norm {_rounded_up(norm)} or more"
    if reach > bound * _ROUNDING:
        return f"{inputs} reach {reach:.6g}, and {assumed}: give --input-bound {_rounded_up(reach)} or more"
    return None


def _rows(graph: Graph, examples: Sequence[Array], names: set[str]) -> Iterator[Array]:
    """Blocks of examples, each as one row with the real values of the named inputs."""
    ports = [port for port in graph.input_ports if port.node]
    step = max(1, BLOCK_ENTRIES // sum(x[0].size for x in examples))
    for first in range(0, len(examples[0]), step):
        blocks = {port: x[first : first + step] for port, x in zip(ports, examples, strict=True)}
        rows = [_real(graph, port, x).reshape(len(x), -1) for port, x in blocks.items() if port.name in names]
        yield np.hstack(rows) if rows else np.zeros((1, 0))


def _real(graph: Graph, port: Port, values: Array) -> Array:
    """The values that an input stands for, which for quantized integers are others."""
    if values.dtype.kind != "f":
        values = values.astype(np.float64)
    for reader in graph.consumers[port.node] if port.node and "int" in port.dtype else ():
        if isinstance(reader.operation, DataOperation) and reader.operation.rounds:
            return reader.operation.compute(values)
    return values


def _reach_of_type(graph: Graph, port: Port) -> float:
    assert port.node
    limits = np.iinfo(port.dtype)
    ends = np.stack([np.full(port.node.shape, float(end)) for end in (limits.min, limits.max)])
    return float(np.abs(_real(graph, port, ends)).max())


def _rounded_up(value: float) -> str:
    return f"{float(Context(3, ROUND_UP).create_decimal(value / (1 + 1e-7))):g}"
