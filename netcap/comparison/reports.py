"""The one comparison of two reports, which `compare` shows and `check` holds to limits."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from netcap.comparison.drift import drift_of
from netcap.comparison.outputs import output_drift
from netcap.comparison.pairing import Pairing
from netcap.comparison.result import ComparedReport, Drift, LayerMove
from netcap.errors import NetcapError, as_netcap_error
from netcap.options import is_ignored
from netcap.report import LayerReport, Report

_MOST_MOVES = 3
_UNMOVED = 1e-9


@dataclass(frozen=True)
class Comparison:
    """A model's report beside an older one, which `title` names. Each part is computed on first use."""

    own: Report
    old: Report
    title: str

    @cached_property
    def layer_pairs(self) -> list[tuple[LayerReport, LayerReport]]:
        old = _by_place(self.old.layers)
        return [(layer, old[place]) for place, layer in _by_place(self.own.layers).items() if place in old]

    @cached_property
    def layer_difference(self) -> str | None:
        """Why some layers have no partner."""
        if len(self.own.layers) != len(self.old.layers):
            return f"the model has {len(self.own.layers)}, and the baseline {len(self.old.layers)}"
        for own, old in zip(self.own.layers, self.old.layers, strict=True):
            if (old.level, old.units) != (own.level, own.units):
                return (
                    f"{own.name!r} has {own.units:,} units on level {own.level}, "
                    f"where the baseline has {old.units:,} on level {old.level}"
                )
        return None

    @property
    def moved_layers(self) -> tuple[LayerMove, ...]:
        """The layers whose norm with bias changed by the largest factor, up or down."""
        moves = [LayerMove(a.name, a.level, a.norm_with_bias.ratio_to(b.norm_with_bias)) for a, b in self.layer_pairs]

        def distance(move: LayerMove) -> float:
            return math.inf if move.ratio is None else abs(move.ratio.ln)

        return tuple(sorted((m for m in moves if distance(m) > _UNMOVED), key=distance, reverse=True)[:_MOST_MOVES])

    @cached_property
    def pairing(self) -> Pairing:
        """The stored tensors of the two. The model's --ignore applies to the old ones too."""
        old = [tensor for tensor in self.old.tensors or () if not is_ignored(tensor.name, self.own.options.ignore)]
        return Pairing(self.own.tensors or (), old, (self.own.format, self.old.format))

    @cached_property
    def drift(self) -> Drift:
        return drift_of(self.pairing)


def _by_place(layers: Sequence[LayerReport]) -> dict[tuple[int, int, int], LayerReport]:
    """The layers by level, order on the level and size, because exporters choose names freely."""
    seen = Counter[int]()
    places = {}
    for layer in layers:
        places[layer.level, seen[layer.level], layer.units] = layer
        seen[layer.level] += 1
    return places


def against_first(outcomes: Iterable[Report | NetcapError]) -> Iterator[ComparedReport | NetcapError]:
    """Each report with its differences from the first."""
    first = None
    for outcome in outcomes:
        first = first or outcome
        if isinstance(outcome, NetcapError):
            yield outcome
        elif isinstance(first, NetcapError):
            yield ComparedReport(**vars(outcome), ratios=dict.fromkeys(outcome.measures))
        else:
            try:
                yield _compared(Comparison(outcome, first, first.path))
            except NetcapError as error:
                yield as_netcap_error(error, outcome.path)


def _compared(comparison: Comparison) -> ComparedReport:
    report, first, drift = comparison.own, comparison.old, None
    ratios = {
        name: own and (base := first.measures.get(name)) and own.ratio_to(base) for name, own in report.measures.items()
    }
    notes, warnings = list(report.notes), list(report.warnings)
    if list(report.input_shapes.values()) != list(first.input_shapes.values()):
        notes.append("The input shape differs from the first model's, and the measures depend on it.")
    if (report.data_identity, report.init_identity) != (first.data_identity, first.init_identity):
        notes.append("The data or --init differs from what the first model was measured with.")
    if comparison.layer_difference:
        notes.append("The layers differ from the first model's; only those of equal level, order and size are matched.")
    if report.tensors is not None:
        comparison.pairing.require_complete(report.options, first.path)
        drift = comparison.drift
        if warning := comparison.pairing.warning:
            notes, warnings = [*notes, warning], [*warnings, warning]
        if report.data and report.data.outputs and first.data and report.data_identity == first.data_identity:
            drift = replace(drift, outputs=output_drift(report.data.outputs, first.data.outputs or (), first.path)[0])
        elif report.data:
            notes.append("output_drift is null: it needs an output of floats, and the same data for both models.")
    report = replace(report, notes=tuple(notes), warnings=tuple(warnings))
    return ComparedReport(**vars(report), ratios=ratios, moved=comparison.moved_layers, drift=drift)
