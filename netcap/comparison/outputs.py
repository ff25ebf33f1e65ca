"""How far a model's outputs and predictions lie from another's, on the same examples."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from netcap.engine.sketch import distance, norm_of
from netcap.errors import NetcapError, listed
from netcap.quantity import Quantity, ln
from netcap.report import DataSummary, OutputSketch

Outputs = tuple[OutputSketch, ...]

# A spread below this share of an output's norm is rounding, and a sketch cannot resolve it.
_LEAST_SPREAD = 1e-7


def compare_outputs(own: DataSummary, old: DataSummary, other: str) -> OutputComparison:
    """Compares a model's results with the `old` ones. `other` says whose those are, for messages."""
    if own.identity != old.identity:
        if own.is_probes and old.is_probes:
            how = f"in shape, {own.probe_shapes} against {old.probe_shapes}"
            if own.probe_shapes == old.probe_shapes:
                how = "in their number or kind, the size of a table, or their range"
            raise NetcapError(
                f"its probes are not those of {other}: the inputs differ {how}",
                "Give an --input-shape that both take and the same --box, or give examples with --data.",
            )
        raise NetcapError(
            f"{other} took its outputs on other data", "Give the same, with only the inputs that both take."
        )
    return OutputComparison(own, old, other)


@dataclass(frozen=True)
class OutputComparison:
    """Each result is computed when it is read. Those about the drift raise NetcapError if there is none."""

    own: DataSummary
    old: DataSummary
    other: str

    @property
    def drift(self) -> Quantity:
        """The distance between the outputs over the old one's spread, for the worst output."""
        return self._worst[0]

    @property
    def output(self) -> str:
        return self._worst[1]

    @property
    def constant_drift(self) -> Quantity:
        """The drift of the model that always gives the old outputs' means."""
        scales = [self._scale(*pair) for pair in self._pairs]
        return Quantity(max(ln(variation / spread) for spread, variation in scales))

    @property
    def unchecked(self) -> list[str]:
        """The outputs of an export that the transformers model does not return."""
        compared = {output.name for pair in self._pairs for output in pair}
        exports = [each.outputs or () for each in (self.own, self.old) if each.runtime != "transformers"]
        return [output.name for outputs in exports for output in outputs if output.name not in compared]

    @property
    def why_no_disagreement(self) -> str | None:
        if self.own.predictions is None:
            return self.own.why_no_predictions or "the model predicts no classes"
        if self.old.predictions is None:
            return f"{self.other} has no predictions"
        if len(set(self.old.predictions)) == 1:
            return f"{self.other} predicts one class for all examples, so a constant model would agree with it"
        return None

    @property
    def disagreement(self) -> Quantity | None:
        """The share of the examples on which the predictions differ."""
        if self.why_no_disagreement:
            return None
        pairs = zip(self.own.predictions or (), self.old.predictions or (), strict=True)
        return Quantity(ln(sum(own != old for own, old in pairs) / self.own.examples))

    @property
    def constant_disagreement(self) -> float:
        """That of the model that always gives the commonest of the old predictions."""
        return 1 - max(Counter(self.old.predictions).values(), default=0) / self.old.examples

    @cached_property
    def _worst(self) -> tuple[Quantity, str]:
        drifts = []
        for own, old in self._pairs:
            spread, _ = self._scale(own, old)
            assert own.sketch
            assert old.sketch
            drifts.append((Quantity(ln(distance(own.sketch, old.sketch)) - ln(spread)), own.name))
        return max(drifts)

    @cached_property
    def _pairs(self) -> list[tuple[OutputSketch, OutputSketch]]:
        """Outputs are matched by name, or else by order."""
        by_name = set(self.own.inputs) == set(self.old.inputs)
        own, old = ((each.outputs_by_name if by_name else None) or each.outputs or () for each in (self.own, self.old))
        if not own:
            raise NetcapError("output_drift needs an output of floats, and there is none", "Name one with --output.")
        if old and self.old.runtime == "transformers":
            old, own = _shared_outputs(old, own)
        elif old and self.own.runtime == "transformers":
            own, old = _shared_outputs(own, old)
        elif {each.name for each in own} == {each.name for each in old}:
            own, old = (tuple(sorted(outputs, key=lambda each: each.name)) for outputs in (own, old))
        if [each.entries for each in own] != [each.entries for each in old]:
            ours, theirs = (listed(f"{each.name!r} ({each.entries:,})" for each in outputs) for outputs in (own, old))
            raise NetcapError(
                f"its float outputs and their sizes are {ours}, and those of {self.other} {theirs or 'none'}",
                "Pick outputs that both have with --output, or make a model with these outputs the reference.",
            )
        return list(zip(own, old, strict=True))

    def _scale(self, own: OutputSketch, old: OutputSketch) -> tuple[float, float]:
        """The old output's spread and variation. Where a baseline holds none, the model's own serve."""
        if not (own.sketch and old.sketch):
            where = f", in {self.other}" if own.sketch else ""
            raise NetcapError(
                f"the output {own.name!r} is not finite on some examples{where}",
                "The model overflows or has diverged. Check that its inputs are scaled as in training.",
            )
        source, sketch, whose = (own, own.sketch, "the model") if old.spread is None else (old, old.sketch, self.other)
        if not (source.spread and source.variation) or source.spread < _LEAST_SPREAD * norm_of(sketch):
            raise NetcapError(
                f"output_drift has no scale: the output {source.name!r} of {whose} does not vary over the examples",
                "Give more or other examples with --data, or pick another output with --output.",
            )
        return source.spread, source.variation


def _shared_outputs(folder: Outputs, export: Outputs) -> tuple[Outputs, Outputs]:
    """The outputs that a transformers model and an export share by name, or else the first of each."""
    named = {each.name: each for each in export}
    pairs = [(each, named[each.name]) for each in folder if each.name in named]
    if folder[0].name not in named and all(each.name != export[0].name for each in folder):
        pairs.append((folder[0], export[0]))
    return tuple(first for first, _ in pairs), tuple(second for _, second in pairs)
