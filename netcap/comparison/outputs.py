"""How far a model's outputs lie from another's, estimated from their sketches."""

from __future__ import annotations

from collections.abc import Sequence

from netcap.engine.sketch import distance, norm_of
from netcap.errors import NetcapError, listed
from netcap.quantity import Quantity, ln
from netcap.report import OutputSketch


def output_drift(own: Sequence[OutputSketch], old: Sequence[OutputSketch], other: str) -> tuple[Quantity, str]:
    """That of the worst output, and its name. Outputs are matched by name, or else by order."""
    if not own:
        raise NetcapError("output_drift needs an output of floats, and there is none", "Name one with --output.")
    if {each.name for each in own} == {each.name for each in old}:
        own, old = (sorted(outputs, key=lambda each: each.name) for outputs in (own, old))
    if [each.entries for each in own] != [each.entries for each in old]:
        ours, theirs = (listed(f"{each.name!r} ({each.entries:,})" for each in outputs) for outputs in (own, old))
        raise NetcapError(
            f"its float outputs and their sizes are {ours}, and those of {other} {theirs or 'none'}",
            "Pick outputs that both have with --output, or make a model with these outputs the reference.",
        )
    return max((_output_drift(*pair, other), pair[0].name) for pair in zip(own, old, strict=True))


def _output_drift(own: OutputSketch, old: OutputSketch, other: str) -> Quantity:
    if not (own.sketch and old.sketch):
        where = f", in {other}" if own.sketch else ""
        raise NetcapError(
            f"the output {own.name!r} is not finite on some examples{where}",
            "The model overflows or has diverged. Check that x is scaled as in training.",
        )
    drift = Quantity(ln(distance(own.sketch, old.sketch))).ratio_to(Quantity(ln(norm_of(old.sketch))))
    if drift is None:
        raise NetcapError(
            f"the output {old.name!r} of {other} is 0 on all examples, so its drift is not finite",
            "Compare with a good model, or give other examples.",
        )
    return drift
