"""Finds a cell for a model and its training sample, and computes that cell's certificate."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from netcap.certificates.binomial import chernoff_limit, divergence
from netcap.certificates.cell.margins import IntervalClassifier
from netcap.certificates.cell.search import CellSearch, Examples, Grids, least_margins
from netcap.certificates.cell.structure import nodes_to_scores, structure_bits, why_no_rule
from netcap.certificates.faithful import USE_HELD_OUT
from netcap.certificates.problem import Problem
from netcap.certificates.result import Certificate
from netcap.errors import NetcapError
from netcap.graph.walk import part_of
from netcap.relaxation.lowering import entries_per_example
from netcap.relaxation.parameters import parameters_of
from netcap.weights.tensors import Array, Tensor

# Beyond these, intervals would need too much memory, or their steps would leave the range of float64.
_MOST_PARAMETERS = 2**22
_MOST_ENTRIES_PER_EXAMPLE = 2**24
_LARGEST_PARAMETER = 2.0**200
# An entry below this share of its tensor's largest may cost next to nothing.
_NEGLIGIBLE = 2.0**-8
_USUAL_BITS_PER_PARAMETER = 10
# One trial of the search reads about this many numbers. A pass that reads more than the second count is slow.
_TRIAL_ENTRIES = 2**24
_SLOW_PASS_ENTRIES = 2**29
_ASSUMPTION = (
    "The bits pay for all that the model holds: parameters, operators, wiring, sizes and tables. What lies outside it "
    "was not chosen with these examples: the features in x, their scaling, and the numbering of the classes in y."
)


def objection(problem: Problem) -> NetcapError | None:
    """Why the method does not apply, if it does not."""
    reason = why_no_rule(problem.on_data.model.graph)
    return NetcapError(reason, USE_HELD_OUT) if reason else None


def certificate(problem: Problem) -> Certificate:
    model = problem.on_data.model
    nodes = nodes_to_scores(model.graph)
    tensors, entries = [parameter.tensor for parameter in parameters_of(nodes)], entries_per_example(nodes)
    largest = [max(float(block.max()) for block in _sizes(tensor)) for tensor in tensors]
    count = sum(
        int(np.count_nonzero(block > _NEGLIGIBLE * top))
        for tensor, top in zip(tensors, largest, strict=True)
        for block in _sizes(tensor)
    )
    stored_bits = sum(8 * tensor.dtype.itemsize * tensor.size for tensor in tensors)

    def abandoned(reason: str) -> Certificate:
        result = replace(_from_shares(problem, problem.errors / problem.examples, math.inf), bits=stored_bits)
        return _with_advice(problem, replace(result, abandoned=reason), count, _USUAL_BITS_PER_PARAMETER * count)

    if count > problem.examples:
        return abandoned(f"the network has more parameters than there are examples: {count:,}")
    if sum(tensor.size for tensor in tensors) > _MOST_PARAMETERS or entries > _MOST_ENTRIES_PER_EXAMPLE:
        return abandoned("the network is too large to be run in intervals")
    if max(largest, default=0.0) > _LARGEST_PARAMETER:
        return abandoned(f"a parameter exceeds {_LARGEST_PARAMETER:.0e}")
    if problem.errors == problem.examples:
        return abandoned("the network gets every example wrong")

    network, fixed_bits = IntervalClassifier(model.graph), structure_bits(model)
    examples = Examples.of(problem.on_data.sample.inputs, problem.labels, problem.margins)
    # Each rival class may need a way back of its own, and about one in ten does.
    work = entries * math.ceil(nodes[-1].size / 10)
    tried = min(max(_TRIAL_ENTRIES // work, 64), 8000)
    search = CellSearch(network, examples, lambda share, bits: _limit(problem, share, fixed_bits + bits), tried)
    best = search.best(part_of(problem.progress, 0.2, 0.5))
    if best.objective > 1.05 * problem.constant_error and work * problem.examples > _SLOW_PASS_ENTRIES:
        return abandoned("on a part of the sample, no cell came near a useful bound")

    margins = least_margins(network, best.grids, examples, examples.order, progress=part_of(problem.progress, 0.5, 1))
    doubtful, bits = problem.errors + int(np.count_nonzero(margins <= 0)), code_length(fixed_bits, best.grids)
    result = _from_shares(problem, doubtful / problem.examples, bits)
    coded = sum(int(np.count_nonzero(grid.signs)) for grid in best.grids.values())
    return _with_advice(problem, replace(result, bits=bits), coded, bits)


def code_length(fixed_bits: float, grids: Grids) -> int:
    """The bits that describe a cell, rounded up by more than the error of the logarithms."""
    return math.ceil((fixed_bits + sum(grid.bits for grid in grids.values())) * (1 + 1e-9))


def _sizes(tensor: Tensor) -> Iterator[Array]:
    """The absolute values, a block at a time."""
    for block in tensor.blocks():
        sizes = np.abs(block.astype(np.float64))
        if not np.isfinite(sizes).all():
            raise tensor.not_finite()
        yield sizes


def _nats(problem: Problem, bits: float) -> float:
    return bits * math.log(2) - problem.log_delta


def _limit(problem: Problem, doubtful: float, bits: float) -> float:
    return chernoff_limit(doubtful, _nats(problem, bits) / problem.examples)


def _from_shares(problem: Problem, doubtful: float, bits: float) -> Certificate:
    without_code = _limit(problem, doubtful, 0)
    terms = doubtful, _limit(problem, doubtful, bits) - without_code, without_code - doubtful
    return replace(problem.certificate("cell", *terms), assumptions=(_ASSUMPTION,))


def _with_advice(problem: Problem, result: Certificate, parameters: int, bits: int) -> Certificate:
    """The estimates keep the share of doubtful examples, and the bits for each parameter."""
    result = replace(result, parameters=parameters)
    if not result.vacuous or result.constant_error == 0:
        return result
    # If no number of examples would make up for that share, they assume a lower one.
    share = next(share for share in (result.margin_loss, result.sample_error, 0.0) if share < result.constant_error)
    room = divergence(share, result.constant_error)
    needed = math.floor(_nats(problem, bits) / room) + 1
    if needed <= problem.examples:
        return result
    affordable_bits = max(room * problem.examples + problem.log_delta, 0) / math.log(2)
    return replace(result, examples_needed=needed, parameters_allowed=int(parameters * affordable_bits / max(bits, 1)))
