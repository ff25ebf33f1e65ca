"""The tensors that a live module computes with, which are not always those that it stores."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from netcap.loaders.pytorch.stand_ins import borrowed


def module_tensors(module: Any) -> tuple[dict[str, Any], set[str]]:
    """A module's weights and buffers by name, and the names of the buffers that its state_dict() leaves out.

    A weight that is pruned, normalized or parametrized takes the place of the tensors that it is computed from.
    """
    state, optional = dict(module.state_dict()), set()
    # Children come first, so that a parametrization's own tensors go with it.
    for path, each in reversed(list(module.named_modules(remove_duplicate=False))):
        prefix = f"{path}." if path else ""
        for name in sorted(each._non_persistent_buffers_set):
            if each._buffers.get(name) is not None:
                state[prefix + name] = each._buffers[name].detach()
                optional.add(prefix + name)
        for name, weight, parts in _computed_weights(each):
            for part in parts:
                state.pop(prefix + part, None)
            state[prefix + name] = weight
    return state, optional & state.keys()


def _computed_weights(layer: Any) -> Iterator[tuple[str, Any, list[str]]]:
    """The name of each, its value in inference mode, and the names of what it is computed from."""
    # A later hook computes what an earlier one reads. The attribute that a hook sets is stale after a training step.
    hooks = [(hook, *found) for hook in reversed(layer._forward_pre_hooks.values()) if (found := _hooked(hook))]
    is_parametrized = sys.modules["torch"].nn.utils.parametrize.is_parametrized(layer)
    if not (hooks or is_parametrized):
        return
    with borrowed(layer) as lent:
        for hook, name, endings in hooks:
            hook(lent, ())
            yield name, getattr(lent, name), [name + ending for ending in endings]
        for name, parametrization in lent.parametrizations.items() if is_parametrized else ():
            parts = [f"parametrizations.{name}.{part}" for part in module_tensors(parametrization)[0]]
            yield name, getattr(lent, name), parts


def _hooked(hook: Any) -> tuple[str, tuple[str, ...]] | None:
    """For one of PyTorch's hooks that compute a weight: its name, and how the names of its parts end."""
    for kind in type(hook).__mro__:
        match kind.__module__, kind.__name__:
            case "torch.nn.utils.prune", "BasePruningMethod":
                return hook._tensor_name, ("_orig", "_mask")
            case "torch.nn.utils.weight_norm", "WeightNorm":
                return hook.name, ("_g", "_v")
            case "torch.nn.utils.spectral_norm", "SpectralNorm":
                return hook.name, ("_orig", "_u", "_v")
    return None
