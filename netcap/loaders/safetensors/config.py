"""The config.json beside a checkpoint."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

Config = Mapping[str, Any]

_ACTIVATION_KEY = re.compile(r"(^|_)(acts?|activations?|nonlin|nonlinearity)(_|$)")


def other_activation(config: Config) -> str | None:
    """The first setting that names an activation other than ReLU, as `key = value`."""
    for key, name in _activations(config):
        if name.rpartition(".")[2].lower().removesuffix("()") != "relu":
            return f"{key} = {name!r}"
    return None


def _activations(config: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(config, Mapping | list):
        for inner, value in config.items() if isinstance(config, Mapping) else ((key, each) for each in config):
            if inner not in ("id2label", "label2id"):
                yield from _activations(value, inner)
    elif isinstance(config, str) and _ACTIVATION_KEY.search(re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", key).lower()):
        yield key, config
