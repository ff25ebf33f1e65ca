"""ResNets as torchvision and timm save them."""

from __future__ import annotations

import re
from functools import partial

from netcap.errors import NetcapError
from netcap.loaders.safetensors.advice import GIVE_A_GRAPH
from netcap.loaders.safetensors.architecture import Architecture
from netcap.loaders.safetensors.families.resnet import Build, ModuleNames, ResNet, variant_refusal
from netcap.loaders.safetensors.file import Config, other_activation
from netcap.loaders.safetensors.names import Store

_NARROW, _WIDE = (64, 128, 256, 512), (256, 512, 1024, 2048)
_MODELS = {
    "resnet18": ResNet((2, 2, 2, 2), _NARROW, bottleneck=False),
    "resnet34": ResNet((3, 4, 6, 3), _NARROW, bottleneck=False),
    "resnet50": ResNet((3, 4, 6, 3), _WIDE, bottleneck=True),
    "resnet101": ResNet((3, 4, 23, 3), _WIDE, bottleneck=True),
    "resnet152": ResNet((3, 8, 36, 3), _WIDE, bottleneck=True),
}
_NAMES = ModuleNames(
    stem=("conv1", "bn1"),
    block=lambda stage, index: f"layer{stage + 1}.{index}",
    layer=lambda i: (f"conv{i + 1}", f"bn{i + 1}"),
    shortcut=("downsample.0", "downsample.1"),
    classifier="fc",
)
_STEMS = ("resnet", "resnext")
_HARMLESS_ARGUMENTS = {"num_classes", "in_chans", "drop_rate", "drop_path_rate", "drop_block_rate", "zero_init_last"}
_DEFAULT_ARGUMENTS = [("global_pool", "avg"), ("act_layer", "relu"), ("output_stride", 32)]


def _build(name: str, store: Store, config: Config) -> Architecture:
    _refuse_variants(name, config)
    return _MODELS[name].blueprint(name, _NAMES).finish(store, config)


NAMED: dict[str, Build] = {name: partial(_build, name) for name in _MODELS}


def from_config(config: Config, store: Store) -> Architecture | None:
    name = config.get("architecture")
    if not isinstance(name, str) or not any(stem in name for stem in _STEMS):
        return None
    if name not in _MODELS:
        raise variant_refusal(f"architecture = {name!r}")
    return _build(name, store, config)


def _refuse_variants(name: str, config: Config) -> None:
    """Many variants have the plain model's tensors, so only the configuration tells them apart."""
    stated = config.get("architecture")
    if isinstance(stated, str):
        # A training script's own configuration may write ResNet-18, or add timm's tag as in resnet18.a1_in1k.
        spelled = re.sub(r"[-_ ]", "", stated.partition(".")[0].lower())
        names_a_model = "pretrained_cfg" in config or any(stem in spelled for stem in _STEMS)
        if names_a_model and spelled not in (name, "resnet"):
            raise NetcapError(f"config.json has architecture = {stated!r}, not {name}", GIVE_A_GRAPH)
    arguments = config.get("model_args") or {}
    if not isinstance(arguments, dict):
        raise variant_refusal(f"model_args = {arguments!r}")
    for key, value in [*arguments.items(), *((key, config[key]) for key, _ in _DEFAULT_ARGUMENTS if key in config)]:
        if key not in _HARMLESS_ARGUMENTS and (key, value) not in _DEFAULT_ARGUMENTS:
            raise variant_refusal(f"{key} = {value!r}")
    if setting := other_activation(config):
        raise variant_refusal(setting)
