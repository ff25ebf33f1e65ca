"""Einsum, of constants, or of one computed tensor and one constant."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from string import ascii_letters

import numpy as np

from netcap import limits
from netcap.errors import ShapeError
from netcap.graph.nodes import Node
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.operators.table import FoldContext, OperatorContext, Value, operator
from netcap.loaders.unreadable import Unreadable
from netcap.options import Shape
from netcap.weights.tensors import Array, RearrangedTensor, Tensor

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def _parsed(equation: str, shapes: Sequence[Shape]) -> tuple[list[str], str, dict[str, int]]:
    """A letter for each axis of each operand and of the result, and the size that each letter stands for."""
    misfit = ShapeError(f"the equation {equation!r} does not fit the shapes {[list(shape) for shape in shapes]}")
    left, arrow, right = equation.replace(" ", "").partition("->")
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    terms = [*left.split(","), right]
    if len(terms) != len(shapes) + 1 or not all(map(_TERM.fullmatch, terms)):
        raise misfit
    hidden = [len(shape) - len(term.replace("...", "")) for term, shape in zip(terms, shapes, strict=False)]
    spare = "".join(letter for letter in ascii_letters if letter not in equation)[: max(0, *hidden)]
    operands = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, hidden, strict=False)]
    result, sizes = right.replace("...", spare), dict[str, int]()
    for letters, shape in zip(operands, shapes, strict=True):
        if len(letters) != len(shape):
            raise misfit
        for letter, size in zip(letters, shape, strict=True):
            if size != 1 and sizes.get(letter, 1) not in (1, size):
                raise misfit
            sizes[letter] = sizes.get(letter, 1) if size == 1 else size
    if len(set(result)) < len(result) or not sizes.keys() >= set(result):
        raise misfit
    return operands, result, sizes


def _fold(context: FoldContext, *arrays: Array, equation: str) -> Array:
    operands, result, sizes = _parsed(equation, [array.shape for array in arrays])
    limits.CONSTANT_WORK.check(math.prod(sizes.values()), "the product")
    limits.CONSTANT_BYTES.check(8 * math.prod(sizes[letter] for letter in result), "the constant")
    wide = [array.astype(np.float64) if array.dtype.kind == "f" else array for array in arrays]
    return np.asarray(np.einsum(f"{','.join(operands)}->{result}", *wide))


@operator(
    "Einsum", Trait.WEIGHTED, accepts=lambda computed: len(computed) == 1, otherwise="of computed tensors", fold=_fold
)
def einsum(context: OperatorContext, *values: Value, equation: str) -> Node:
    """Lowers it to a convolution without spatial axes, with a group for each entry of the axes that both keep."""
    builder = context.builder
    operands, result, sizes = _parsed(equation, [value.shape for value in values])
    pairs = sorted(zip(values, operands, strict=True), key=lambda pair: isinstance(pair[0], Tensor))
    (x, own), (weight, stored) = pairs[0], pairs[-1]
    assert isinstance(x, Node)
    if len(pairs) != 2 or not isinstance(weight, Tensor) or len(set(own)) < len(own):
        raise Unreadable(f"{equation!r} is no product of a tensor with one constant", "Write it with MatMul.")

    # An axis of size 1 that is broadcast is as good as none.
    own = "".join(letter for letter, size in zip(own, x.shape, strict=True) if size == sizes[letter])
    varying = {letter for letter, size in zip(stored, weight.shape, strict=True) if size > 1 or letter not in own}
    summed = "".join(letter for letter in own if letter not in result)
    groups = "".join(letter for letter in own if letter in result and letter in varying)
    rows = "".join(letter for letter in own if letter not in summed + groups)
    columns = "".join(letter for letter in result if letter not in own)

    def shape(letters: str) -> Shape:
        return tuple(sizes[letter] for letter in letters)

    def count(letters: str) -> int:
        return math.prod(shape(letters))

    def as_matrices(array: Array) -> Array:
        repeated = [letter for letter in summed if letter not in stored]
        factors = [array, *(np.ones(sizes[letter], array.dtype) for letter in repeated)]
        kept = np.einsum(f"{','.join([stored, *repeated])}->{groups}{columns}{summed}", *factors)
        return np.broadcast_to(kept, shape(groups + columns + summed))

    x = builder.transpose(builder.reshape(x, shape(own)), [own.index(letter) for letter in rows + groups + summed])
    x = builder.reshape(x, (count(rows), count(groups + summed)))
    if len(columns) == len(summed) == 1 and stored in (columns + summed, summed + columns) and varying == set(stored):
        y = builder.dense(x, weight, transposed=stored[0] == summed)
    else:
        limits.CONSTANT_BYTES.check(count(groups + columns + summed) * weight.dtype.itemsize, "the constant")
        matrices = RearrangedTensor(weight, (count(groups + columns), count(summed)), as_matrices)
        y = builder.convolution(x, matrices, (), count(groups))
    letters = rows + groups + columns
    return builder.transpose(builder.reshape(y, shape(letters)), [letters.index(letter) for letter in result])
