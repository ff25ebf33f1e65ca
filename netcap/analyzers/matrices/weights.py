"""The matrices of a subject, as the measures from the weights ask for them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from netcap.analyzers.matrices.folding import FoldedMatrix, matrices_of
from netcap.analyzers.matrices.matching import matched
from netcap.analyzers.matrices.norms import MatrixNorms
from netcap.analyzers.subject import Subject
from netcap.errors import listed


class Weights:
    """Gives the logarithm of a norm for each W or, if `moved`, each W − W⁰. Get it through `Subject.shared`."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.matrices = matrices_of(subject.model.graph)
        for note in _notes(self.matrices):
            subject.note(note)
        self._own = self._moved = [MatrixNorms(matrix) for matrix in self.matrices]
        if subject.init:
            initial, guess = matched(self.matrices, matrices_of(subject.init.graph))
            self._moved = [MatrixNorms(*pair) for pair in zip(self.matrices, initial, strict=True)]
            if guess:
                subject.note(guess)
            if subject.init.assumption not in (None, subject.model.assumption):
                subject.note(f"For --init: {subject.init.assumption}")

    def frobenius(self, moved: bool = False) -> list[float]:
        return self._each(lambda norms: norms.frobenius, moved)

    def spectral(self, moved: bool = False) -> list[float]:
        return self._each(lambda norms: norms.spectral, moved)

    def sum_of_rows(self, moved: bool = False) -> list[float]:
        return self._each(lambda norms: norms.sum_of_rows, moved)

    def _each(self, norm: Callable[[MatrixNorms], float], moved: bool) -> list[float]:
        if moved and not self.subject.init:
            self.subject.note("There is no --init, so distances from the initial weights are distances from 0.")
        logs = []
        for each in self._moved if moved else self._own:
            logs.append(norm(each))
            self.subject.progress(len(logs) / len(self.matrices))
        return logs


def _notes(matrices: Sequence[FoldedMatrix]) -> Iterator[str]:
    if any(matrix.node.size > matrix.shape[0] for matrix in matrices):
        yield (
            "The measures from the weight matrices count a convolution's kernel once, where mu, gamma and phi unroll "
            "it over all positions. So gamma is not frobenius_product, even at p = q = 2."
        )
    if any(matrix.scalings for matrix in matrices):
        yield "Each weight matrix includes the scales that alone follow it, such as a batch norm. It has no biases."
    if unfolded := [repr(matrix.name) for matrix in matrices if matrix.unfolded]:
        yield f"A scale that differs between positions is no part of the matrix before it: {listed(unfolded)}."
    if tied := [repr(name) for name, uses in Counter(matrix.name for matrix in matrices).items() if uses > 1]:
        yield f"A weight that several products use counts as one matrix for each: {listed(tied)}."
