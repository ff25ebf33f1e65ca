"""The one comparison of two reports, which `compare` shows and `check` holds to limits."""

from __future__ import annotations

import math
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from netcap.comparison.patterns import MayChange
from netcap.comparison.result import Change, LayerMove
from netcap.comparison.settings import changed_names, changed_settings, changed_types
from netcap.comparison.tensors import TensorComparison
from netcap.errors import NetcapError, listed
from netcap.options import is_ignored
from netcap.report import FORMAT_VERSION, LayerReport, Report

_MOST_MOVES = 3
_UNMOVED = 1e-9
_CONVERTED = "For a converted copy, whose tensors do not match, limit the ratio of `layers`, or `output_drift`."


@dataclass(frozen=True)
class Comparison:
    """A model's report beside an older one, which `title` names. Each part is computed on first use."""

    own: Report
    old: Report
    title: str
    may_change: MayChange = field(default_factory=lambda: MayChange(()))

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
    def tensors(self) -> TensorComparison:
        """The model's --ignore applies to the old tensors too."""
        old = [tensor for tensor in self.old.tensors or () if not is_ignored(tensor.name, self.own.options.ignore)]
        by_order = self.own.format == self.old.format == "onnx" and self.old.format_version < FORMAT_VERSION
        return TensorComparison(self.own.tensors or (), old, self.may_change, by_order)

    @cached_property
    def changes(self) -> tuple[Change, ...]:
        """The settings that differ, but for those that may. There are none unless both reports have settings."""
        if self.own.settings is None or self.old.settings is None:
            return ()
        found = [*changed_settings(self.own.settings, self.old.settings, self.tensors), *changed_types(self.tensors)]
        # The names in an object in memory concern no loader.
        if not self._in_memory:
            found += changed_names(self.tensors, self.own.options.prefix)
        return tuple(change for change in found if not self.may_change.setting(change.name))

    @property
    def _in_memory(self) -> bool:
        """Whether one of the two was no file, and so has a name like <state dict>."""
        return any(report.path.startswith("<") for report in (self.own, self.old))

    def patterns(self, far: Sequence[str] = ()) -> list[str]:
        """The entries of may_change that allow the tensors without a partner, and these others."""
        return self.tensors.patterns(
            far, [each.name for report in (self.own, self.old) for each in report.settings or ()]
        )

    def require_complete(self) -> None:
        """Raises unless each tensor has a partner or may lack one, and none that may change is all 0."""
        if self.tensors.unmatched.by_reason:
            raise NetcapError(
                f"its tensors do not match those of {self.title} ({self.tensors.unmatched})", self._remedy()
            )
        if zeroed := self.tensors.zeroed_but_free:
            raise NetcapError(
                f"these tensors may change, but are all 0: {listed(map(repr, zeroed))}",
                "They were probably never trained or loaded. If it is meant, leave them out with --ignore.",
            )
        if not any(own.sketch and own.size for own, _ in self.tensors.pairs) and not self.own.settings:
            raise NetcapError(
                "the model has no stored tensor to compare", "Check --prefix and --ignore, or limit output_drift."
            )

    def _remedy(self) -> str:
        if self.old.format_version < FORMAT_VERSION and any("/" in each.key for each in self.own.tensors or ()):
            return (
                "An earlier netcap did not read subfolders. Record the model again: `netcap check --update-baseline`."
            )
        if self.tensors.is_another_model:
            return _CONVERTED
        advice = self.may_change.remedy(self.patterns())
        if self.tensors.unmatched.new and not self._in_memory:
            command = shlex.join(["netcap", "budget", self.own.path, "--reference", self.old.path])
            advice = (
                f"For a new head on a base, `{command} > netcap.toml` writes a gate that checks the head too. {advice}"
            )
        return f"{advice} {_CONVERTED}" if "onnx" in (self.own.format, self.old.format) else advice


def _by_place(layers: Sequence[LayerReport]) -> dict[tuple[int, int, int], LayerReport]:
    """The layers by level, order on the level and size, because exporters choose names freely."""
    seen = Counter[int]()
    places = {}
    for layer in layers:
        places[layer.level, seen[layer.level], layer.units] = layer
        seen[layer.level] += 1
    return places
