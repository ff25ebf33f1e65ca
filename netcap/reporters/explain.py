"""What `explain` shows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby, islice

from netcap.analyzers.explanation import Explanation, InputShare, LayerShares
from netcap.report import number_json
from netcap.reporters.document import Block, Column, Folded, Paragraph, Picture, Table
from netcap.reporters.draw_network import network
from netcap.reporters.formats import View
from netcap.reporters.pages import assumptions, cell, counted, opening, percent, shortened, warnings
from netcap.reporters.records import csv_lines

# A layer stands out if its effective units are below this part of its units.
_FEW = 0.25
_COLUMNS = (
    "Effective units: so many, with equal shares, would be as concentrated as the layer's. An idle unit lies on no "
    "path of nonzero weights."
)


class ExplanationView(View[Explanation]):
    def blocks(self, explanation: Explanation) -> Iterator[Block]:
        report = explanation.report
        yield from opening(report)
        yield from warnings(report.warnings)
        power = "" if report.options.p == 1 else f"Its power {report.options.p:g} is a sum over paths. "
        yield Paragraph(
            f"The path norm, phi with bias, is {cell(report.measures['phi_with_bias'])}. {power}A layer's share of it "
            "is on paths through the layer; the rest goes round it, or starts at a later bias."
        )
        shares = [sum(layer.share for layer in explanation.inputs)]
        shares += (layer.share for layer in explanation.shares if layer.level)
        yield Picture(lambda: network(report, shares))
        yield Folded("Layers, in numbers", [*_layers(explanation), Paragraph(_COLUMNS, "aside")])
        rows = [[_entry_name(entry), percent(entry.share)] for entry in explanation.top_inputs]
        yield Table([Column("largest inputs"), Column("share", True)], rows)
        yield assumptions(report)
        yield Paragraph(" ".join(islice(_findings(explanation), 2)), "strong")

    def page(self, explanation: Explanation) -> Iterator[Block]:
        *blocks, findings = self.blocks(explanation)
        start = len(list(opening(explanation.report)))
        yield from (*blocks[:start], findings, *blocks[start:])

    def csv(self, explanation: Explanation) -> Iterator[str]:
        report = explanation.report
        rows = [{"model": report.path, "p": number_json(report.options.p), **s.to_dict()} for s in explanation.shares]
        return csv_lines(list(rows[0]), rows)


def _entry_name(entry: InputShare) -> str:
    return f"{entry.name}{list(entry.index)}"


def _effective(layer: LayerShares) -> str:
    return f"{layer.effective_units:,.{0 if layer.effective_units >= 100 else 1}f}"


def _layers(explanation: Explanation) -> Iterator[Block]:
    titles = ("depth", "units", "share", "from its biases", "effective", "idle")
    rows = [
        [
            layer.name,
            str(layer.level),
            f"{layer.units:,}",
            "sigmoid only" if layer.only_computes_gates else percent(layer.share),
            percent(layer.bias_share) if layer.level else "-",
            _effective(layer),
            f"{layer.idle_units:,}",
        ]
        for layer in explanation.shares
    ]
    columns = [Column("layer"), *(Column(title, True) for title in titles)]
    return shortened(Table(columns, rows), "layers", "csv")


def _findings(explanation: Explanation) -> Iterator[str]:
    """What stands out, the most important first. There is always something to say."""
    layers = explanation.shares
    from_inputs = sum(layer.share for layer in explanation.inputs)
    if from_inputs < 0.5:
        most = max(layers, key=lambda layer: layer.bias_share)
        yield (
            f"Only {percent(from_inputs)} of phi starts at the inputs: the rest starts at biases, "
            f"{percent(most.bias_share)} at those of {most.name}."
        )
    most_idle = max(layers, key=lambda layer: layer.idle_units)
    if most_idle.idle_units:
        idle = sum(layer.idle_units for layer in layers)
        where = "" if idle == most_idle.idle_units else f", {most_idle.idle_units:,} of them"
        yield f"No path of nonzero weights passes through {counted(idle, 'unit')}{where} in {most_idle.name}."
    carrying = [layer for layer in layers if layer.share >= 0.01] or list(layers)
    narrowest = min(carrying, key=lambda layer: layer.effective_units / layer.units)
    amount = f"{narrowest.name}, where in effect {_effective(narrowest)} of {counted(narrowest.units, 'unit')} carry it"
    if narrowest.effective_units < _FEW * narrowest.units:
        yield f"phi is concentrated in {amount}."
    going_round, skipped = max(_going_round(layers), key=lambda pair: pair[0])
    if going_round >= 0.5:
        yield f"{percent(going_round)} of phi goes round {skipped.name}."
    if narrowest.effective_units >= _FEW * narrowest.units:
        yield f"phi is spread widely, even in {amount}."
    if from_inputs >= 0.5:
        yield f"{percent(from_inputs)} of it starts at the inputs."


def _going_round(layers: Sequence[LayerShares]) -> Iterator[tuple[float, LayerShares]]:
    """For each layer above the inputs, the share that starts on its level or below and does not pass through it."""
    started = 0.0
    for level, group in groupby(layers, key=lambda layer: layer.level):
        own = list(group)
        started += sum(layer.bias_share if level else layer.share for layer in own)
        yield from ((started - layer.share, layer) for layer in own if level and not layer.only_computes_gates)
