"""Cuts off the final softmax or sigmoid, so that a network is measured up to its scores."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from netcap.errors import NetcapError, listed
from netcap.loaders.reach import reaching

# ClassifierHead is the label and the transform of a LinearClassifier. A ZipMap only puts labels on scores.
HEADS = {"Softmax", "LogSoftmax", "Sigmoid", "Tanh", "ArgMax", "ClassifierHead", "ZipMap"}
_JOINS = {"Add", "Sub", "Mul", "Div", "Sum", "Mean", "Pow"}
_TOTALS = {"ReduceSum", "ReduceMean", "AveragePool", "GlobalAveragePool"}
# Unsupported operators that hold or hide weights count too, so that they are refused rather than cut off.
_WEIGHTED = re.compile(
    r"Gemm|MatMul|Conv|Einsum|Attention|Linear(Classifier|Regressor)|TreeEnsemble|^SVM|^(LSTM|GRU|RNN|If|Loop|Scan)\b"
)
USE_TENSORS = "`netcap tensors` lists the norm of each stored tensor."


@dataclass(frozen=True, eq=False)
class Wire:
    """An operator, by its ONNX name, with the computed tensors that it reads and writes."""

    operator: str
    reads: Sequence[str]
    writes: Sequence[str]
    view: bool = False
    # It multiplies by a constant of several entries.
    scales_entries: bool = False
    # It only presents a head's result, as a lookup of labels does.
    presents: bool = False

    @property
    def weighted(self) -> bool:
        return bool(_WEIGHTED.search(self.operator))


class Unreadable(NetcapError):
    """A refusal that concerns only some tensors, and those that are computed from them."""

    tensors: Sequence[str] = ()

    def at(self, tensors: Iterable[str]) -> Unreadable:
        self.tensors = list(tensors)
        return self


@dataclass(frozen=True)
class Cut:
    # The tensors that are outputs once the heads are gone.
    outputs: list[str]
    # The heads and all that follows them, in order.
    removed: list[Wire]

    @property
    def notes(self) -> list[str]:
        if not self.removed:
            return []
        rest = dict.fromkeys(wire.operator for wire in self.removed if wire.operator not in HEADS)
        following = f", with what follows it ({listed(rest)})" if rest else ""
        unseen = " No number shows a change in that part." if self._hides_more else ""
        heads = listed(_heads_of(self.removed))
        return [f"The final {heads} was cut off{following}: the numbers describe the scores before it.{unseen}"]

    @property
    def warnings(self) -> list[str]:
        return self.notes if self._hides_more else []

    @property
    def _hides_more(self) -> bool:
        return not all(wire.operator in HEADS or wire.view or wire.presents for wire in self.removed)

    def fault_by_names(self) -> NetcapError | None:
        """For a loader that does not follow the values: only one Tanh or Sigmoid is known to keep predictions."""
        followers = set[str]()
        for wire in self.removed:
            is_first = followers.isdisjoint(wire.reads)
            if not (wire.view or (is_first and wire.operator in ("Tanh", "Sigmoid"))):
                return prediction_fault(
                    f"{wire.operator} at {wire.writes[0]!r} is not known to keep them", self.outputs
                )
            followers.update(wire.writes)
        return None


def find_heads(wires: Sequence[Wire], outputs: Sequence[str]) -> Cut:
    """The wires are in order."""
    if not any(wire.operator in HEADS for wire in wires):
        return Cut(list(dict.fromkeys(outputs)), [])
    wires = reaching(wires, outputs)
    hidden = before_weights(wires)
    removed: list[Wire] = []
    # For each removed tensor, the surviving tensors that it comes from.
    scores: dict[str, list[str]] = {}
    for wire in wires:
        follows = any(name in scores for name in wire.reads)
        is_head = wire.operator in HEADS and hidden.isdisjoint(wire.writes)
        if not (follows or is_head):
            continue
        if follows and wire.operator in _JOINS and not all(name in scores for name in wire.reads):
            raise Unreadable(
                f"{wire.operator} joins the result of {listed(_heads_of(removed))} with another computed tensor at "
                f"{wire.writes[0]!r}: that is a gate, a residual branch or an unknown activation, not a head",
                f"These measures are not defined for it. {USE_TENSORS}",
            ).at(wire.writes)
        removed.append(wire)
        sources = list(dict.fromkeys(score for name in wire.reads for score in scores.get(name, [name])))
        scores.update(dict.fromkeys(wire.writes, sources))
    return Cut(list(dict.fromkeys(score for name in outputs for score in scores.get(name, [name]))), removed)


def before_weights(wires: Sequence[Wire]) -> set[str]:
    """The tensors that reach weights. A scale for each entry that a total follows is a matrix product spelled out."""
    found, before_total = set[str](), set[str]()
    for wire in reversed(wires):
        is_totalled = not before_total.isdisjoint(wire.writes)
        if is_totalled or wire.operator in _TOTALS:
            before_total.update(wire.reads)
        if wire.weighted or (wire.scales_entries and is_totalled) or not found.isdisjoint(wire.writes):
            found.update(wire.reads)
    return found


def _heads_of(removed: Sequence[Wire]) -> list[str]:
    return list(dict.fromkeys(wire.operator for wire in removed if wire.operator in HEADS))


def prediction_fault(why: str, instead: Sequence[str]) -> NetcapError:
    return NetcapError(
        f"what was cut off with the head may change the predictions: {why}",
        f"If the largest entry of {instead[0]!r}, or the sign of a single one, is the prediction that you mean, "
        f"give {output_flags(instead[:1])}.",
    )


def output_flags(names: Iterable[str]) -> str:
    return " ".join(f"--output {shlex.quote(name)}" for name in names)


def output_note(names: Iterable[str]) -> str:
    return f"The model was measured up to {listed(map(repr, names))}, in place of its own outputs (--output)."
