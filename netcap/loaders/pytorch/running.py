"""Runs examples through a live module."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from netcap.data.agreement import rounding_tolerance
from netcap.errors import NetcapError
from netcap.loaders.pytorch.inputs import first_line, first_weight, zero_inputs
from netcap.loaders.pytorch.stand_ins import borrowed
from netcap.options import Shape
from netcap.weights.tensors import Array

Outputs = dict[str, Array]


class ModuleFailure(NetcapError):
    """The module's own forward pass raised."""


@contextmanager
def running(
    module: Any, shapes: Mapping[str, Shape] | None = None, batch_axis_is_guessed: bool = False
) -> Iterator[Callable[[Sequence[Array]], Outputs]]:
    """Yields a function from arrays, one for each input, to the module's outputs. Examples are on each first axis.

    The module runs in inference mode, in its own type and on its own device, and is left as it was. `shapes` are those
    of `input_shapes`. Without them, each array has the shape that the module takes.
    """
    with borrowed(module) as lent:
        yield _Runner(lent, shapes, batch_axis_is_guessed)


class _Runner:
    """Gives a module whole batches if it takes them, and else one example at a time."""

    def __init__(self, module: Any, shapes: Mapping[str, Shape] | None, batch_axis_is_guessed: bool) -> None:
        self.module, self.shapes, self.batch_axis_is_guessed = module, shapes, batch_axis_is_guessed
        self.zeros: list[Any] = []
        self.takes_batches: bool | None = None
        self.drops_batch_axis = False

    def __call__(self, arrays: Sequence[Array]) -> Outputs:
        if not self.zeros:
            shapes = self.shapes or {str(i): (1, *(x.shape[1:] or (1,))) for i, x in enumerate(arrays)}
            self.zeros = list(zero_inputs(self.module, shapes).values())
        examples = len(arrays[0])
        if examples > 1 and self.takes_batches is None:
            self.takes_batches = self._try_batch(arrays)
        if self.takes_batches:
            return self._batch(arrays) if examples > 1 else self._one(arrays, 0)
        each = [self._one(arrays, example) for example in range(examples)]
        return {name: np.concatenate([outputs[name] for outputs in each]) for name in each[0]}

    def _batch(self, arrays: Sequence[Array]) -> Outputs:
        pairs = zip(arrays, self.zeros, strict=True)
        return call(self.module, [as_tensor(x.reshape(len(x), *like.shape[1:]), like) for x, like in pairs])

    def _one(self, arrays: Sequence[Array], example: int) -> Outputs:
        """The example is repeated to fill a batch of the size that was given, or is the whole input."""
        pairs = list(zip(arrays, self.zeros, strict=True))
        outputs = call(self.module, [as_tensor(np.resize(x[example], tuple(like.shape)), like) for x, like in pairs])
        copies = self.zeros[0].numel() // arrays[0][example].size
        drops_batch_axis = any(y.shape[:1] != (copies,) for y in outputs.values())
        if copies > 1 and drops_batch_axis:
            raise NetcapError("an output of the module has no batch axis in front", "Give input_shape a batch of 1.")
        self.drops_batch_axis = drops_batch_axis
        return {name: y[:1] if y.shape[:1] == (copies,) else y[None] for name, y in outputs.items()}

    def _try_batch(self, arrays: Sequence[Array]) -> bool:
        if any(x[0].size != math.prod(like.shape[1:]) for x, like in zip(arrays, self.zeros, strict=True)):
            return False
        try:
            together = self._batch(arrays)
        except ModuleFailure:
            return False
        batched = [y.shape[:1] == (len(arrays[0]),) for y in together.values()]
        if self.batch_axis_is_guessed and not any(batched):
            raise NetcapError(
                "the first axis of the module's input is no batch: no output has an entry for each example",
                "Give input_shape, with 1 for the batch. For a recurrent layer without batch_first, that is "
                "(time, 1, features).",
            )
        if not all(batched):
            return False
        # In a causal layer, the first example would see no other.
        for example in (0, -1):
            for name, alone in self._one(arrays, example).items():
                rounding = tolerance_of(self.module) * largest_finite(together[name])
                if largest_gap(together[name][example], alone) > rounding:
                    # A module that drops its batch axis may well be written for one example.
                    if self.drops_batch_axis and not self.batch_axis_is_guessed:
                        return False
                    raise NetcapError(
                        "the module's output for an example is random, or depends on the other examples in its batch",
                        "In inference mode, use stored statistics in place of the batch's, and draw no random numbers. "
                        "Give attention and recurrent layers batch_first=True.",
                    )
        return True


def as_tensor(values: Array, like: Any) -> Any:
    """A copy, since a forward pass may write to its input, with the type and the device of another tensor."""
    if not like.is_floating_point() and values.dtype.kind not in "biu" and (values != np.trunc(values)).any():
        raise NetcapError("the examples hold fractions where the module takes indices", "Save them as for training.")
    wide = np.int64 if not like.is_floating_point() else np.float64 if like.element_size() == 8 else np.float32
    return sys.modules["torch"].from_numpy(np.array(values, wide, order="C")).to(like)


def call(module: Any, inputs: Sequence[Any]) -> Outputs:
    """One forward pass of a borrowed module."""
    torch = sys.modules["torch"]
    try:
        with torch.no_grad():
            result = module(*inputs)
    except Exception as error:
        raise ModuleFailure(
            f"the module fails on the examples: {first_line(error)}", "Give them as the module gets them in training."
        ) from error
    # numpy has no bfloat16, and float32 holds it exactly. The copy outlives a buffer that the module writes again.
    outputs = {
        name or "0": (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True).copy()
        for name, tensor in tensors_in(result)
    }
    if not outputs:
        raise NetcapError("the module returns no tensor", "Let forward return its scores.")
    return outputs


def tensors_in(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """In the order in which an export lists them, each named by the keys and positions that lead to it."""
    if isinstance(value, sys.modules["torch"].Tensor):
        yield name, value
    elif isinstance(value, Mapping | list | tuple):
        keys = value.keys() if isinstance(value, Mapping) else getattr(value, "_fields", range(len(value)))
        for key, part in zip(keys, value.values() if isinstance(value, Mapping) else value, strict=True):
            yield from tensors_in(part, f"{name}.{key}" if name else str(key))
    elif is_dataclass(value):
        yield from tensors_in(vars(value), name)


def tolerance_of(module: Any) -> float:
    """The share of the largest output by which rounding can move the module's outputs."""
    types = {str(tensor.dtype).removeprefix("torch.") for tensor in (*module.parameters(), *module.buffers())}
    if first_weight(module).device.type != "cpu":
        # A GPU may multiply float32 with the precision of float16.
        types.add("float16")
    return rounding_tolerance(types, quantized=False)


def largest_finite(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)].astype(np.float64)).max(initial=0))


@np.errstate(all="ignore")
def largest_gap(first: Array, second: Array) -> float:
    """The largest difference between two arrays, where both are finite."""
    if first.size != second.size:
        return math.inf
    return largest_finite(first.astype(np.float64).ravel() - second.astype(np.float64).ravel())
