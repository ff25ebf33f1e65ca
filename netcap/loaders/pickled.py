"""Reads one of PyTorch's own checkpoints as a state dict, with PyTorch's restricted loader and in no other way."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping
from typing import Any

from netcap.errors import NetcapError, listed
from netcap.weights.stored import StoredFile

_MODEL_ENTRIES = ("state_dict", "model_state_dict", "model")
_SAVE_STATE_DICT = """In the program that has the model, save only its tensors:
    torch.save(model.state_dict(), "weights.pt")"""


def read_pickled(stored: StoredFile) -> tuple[Mapping[Any, Any], list[str]]:
    """The model's state dict, and notes."""
    torch, name = _safe_torch(), stored.path.name
    with stored.opened() as file, warnings.catch_warnings(action="ignore"):
        try:
            content = torch.load(file, map_location="cpu", weights_only=True)
        except MemoryError:
            raise
        # PyTorch's own message is never shown, since it advises lifting the restriction.
        except Exception as error:
            raise NetcapError(f"{name} {_fault(str(error))}", _SAVE_STATE_DICT) from None
    if not isinstance(content, Mapping):
        raise NetcapError(f"{name} holds a {type(content).__name__}, not a state dict", _SAVE_STATE_DICT)
    # An entry without tensors holds only the model's settings.
    mappings = [key for key in _MODEL_ENTRIES if isinstance(content.get(key), Mapping)]
    entry = next((key for key in mappings if any(map(torch.is_tensor, content[key].values()))), None)
    if entry is None:
        return content, []
    rest = listed(repr(key) for key in content if key != entry)
    return content[entry], [f"The model is the entry {entry!r} of {name}{f', without {rest}' if rest else ''}."]


def _safe_torch() -> Any:
    remedy = "Run `pip install 'torch>=2.10'`, or save the weights as safetensors."
    try:
        import torch
    except ImportError:
        raise NetcapError("reading a PyTorch checkpoint needs PyTorch 2.10 or later", remedy) from None
    if [int(number) for number in re.findall(r"\d+", torch.__version__)[:2]] < [2, 10]:
        raise NetcapError(f"a checkpoint could make the loader of PyTorch {torch.__version__} run code", remedy)
    return torch


def _fault(message: str) -> str:
    if called := re.search(r"GLOBAL ([\w.]{1,200})", message):
        return f"would call {called[1]} when it is loaded, and netcap lets no file run code"
    if "TorchScript" in message:
        return "is a TorchScript program, and netcap lets no file run code"
    if "allocate memory" in message:
        return "does not fit in memory, which a safetensors file need not"
    return "is cut off, damaged, or no checkpoint that PyTorch's restricted loader reads"
