"""Compares the stored tensors of two models: which have no partner, and how far the others moved."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from netcap.comparison.drift import Causes, drift_between, is_unchanged
from netcap.comparison.pairing import Candidate, pair
from netcap.comparison.patterns import SHAPE, MayChange, patterns_for
from netcap.comparison.result import Drift, TensorMove, Unmatched
from netcap.engine.sketch import Sketcher, distance, encoded, norm_of
from netcap.parts import ComparableTensor
from netcap.quantity import Quantity, ln

Tensors = Sequence[ComparableTensor]
TensorPair = tuple[ComparableTensor, ComparableTensor]

# The cause of a move is looked for in this many tensors, from the largest drift down.
_MOST_EXPLAINED = 200
# How PyTorch names the parts of a weight that is pruned, normalized or parametrized.
_PART = re.compile(r"parametrizations\.(\w+)\.original\d*$|(\w+?)_(?:orig|v)$")


class TensorComparison:
    """A model's tensors beside a reference's. `by_order` is for ONNX files of which one has no places in its graph."""

    def __init__(self, own: Tensors, old: Tensors, may_change: MayChange, by_order: bool = False) -> None:
        self.own, self.old, self.may_change = own, old, may_change
        # An old baseline may hold a name in a plain form that netcap no longer gives it.
        keys = {each.name: each.key for each in own}
        ours = [Candidate((each.key, *each.tied), each.place, each.shape) for each in own]
        theirs = [Candidate((keys.get(each.name, each.key), *each.tied), each.place, each.shape) for each in old]
        positions = pair(ours, theirs).pairs
        if by_order and len(positions) < len(own) and [each.shape for each in own] == [each.shape for each in old]:
            positions = [(i, i) for i in range(len(own))]
        self.named_pairs = [(own[i], old[j]) for i, j in positions]
        self._all_pairs = [*self.named_pairs, *_tied_by_value(own, old, self.named_pairs)]
        self.pairs = [(a, b) for a, b in self._all_pairs if a.shape == b.shape]

    @cached_property
    def unmatched(self) -> Unmatched:
        """What cannot be compared, but for what may change."""
        allowed = self.may_change
        ours, theirs = ({each[side].name for each in self._all_pairs} for side in (0, 1))
        # A tied weight is not at fault for one of its names, if it has a partner under another.
        sound = {id(each) for both in self.pairs for each in both}
        reshaped = [
            next((each for each in (own, old) if id(each) not in sound), own)
            for own, old in self._all_pairs
            if own.shape != old.shape
        ]
        # A weight that a module computes needs no partner if its parts have one.
        parts = [each.key for both in self.pairs for each in both if each.is_optional and _PART.search(each.key)]
        computed = {_PART.sub(r"\1\2", key) for key in parts}
        new, missing = (
            [each for each in tensors if not (each.name in paired or each.key in computed or _may_be_absent(each))]
            for tensors, paired in ((self.own, ours), (self.old, theirs))
        )
        return Unmatched(
            new=tuple(each.name for each in new if not allowed.values(each.name, each.key)),
            missing=tuple(each.name for each in missing if not allowed.shape(each.name, each.key)),
            reshaped=tuple(dict.fromkeys(each.name for each in reshaped if not allowed.shape(each.name, each.key))),
            unequal=tuple(own.name for own, old in self._held if not _exact_parts_agree(own, old)),
        )

    @cached_property
    def _held(self) -> list[TensorPair]:
        return [(own, old) for own, old in self.pairs if not self.is_free(own, old)]

    def is_free(self, *tensors: ComparableTensor) -> bool:
        """Whether may_change lists the tensor, under its name in either model."""
        return self.may_change.values(*(name for each in tensors for name in (each.name, each.key)))

    @property
    def is_another_model(self) -> bool:
        """Whether most of the tensors do not match. A converted copy may share all its biases, so matrices decide."""
        own, old = ([each for each in tensors if each.has_units] or tensors for tensors in (self.own, self.old))
        paired = {each.name for each, _ in self.pairs}
        return 2 * sum(each.name in paired for each in own) < min(len(own), len(old))

    def patterns(self, far: Sequence[str] = (), settings: Sequence[str] = ()) -> list[str]:
        """Entries for may_change that allow what is unmatched and the `far` tensors, but none of the `settings`."""
        found = self.unmatched
        # Fine-tuning on other images moves some of batch norm's statistics, and other ones in each run.
        running = [name for name in far if ".running_" in name]
        far = [name for name in far if ".running_" not in name]
        shapes, values = [*found.missing, *found.reshaped], [*found.new, *found.unequal, *far]
        listed = {*shapes, *values}
        listed |= {old.name for own, old in self._all_pairs if own.name in listed and not old.tied}
        kept = {name for each in (*self.own, *self.old) if each.name not in listed for name in (each.name, each.key)}
        kept = (kept - listed) | {name.partition(":")[0] for name in settings}
        reshaping = [SHAPE + each for each in patterns_for(shapes, kept | set(far))]
        return [*patterns_for(values, kept), *reshaping, *(["*.running_*"] if running else [])]

    @cached_property
    def drifts(self) -> list[tuple[ComparableTensor, ComparableTensor, float]]:
        """For each tensor that may not change: itself, its partner and its drift. A tied weight has its largest."""
        largest: dict[str, tuple[ComparableTensor, ComparableTensor, float]] = {}
        for own, old in self._held:
            if own.has_drift and old.has_drift:
                found = own, old, drift_between(own, old)
                largest[own.name] = max(found, largest.get(own.name, found), key=lambda each: each[2])
        return list(largest.values())

    @cached_property
    def drift(self) -> Drift:
        causes = Causes(self.old)
        furthest = sorted(self.drifts, key=lambda each: -each[2])[:_MOST_EXPLAINED]
        explained = {own.name: causes.explained(own, old, drift) for own, old, drift in furthest}
        moves = [explained.get(own.name) or TensorMove(own.name, Quantity(ln(drift))) for own, _, drift in self.drifts]
        matrices = [(own, old, drift) for own, old, drift in self.drifts if own.has_units]
        dead = {own.name: (own.zero_units & ~old.weak_units).bit_count() for own, old in self.pairs if old.has_units}
        return Drift(
            tuple(moves),
            median=Quantity(ln(statistics.median([drift for *_, drift in matrices] or [0]))),
            matrices=len(matrices),
            unchanged=tuple(own.name for own, old, drift in matrices if is_unchanged(own, old, drift)),
            dead_units={name: count for name, count in dead.items() if count},
        )

    @property
    def has_moved(self) -> bool:
        """Whether any weight differs by more than rounding, even one that may change."""
        numeric = [(own, old) for own, old in self.pairs if own.has_drift and old.has_drift]
        return not all(is_unchanged(own, old, drift_between(own, old)) for own, old in numeric) or any(
            own.integers != old.integers for own, old in self.pairs
        )

    @property
    def zeroed_but_free(self) -> list[str]:
        """The weights and running statistics that may change but are all 0, unless they are so in the reference too."""
        were_zero = {own.name for own, old in self.pairs if old.norm == 0}
        freed = {own.name for own, old in self.pairs if self.is_free(old)}
        zeroed = [
            each
            for each in self.own
            if (each.is_weight or each.is_statistic) and each.norm == 0 and each.name not in were_zero
        ]
        return [each.name for each in zeroed if each.name in freed or self.is_free(each)]

    @property
    def grown_from_zero(self) -> list[str]:
        """The matrices that were all 0, as a new adapter's are. No drift or ratio says anything of them."""
        return [own.name for own, old in self.pairs if own.has_units and old.norm == 0 and own.norm != 0]

    def norms(self, euclidean: bool) -> list[tuple[str, Quantity, Quantity]]:
        """Each weight's name, its norm and the norm that it had: the ℓ2 norm, or else that at the report's p and q."""

        def norm(tensor: ComparableTensor) -> Quantity:
            assert tensor.sketch
            assert tensor.norm
            return Quantity(ln(norm_of(tensor.sketch))) if euclidean else tensor.norm

        # A tensor that was all 0 is no weight, but for a matrix that must stay as it is.
        return [
            (own.name, norm(own), norm(old))
            for own, old in self.pairs
            if own.is_weight and old.has_drift and (old.norm != 0 or (own.has_units and not self.is_free(own, old)))
        ]


