"""`netcap.PathNorm`. It imports PyTorch only when a penalty is made."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from netcap.engine.logs import ALMOST_INFINITE
from netcap.errors import NetcapError, concerning
from netcap.loaders import TorchModule, label
from netcap.loaders.pytorch import is_module
from netcap.loaders.pytorch.inputs import first_weight
from netcap.options import Options
from netcap.values import ShapeOption

if TYPE_CHECKING:
    from torch import Tensor


class PathNorm:
    """The path norm φ of a PyTorch module, as a differentiable penalty for its training loop.

    The graph is read once, here. Each call then computes, from the module's present parameters and on their device,
    what `analyze` would report as `phi_with_bias` or `phi`. Batch norm's running statistics count as constants. A call
    changes nothing in the module. After pruning, or replacing a layer, make a new penalty.

    Args:
        module: A `torch.nn.Module` that `analyze` can read. It may be wrapped for parallel training, or compiled.
        input_shape: The input's shape, with the batch axis first. For several inputs, a mapping from the names of
            `forward`'s arguments to their shapes.
        p: The exponent of the norm over paths: at least 1, and finite.
        with_bias: Whether each bias counts as one more weight.
        output: The tensors to measure up to, in place of the module's outputs, as for `analyze`.

    Returns:
        The penalty: call it for φ, or call its `log` for ln φ.

    Raises:
        NetcapError: If `analyze` refuses the module, if the module reads a weight that is no registered parameter or
            buffer, or if the penalty differs from `analyze` on a randomly perturbed copy.

    Example:
        >>> import netcap, torch
        >>> model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.ReLU(), torch.nn.Linear(3, 1))
        >>> for parameter in model.parameters():
        ...     _ = torch.nn.init.constant_(parameter, 0.5)
        >>> penalty = netcap.PathNorm(model, input_shape=(1, 2))
        >>> penalty().item()
        2.75
        >>> loss = model(torch.zeros(8, 2)).square().mean() + 0.02 * penalty()
        >>> loss.backward()
    """

    def __init__(
        self,
        module: TorchModule,
        input_shape: ShapeOption | None = None,
        p: float | str = 1,
        with_bias: bool = True,
        *,
        output: str | Sequence[str] | None = None,
    ) -> None:
        options = Options.parse(p=p, input_shape=input_shape, output=output)
        if not is_module(module):
            raise NetcapError(
                f"PathNorm needs a torch.nn.Module, not a value of the type {type(module).__name__}",
                "Give the module that you train. netcap.analyze measures files and state dicts.",
            )
        if options.p >= ALMOST_INFINITE:
            raise NetcapError("the penalty needs a finite p", "At p = inf, only one path would get a gradient.")
        if not isinstance(with_bias, bool):
            raise NetcapError(f"with_bias must be True or False, not {with_bias!r}")
        if not options.input_shapes:
            raise NetcapError(
                "a module does not say what shape its input has",
                "Give input_shape with the batch axis first, like (1, 3, 224, 224).",
            )
        from netcap.penalty.compiled import CompiledPathNorm

        self._module = module
        with concerning(label(module)):
            self._compiled = CompiledPathNorm(module, options, with_bias)

    def __call__(self) -> Tensor:
        """φ of the module as it is now.

        Returns:
            A scalar tensor: float64 for a float64 module, and float32 for any other. At φ = 0 its gradient is 0.

        Raises:
            NetcapError: If φ is too large or too small for that type, if a weight is NaN or infinite, or if the
                module's layers have changed.
        """
        from torch import finfo

        log, number = self._compiled.log(self._module)
        value = self._in_result_type(log.exp())
        # Below the smallest normal number, digits are lost first, and then the value and its gradient are 0.
        if value.isinf() or -math.inf < number < math.log(finfo(value.dtype).tiny):
            size = "large" if number > 0 else "small"
            raise NetcapError(
                f"phi is about 1e{number / math.log(10):.0f}, which is too {size} for {value.dtype}",
                "Penalize its logarithm, with log().",
            )
        return value

    def log(self) -> Tensor:
        """ln φ of the module as it is now. It and its gradient are finite also where φ is out of range.

        Returns:
            A scalar tensor: float64 for a float64 module, and float32 for any other.

        Raises:
            NetcapError: If φ is 0, if a weight is NaN or infinite, or if the module's layers have changed.
        """
        log, number = self._compiled.log(self._module)
        if number == -math.inf:
            raise NetcapError(
                "phi is 0, so it has no logarithm: no path of nonzero weights reaches an output",
                "Penalize phi itself, or start from weights that are not 0.",
            )
        return self._in_result_type(log)

    def _in_result_type(self, value: Tensor) -> Tensor:
        return value if first_weight(self._module).element_size() == 8 else value.float()
