"""Replaces each activation that a file spells out by one call.

Entrywise operators that all start from one tensor spell a function of one number. That function is compared with the
known ones, so no list of spellings is needed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache

from netcap.graph.activations import Abs, Celu, Clip, HardSigmoid, HardSwish
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.calls import Call
from netcap.loaders.onnx.file import OnnxFile
from netcap.loaders.onnx.known import KnownValues
from netcap.loaders.onnx.normalize.activations.formulas import Formula, FormulaTerm, TermReader
from netcap.loaders.onnx.normalize.activations.recognition import Match, find_match, is_exact
from netcap.loaders.onnx.normalize.activations.spelled_out import Spelling, may_be_relu6, with_deleted_relu6
from netcap.loaders.onnx.normalize.sources import computed_tensors
from netcap.loaders.onnx.normalize.writer import Names

# Operators that are common outside activations, and make none by themselves.
_NEVER_ENOUGH = {"Add", "Sub", "Sum", "Neg", "Relu", "Tanh", "Sigmoid"}
_MOST_CALLS = 64
# How many starts and ends are tried for a spelling, views aside.
_MOST_STARTS, _MOST_ENDS = 5, 3


def _may_spell_activations(calls: Sequence[Call], computed: Collection[str]) -> bool:
    """Most networks cannot: they hold only sums, scales, and activations that are never the last part of another."""
    for call in calls:
        if call.name in ("Mul", "Div"):
            factors = call.inputs if call.name == "Mul" else call.inputs[1:]
            if all(name in computed for name in factors):
                return True
        elif call.is_rounding or (
            Trait.IN_FORMULAS in call.traits and call.name not in _NEVER_ENOUGH and call.writes[0] in computed
        ):
            return True
    return False


def with_activations_recognized(file: OnnxFile, calls: Sequence[Call], names: Names) -> list[Call]:
    """Replaces the last call of each spelled-out activation. The others stay for whatever else reads them."""
    computed = computed_tensors(calls, file.inputs)
    if not _may_spell_activations(calls, computed):
        return list(calls)
    finder = _Finder(TermReader(file, KnownValues(file, calls), computed), calls)
    for call in calls:
        if call.writes[0] in computed:
            finder.try_to_end_at(call)
    plain, judge = [], cache(is_exact)
    for call in calls:
        if call in finder.found:
            spelling, formula, match = finder.found[call]
            if not (formula.rounds or judge(match, formula, finder.reader.precision(spelling.calls))):
                match = replace(match, is_exact=False)
            plain += spelling.replacement(formula, match, computed, names)
        else:
            plain.append(call)
    return plain


class _Finder:
    def __init__(self, reader: TermReader, calls: Sequence[Call]) -> None:
        self.reader = reader
        self.positions = {call: position for position, call in enumerate(calls)}
        self.writers = {name: call for call in calls for name in call.writes}
        self.readers: dict[str, list[Call]] = defaultdict(list)
        for call in calls:
            for name in call.value_inputs:
                self.readers[name].append(call)
        # By the last call of each.
        self.found: dict[Call, tuple[Spelling, Formula, Match]] = {}
        self.find_match = cache(find_match)

    def try_to_end_at(self, last: Call) -> None:
        if not self._may_be_last(last):
            return
        sources = self.reader.sources(last) or []
        endings = list(self._endings(last))
        fallback = None
        for start in self._starts(last, is_join=len(sources) > 1):
            for ending in endings:
                spelling = Spelling(start.root, (*start.calls, *ending))
                formula = self.reader.formula(spelling.root, spelling.calls)
                match = self._match(spelling, formula)
                # A longer spelling may do without the scales, or make a HardSigmoid of the Clip.
                if match and not match.is_scaled and not isinstance(match.function, Clip):
                    self.found[spelling.calls[-1]] = (spelling, formula, match)
                    return
                fallback = fallback or (match and (spelling, formula, match))
        if fallback:
            self.found[fallback[0].calls[-1]] = fallback

    def _may_be_last(self, call: Call) -> bool:
        if call.is_rounding:
            return may_be_relu6(call, self.writers.get(call.inputs[0]))
        if Trait.ENDS_FORMULAS not in call.traits and len(call.reads) < 2:
            return False
        sources = self.reader.sources(call) or []
        return len(sources) > 1 or (
            len(sources) == 1 and Trait.ENDS_FORMULAS in call.traits and not self._is_affine(call)
        )

    def _is_affine(self, call: Call) -> bool:
        sources = self.reader.sources(call) or []
        return len(sources) == 1 and self.reader.formula(sources[0], [call]).terms[0].is_affine

    def _starts(self, last: Call, is_join: bool) -> Iterator[Spelling]:
        """Ever longer spellings that end with this call. Only a join may take in an activation that was found."""
        calls, frontier = [last], set(self.reader.sources(last) or ())
        starts, is_new = 0, True
        while len(calls) <= _MOST_CALLS and starts < _MOST_STARTS:
            if len(frontier) == 1 and is_new:
                starts, is_new = starts + 1, False
                yield Spelling(min(frontier), tuple(reversed(calls)))
            writers = [self.writers[name] for name in frontier if name in self.writers]
            if not writers:
                return
            latest = max(writers, key=self.positions.__getitem__)
            sources = self.reader.sources(latest)
            if sources is None or (latest in self.found and (starts or not is_join)):
                return
            calls.append(latest)
            frontier = frontier.difference(latest.writes).union(sources)
            is_new = is_new or not latest.is_view

    def _endings(self, last: Call) -> Iterator[tuple[Call, ...]]:
        """Nothing, and then the scales and shifts that alone read the result, one more each time."""
        yield ()
        ending: list[Call] = []
        while len(ending) < _MOST_CALLS and sum(not call.is_view for call in ending) < _MOST_ENDS - 1:
            readers = self.readers[last.outputs[0]]
            if len(readers) != 1 or not self._is_affine(readers[0]):
                return
            last = readers[0]
            ending.append(last)
            if not last.is_view:
                yield tuple(ending)

    def _match(self, spelling: Spelling, formula: Formula) -> Match | None:
        if spelling.order is None:
            return None
        tolerance = self.reader.tolerance(spelling.calls)
        match = self._match_as_written(formula, tolerance)
        if match or (restored := with_deleted_relu6(formula, spelling.calls)) == formula:
            return match
        match = self._match_as_written(restored, tolerance)
        return match if match and isinstance(match.function, HardSwish | HardSigmoid) else None

    def _match_as_written(self, formula: Formula, tolerance: float) -> Match | None:
        bends = [term for term in formula.terms if not term.is_affine]
        if not all(term.is_readable for term in bends):
            return self.find_match(formula, tolerance)
        match = self.find_match(formula, tolerance) if _may_be_one_activation(formula, bends) else None
        return match if match and _is_one_activation(match, formula, bends) else None


def _may_be_one_activation(formula: Formula, bends: Sequence[FormulaTerm]) -> bool:
    has_several_steps = sum(term.operator != "Identity" for term in formula.terms) > 1
    return has_several_steps and any(term.operator in ("Clip", "Max", "Min", "Elu") for term in bends)


def _is_one_activation(match: Match, formula: Formula, bends: Sequence[FormulaTerm]) -> bool:
    """Of operators that can be read one by one, only these spellings are taken together."""
    if match.is_scaled:
        return False
    if isinstance(match.function, Clip):
        return sorted(term.operator for term in formula.terms if term.operator != "Identity") == ["Max", "Min"]
    if isinstance(match.function, Abs):
        return [term.operator for term in bends] == ["Max"]
    return isinstance(match.function, HardSigmoid | Celu)
