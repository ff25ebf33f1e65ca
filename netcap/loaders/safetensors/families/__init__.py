"""Known models. To add a family, write a module with `NAMED` and `from_config`, and list it here."""

from __future__ import annotations

from contextlib import suppress

from netcap.errors import NetcapError
from netcap.loaders.safetensors.architecture import Architecture
from netcap.loaders.safetensors.families import timm_resnet, transformers_resnet
from netcap.loaders.safetensors.families.resnet import Build
from netcap.loaders.safetensors.file import Checkpoint, Config
from netcap.loaders.safetensors.names import Store

_FAMILIES = (timm_resnet, transformers_resnet)

# The names that --arch takes.
NAMED: dict[str, Build] = {name: build for family in _FAMILIES for name, build in family.NAMED.items()}


def advice_on_names(checkpoint: Checkpoint, store: Store) -> str:
    """Offers the name for --arch whose tensors the checkpoint has, if there is one."""
    for name, build in NAMED.items():
        with suppress(NetcapError):
            build(Store(store.tensors, None, ()), checkpoint.read_config())
            return f"It has the tensors of {name}. If it is that model, and no variant of it, give --arch {name}."
    return ""


def from_config(config: Config, store: Store) -> Architecture | None:
    """The architecture that config.json describes, or None if it is of no known family."""
    return next(filter(None, (family.from_config(config, store) for family in _FAMILIES)), None)
