"""The names, shapes and types of a module's inputs."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping, Sequence
from itertools import islice, product
from typing import Any

from netcap.data.archive import SAVE, DataSource, label_of, read_arrays
from netcap.errors import NetcapError, concerning, listed
from netcap.loaders.pytorch.stand_ins import unwrapped
from netcap.options import Options, Shape

_MOST_TYPE_TRIALS = 16


def input_shapes(module: Any, options: Options) -> dict[str, Shape]:
    """The shape of each input in one call, in the order of forward's arguments. It is given, or read from the data."""
    arguments = _arguments_of(module)
    shapes = options.input_shapes or _shapes_in(options.data, arguments)
    # Inputs that bear the names of forward's arguments go to those. Any others are passed as they come.
    if len(shapes) > 1 and not shapes.keys().isdisjoint(arguments):
        if shapes.keys() != set(arguments[: len(shapes)]):
            raise NetcapError(
                f"the inputs {list(shapes)} are not the first arguments of forward({', '.join(arguments)})",
                "Name each input after its argument.",
            )
        return {name: shapes[name] for name in arguments[: len(shapes)]}
    return {name or "input": shape for name, shape in shapes.items()}


def _arguments_of(module: Any) -> list[str]:
    forward = unwrapped(module).forward
    if hasattr(forward, "schema"):
        # TorchScript lists self too.
        return [argument.name for argument in forward.schema.arguments[1:]]
    return list(inspect.signature(forward).parameters)


def _shapes_in(data: DataSource | None, arguments: Sequence[str]) -> dict[str, Shape]:
    """Of one example: that of x, or those of the arrays that are named after arguments of forward."""
    if data is None:
        raise NetcapError(
            "a module does not say what shape its input has",
            "Give input_shape with the batch axis first, like (1, 3, 224, 224), or data=(x, y).",
        )
    with concerning(label_of(data)):
        arrays, stored = read_arrays(data, ["x", *(name for name in arguments if name not in ("y", "scores"))])
        if not arrays:
            raise NetcapError(f"it needs the array x, but holds {listed(stored) or 'nothing'}", SAVE)
    shapes = {name: (1, *(array.shape[1:] or (1,))) for name, array in arrays.items()}
    return {"": shapes["x"]} if list(shapes) == ["x"] else shapes


def first_weight(module: Any) -> Any:
    """The tensor that decides the type and the device of a module's inputs."""
    torch = sys.modules["torch"]
    tensors = (*module.parameters(), *module.buffers())
    return next((tensor for tensor in tensors if tensor.is_floating_point()), torch.zeros((), dtype=torch.float32))


def zero_inputs(module: Any, shapes: Mapping[str, Shape]) -> dict[str, Any]:
    """Zeros on which the module runs: in the type of its weights, or else as the indices of a lookup."""
    torch, weight = sys.modules["torch"], first_weight(module)
    failures = []
    for types in islice(product((weight.dtype, torch.int64), repeat=len(shapes)), _MOST_TYPE_TRIALS):
        inputs = {
            name: torch.zeros(shapes[name], dtype=dtype, device=weight.device)
            for name, dtype in zip(shapes, types, strict=True)
        }
        try:
            module(*inputs.values())
        except Exception as error:
            failures.append(error)
        else:
            return inputs
    raise NetcapError(
        f"the module does not run on inputs of shape {[list(shape) for shape in shapes.values()]}: "
        f"{first_line(failures[0])}",
        'Give input_shape with the batch axis first, and for several inputs as {"name": shape, ...}.',
    ) from failures[0]


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__
