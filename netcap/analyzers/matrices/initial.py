"""Finds, for each matrix of a graph, the same one in the model of --init."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from netcap.analyzers.matrices.folding import FoldedMatrix
from netcap.comparison.pairing import Candidate, pair
from netcap.errors import NetcapError, listed

SAME_NETWORK = "Give the same network as it was before training, saved or exported in the same way."


def initial_matrices(
    own: Sequence[FoldedMatrix], initial: Sequence[FoldedMatrix]
) -> tuple[list[FoldedMatrix], str | None]:
    """The initial matrices in the order of `own`, and a note if only the order paired some."""
    if len(own) != len(initial):
        raise _mismatch(f"it has {len(initial)} weight matrices, and the model {len(own)}")
    ours, theirs = _candidates(own), _candidates(initial)
    pairing = pair(ours, theirs)
    is_whole = len(pairing.pairs) == len(own)
    # Both lists are sorted by place, so without a pairing the first that differ show why.
    for i, j in pairing.pairs if is_whole else [(i, i) for i in range(len(own))]:
        if own[i].before != initial[j].before and (ours[i].is_numbered or not is_whole):
            raise _mismatch(
                f"its matrix {initial[j].name!r} comes after {initial[j].before} others, "
                f"and the model's {own[i].name!r} after {own[i].before}"
            )
        if own[i].shape != initial[j].shape:
            raise _mismatch(
                f"its matrix {initial[j].name!r} has the shape {list(initial[j].shape)}, "
                f"and the model's {own[i].name!r} {list(own[i].shape)}"
            )
    guessed = [
        f"{own[i].name!r} with {initial[j].name!r}" for each in pairing.by_order if len(each) > 1 for i, j in each
    ]
    note = (
        "Parallel matrices share a shape, and their names do not say which is which in --init, "
        f"so they were matched by order: {listed(guessed, 4)}."
    )
    return [initial[j] for _, j in pairing.pairs], note if guessed else None


def _candidates(matrices: Sequence[FoldedMatrix]) -> list[Candidate]:
    """The uses of a tied weight are numbered in order."""
    uses, candidates = Counter[str](), []
    for place, matrix in enumerate(matrices):
        name = matrix.name.replace("/", ".")
        key = f"{name} ({uses[name]})" if uses[name] else name
        candidates.append(Candidate((key,), place, (matrix.before, matrix.shape)))
        uses[name] += 1
    return candidates


def _mismatch(how: str) -> NetcapError:
    return NetcapError(f"--init does not match the model: {how}", SAME_NETWORK)
