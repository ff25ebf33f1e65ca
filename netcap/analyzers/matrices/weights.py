"""Finds the weight matrices of a model and of its --init, and keeps their norms for the measures."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from netcap.analyzers.matrices.folding import FoldedMatrix, ScaledMatrix, matrices_of, scales_left_out
from netcap.analyzers.matrices.initial import SAME_NETWORK, initial_matrices
from netcap.analyzers.matrices.norms import MatrixNorms
from netcap.analyzers.subject import Subject
from netcap.analyzers.tensors.describe import comparable_tensors
from netcap.analyzers.tensors.scan import MASKED_FROM
from netcap.comparison.patterns import MayChange
from netcap.comparison.tensors import TensorComparison
from netcap.engine.sketch import norm_of
from netcap.errors import NetcapError, Undefined, listed
from netcap.parts import ComparableTensor
from netcap.quantity import ln
from netcap.weights.collection import StoredTensors
from netcap.weights.tensors import DerivedTensor

Value = TypeVar("Value")
# A model's matrices, and the same ones of --init.
Matrices = tuple[Sequence[ScaledMatrix], Sequence[ScaledMatrix] | None]


class Weights:
    """Gives the logarithm of a norm for each W or, if `moved`, each W − W⁰. Get it through `Subject.shared`."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        own, initial = _of_graph(subject) if subject.options.has_graph else _of_stored_tensors(subject)
        self.matrices = own
        self._own = self._moved = [MatrixNorms(matrix) for matrix in own]
        if initial is not None:
            self._moved = [MatrixNorms(*pair) for pair in zip(own, initial, strict=True)]

    def frobenius(self, moved: bool = False) -> list[float]:
        if not (moved or self.subject.options.has_graph):
            # The read that made the sketches has found these.
            return [ln(norm_of(each.sketch)) for each in self.subject.tensors if each.is_matrix and each.sketch]
        return self._each(lambda norms: norms.frobenius, moved)

    def spectral(self, moved: bool = False) -> list[float]:
        return self._each(lambda norms: norms.spectral, moved)

    def sum_of_rows(self, moved: bool = False) -> list[float]:
        return self._each(lambda norms: norms.sum_of_rows, moved)

    def alphas(self) -> list[float | None]:
        for norms in self._own:
            norms.require_size_for_alpha()
        return self._each(lambda norms: norms.alpha, moved=False)

    def _each(self, norm: Callable[[MatrixNorms], Value], moved: bool) -> list[Value]:
        if moved and self.subject.options.init is None:
            self.subject.note("There is no --init, so distances from the initial weights are distances from 0.")
        logs = []
        for each in self._moved if moved else self._own:
            logs.append(norm(each))
            self.subject.progress(len(logs) / len(self.matrices))
        return logs


def _of_graph(subject: Subject) -> Matrices:
    own = matrices_of(subject.model.graph)
    for note in _notes(own):
        subject.note(note)
    if left_out := scales_left_out(subject.model.graph, own):
        subject.warn(
            f"No weight matrix includes the scales of {listed(repr(node.name) for node in left_out)}, so the measures "
            "from the matrices leave them out. The same function, exported with them folded in, has other values."
        )
    if not subject.init:
        return own, None
    initial, guess = initial_matrices(own, matrices_of(subject.init.graph))
    if guess:
        subject.note(guess)
    if subject.init.assumption not in (None, subject.model.assumption):
        subject.note(f"For --init: {subject.init.assumption}")
    return own, initial


def _of_stored_tensors(subject: Subject) -> Matrices:
    if encoded := subject.stored.encoded:
        raise Undefined(f"netcap does not apply the packing, scales or masks of {listed(map(repr, encoded), 3)}")
    own = [tensor for tensor in subject.tensors if tensor.is_matrix]
    if subject.options.init is None:
        return _unscaled(subject.stored, own), None
    stored, options = subject.initial_stored, subject.options
    try:
        initial = [each for each in comparable_tensors(stored, options, lambda share: None) if each.is_matrix]
    except NetcapError as error:
        raise error.within("--init") from None
    if not (own or initial):
        return [], []
    comparison = TensorComparison(own, initial, MayChange(()))
    if comparison.unmatched.by_reason:
        raise NetcapError(f"--init does not match the model ({comparison.unmatched})", SAME_NETWORK)
    partners = {ours.name: theirs for ours, theirs in reversed(comparison.pairs)}
    return _unscaled(subject.stored, own), _unscaled(stored, [partners[each.name] for each in own])


def _unscaled(stored: StoredTensors, chosen: Sequence[ComparableTensor]) -> list[ScaledMatrix]:
    tensors, matrices = {entry.tensor.name: entry.tensor for entry in stored.entries}, []
    for each in chosen:
        tensor = tensors[each.name]
        if each.is_masked:
            tensor = DerivedTensor(tensor, lambda values, _: np.where(np.abs(values) > MASKED_FROM, 0.0, values))
        matrices.append(ScaledMatrix.of_stored(tensor))
    return matrices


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
