"""Finds, for each matrix of a model, the same one in the model of --init."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from netcap.analyzers.matrices.folding import FoldedMatrix
from netcap.errors import NetcapError, listed

# Exporters number the tensors that they make, so the same such name can stand for different layers in two files.
_NUMBERED = re.compile(
    r"(onnx::\w+?|.*(val|_v|const(ant)?|const_fold_opt|initializer|permute|transpose)|t)?_*\d+(_output_\d+)?",
    re.IGNORECASE,
)
_REMEDY = "Give the same network as it was before training, saved or exported in the same way."


def matched(own: Sequence[FoldedMatrix], initial: Sequence[FoldedMatrix]) -> tuple[list[FoldedMatrix], str | None]:
    """The initial matrices in the order of `own`, and a note if that order is in part a guess."""
    if len(own) != len(initial):
        raise _mismatch(f"it has {len(initial)} weight matrices, and the model {len(own)}")
    named = _by_name(own, initial)
    if named and not any(map(_is_numbered, own)):
        _require_same(own, named, in_place=False)
        return named, None

    # Both lists are sorted by place, so only parallel matrices of one shape can still be mixed up.
    _require_same(own, initial, in_place=True)
    alike = defaultdict(list)
    for position, matrix in enumerate(own):
        alike[matrix.before, matrix.shape].append(position)
    partners: list[FoldedMatrix] = []
    guessed = []
    for positions in alike.values():
        ours, theirs = [own[i] for i in positions], [initial[i] for i in positions]
        named = _by_name(ours, theirs)
        partners += named or theirs
        if len(ours) > 1 and (not named or any(map(_is_numbered, ours))):
            guessed += [f"{a.name!r} with {b.name!r}" for a, b in zip(ours, named or theirs, strict=True)]
    if not guessed:
        return partners, None
    return partners, (
        "Parallel matrices share a shape, and their names do not say which is which in --init, "
        f"so they were matched by order: {listed(guessed, 4)}."
    )


def _by_name(own: Sequence[FoldedMatrix], initial: Sequence[FoldedMatrix]) -> list[FoldedMatrix] | None:
    """None unless both have the same names. The uses of a tied weight are matched in order."""
    if sorted(matrix.name for matrix in own) != sorted(matrix.name for matrix in initial):
        return None
    uses = defaultdict(list)
    for matrix in reversed(initial):
        uses[matrix.name].append(matrix)
    return [uses[matrix.name].pop() for matrix in own]


def _is_numbered(matrix: FoldedMatrix) -> bool:
    return _NUMBERED.fullmatch(matrix.name) is not None


def _require_same(own: Sequence[FoldedMatrix], initial: Sequence[FoldedMatrix], in_place: bool) -> None:
    for ours, theirs in zip(own, initial, strict=True):
        if in_place and ours.before != theirs.before:
            raise _mismatch(
                f"its matrix {theirs.name!r} comes after {theirs.before} others, "
                f"and the model's {ours.name!r} after {ours.before}"
            )
        if ours.shape != theirs.shape:
            raise _mismatch(
                f"its matrix {theirs.name!r} has the shape {list(theirs.shape)}, "
                f"and the model's {ours.name!r} {list(ours.shape)}"
            )


def _mismatch(how: str) -> NetcapError:
    return NetcapError(f"--init does not match the model: {how}", _REMEDY)
