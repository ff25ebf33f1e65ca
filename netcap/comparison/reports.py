"""How one model differs from another."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from netcap.comparison.drift import drift_of
from netcap.comparison.outputs import output_drift
from netcap.comparison.pairing import Pairing
from netcap.comparison.result import ComparedReport, LayerMove
from netcap.errors import NetcapError, as_netcap_error
from netcap.report import LayerReport, Report

_MOST_MOVES = 3
_UNMOVED = 1e-9


def _by_place(layers: Sequence[LayerReport]) -> dict[tuple[int, int, int], LayerReport]:
    """The layers by level, order on the level and size, because exporters choose names freely."""
    seen = Counter[int]()
    places = {}
    for layer in layers:
        places[layer.level, seen[layer.level], layer.units] = layer
        seen[layer.level] += 1
    return places


def moved_layers(before: Sequence[LayerReport], after: Sequence[LayerReport]) -> tuple[LayerMove, ...]:
    """The matching layers whose norm with bias changed by the largest factor, up or down."""
    old = _by_place(before)
    moves = [
        LayerMove(layer.name, layer.level, layer.norm_with_bias.ratio_to(old[place].norm_with_bias))
        for place, layer in _by_place(after).items()
        if place in old
    ]

    def distance(move: LayerMove) -> float:
        return math.inf if move.ratio is None else abs(move.ratio.ln)

    return tuple(sorted((m for m in moves if distance(m) > _UNMOVED), key=distance, reverse=True)[:_MOST_MOVES])


def against_first(outcomes: Iterable[Report | NetcapError]) -> Iterator[ComparedReport | NetcapError]:
    first = None
    for outcome in outcomes:
        first = first or outcome
        if isinstance(outcome, NetcapError):
            yield outcome
        elif isinstance(first, NetcapError):
            yield ComparedReport(**vars(outcome), ratios=dict.fromkeys(outcome.measures))
        else:
            try:
                yield _with_drift(_compared(outcome, first), first)
            except NetcapError as error:
                yield as_netcap_error(error, outcome.path)


def _compared(report: Report, first: Report) -> ComparedReport:
    ratios = {
        name: own and (base := first.measures.get(name)) and own.ratio_to(base) for name, own in report.measures.items()
    }
    notes = list(report.notes)
    if list(report.input_shapes.values()) != list(first.input_shapes.values()):
        notes.append("The input shape differs from the first model's, and the measures depend on it.")
    if (report.data_identity, report.init_identity) != (first.data_identity, first.init_identity):
        notes.append("The data or --init differs from what the first model was measured with.")
    if _by_place(report.layers).keys() != _by_place(first.layers).keys():
        notes.append("The layers differ from the first model's; only those of equal level, order and size are matched.")
    report = replace(report, notes=tuple(notes))
    return ComparedReport(**vars(report), ratios=ratios, moved=moved_layers(first.layers, report.layers))


def _with_drift(report: ComparedReport, first: Report) -> ComparedReport:
    if report.tensors is None or first.tensors is None:
        return report
    pairing = Pairing(report.tensors, first.tensors, (report.format, first.format))
    pairing.require_complete(report.options, first.path)
    notes, outputs = [pairing.warning] if pairing.warning else [], None
    if report.data and report.data.outputs and first.data and report.data_identity == first.data_identity:
        outputs, _ = output_drift(report.data.outputs, first.data.outputs or (), first.path)
    elif report.data_identity:
        notes.append("output_drift is null: it needs an output of floats, and the same data for both models.")
    return replace(
        report,
        drift=replace(drift_of(pairing), outputs=outputs),
        notes=(*report.notes, *notes),
        warnings=(*report.warnings, *filter(None, [pairing.warning])),
    )
