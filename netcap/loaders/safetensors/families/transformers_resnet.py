"""ResNetForImageClassification, as the transformers library saves it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from netcap.loaders.safetensors.architecture import Architecture
from netcap.loaders.safetensors.families.resnet import Build, ModuleNames, ResNet, variant_refusal
from netcap.loaders.safetensors.file import Config
from netcap.loaders.safetensors.names import Store

NAMED: dict[str, Build] = {}

_MOST_BLOCKS = 1000
_NAMES = ModuleNames(
    stem=("resnet.embedder.embedder.convolution", "resnet.embedder.embedder.normalization"),
    block=lambda stage, index: f"resnet.encoder.stages.{stage}.layers.{index}",
    layer=lambda i: (f"layer.{i}.convolution", f"layer.{i}.normalization"),
    shortcut=("shortcut.convolution", "shortcut.normalization"),
    classifier="classifier.1",
)


def _are_counts(values: Any) -> bool:
    return isinstance(values, list) and all(type(value) is int and value > 0 for value in values)


def from_config(config: Config, store: Store) -> Architecture | None:
    if config.get("model_type") != "resnet":
        return None

    def setting(key: str, default: Any, is_known: Callable[[Any], bool]) -> Any:
        value = config.get(key, default)
        if not is_known(value):
            raise variant_refusal(f"{key} = {value!r}")
        return value

    setting("architectures", None, lambda value: value in (None, ["ResNetForImageClassification"]))
    setting("hidden_act", "relu", lambda value: value == "relu")
    depths = setting("depths", [3, 4, 6, 3], lambda value: _are_counts(value) and sum(value) <= _MOST_BLOCKS)
    model = ResNet(
        depths,
        setting("hidden_sizes", [256, 512, 1024, 2048], lambda value: _are_counts(value) and len(value) == len(depths)),
        setting("layer_type", "bottleneck", lambda value: value in ("basic", "bottleneck")) == "bottleneck",
        setting("embedding_size", 64, lambda value: _are_counts([value])),
        2 if setting("downsample_in_first_stage", False, lambda value: isinstance(value, bool)) else 1,
        setting("downsample_in_bottleneck", False, lambda value: isinstance(value, bool)),
    )
    return model.blueprint("the ResNet in config.json", _NAMES).finish(store, config)