def _tied_by_value(own: Tensors, old: Tensors, pairs: Sequence[TensorPair]) -> Iterator[TensorPair]:
    """A matrix that only one model stores, and that equals one which both have, is a tied weight."""
    for side, tensors in enumerate((own, old)):
        paired = {both[side].name for both in pairs}
        by_value = {(both[side].shape, both[side].sketch): both for both in pairs if both[side].has_units}
        for tensor in tensors:
            if tensor.name not in paired and tensor.norm != 0 and (twin := by_value.get((tensor.shape, tensor.sketch))):
                yield (twin[0], tensor) if side else (tensor, twin[1])


def _exact_parts_agree(own: ComparableTensor, old: ComparableTensor) -> bool:
    """Whether their text, their masks and the integers that have no drift are equal."""
    if own.integers and not old.integers and own.dtype == old.dtype and own.sketch and old.sketch:
        # An old baseline has only a sketch of such integers.
        return distance(own.sketch, old.sketch) <= 1e-6 * norm_of(old.sketch)
    return (own.digest, own.integers) == (old.digest, old.integers)


def _may_be_absent(tensor: ComparableTensor) -> bool:
    """A buffer that a module does not save, or position_ids of 0, 1, 2, …, which libraries stopped saving."""
    if tensor.is_optional:
        return True
    if not (tensor.key.endswith("position_ids") and "int" in tensor.dtype and tensor.sketch and tensor.size < 2**24):
        return False
    counting, sketcher = np.arange(tensor.size, dtype=np.float64), Sketcher(tensor.size)
    norm = math.sqrt(counting @ counting)
    sketcher.add(0, counting)
    return distance(tensor.sketch, encoded(sketcher.numbers(), norm)) <= 1e-6 * norm
