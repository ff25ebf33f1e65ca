"""Remedies for a checkpoint that lacks a graph."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from netcap.errors import NetcapError
from netcap.loaders.safetensors.file import Checkpoint, Config
from netcap.loaders.safetensors.names import Store, dotted
from netcap.loaders.unreadable import Unreadable

# With their defaults, both exporters fold batch norm and merge equal tensors, and so lose the weights' names.
EXPORT_LINES = """\
    torch.onnx.export(model.eval(), (x,), "graph.onnx",
                      dynamo=True, optimize=False)
or, with the older exporter:
    torch.onnx.export(model.eval(), (x,), "graph.onnx", dynamo=False,
                      do_constant_folding=False,
                      keep_initializers_as_inputs=True)"""

GIVE_A_GRAPH = f"""Export the graph once, and give it with --arch graph.onnx:
{EXPORT_LINES}
Or describe it with --arch FILE.toml; `netcap arch MODEL` prints a starter file."""

# "attention" alone is no sign: channel attention is a gated unit.
_IN_NAMES = {
    r"\b(q_proj|q_lin|to_q|qkv|qkv_proj|query_key_value|c_attn|in_proj_weight|self_attn|SelfAttention)\b": "attention",
    r"(?i:attention|attn).*\bquery\b": "attention",
    r"\bweight_hh|\brecurrent_kernel\b": "a recurrent cell",
    r"(?i:layer_?norm|rms_?norm|group_?norm)|\bln_(\d|f\b)": "layer or group norm",
}
_IN_CONFIG = {
    r"attention_heads$|^(n|num)_heads?$": "attention",
    r"(layer|rms)_norm_eps|^norm_num_groups$": "layer or group norm",
}
_LORA = r"(?i:(?<![a-z])lora(?![c-z])|adapter[._]?(down|up)\b)"
_OTHER_ADAPTERS = r"\b(ia3_l|hada_w1_a|lokr_w1|vera_lambda_b|oft_r)\b"
# What PEFT and diffusers call the file.
_ADAPTER_FILES = ("adapter_model", "pytorch_lora_weights")


def refuse_adapter(checkpoint: Checkpoint, store: Store) -> None:
    """Refuses an adapter. Its matrices may have the shapes of a chain, but they are a change to another model."""
    names = [name for name in store.tensors if re.search(f"{_LORA}|{_OTHER_ADAPTERS}", name)]
    if names or (checkpoint.files and checkpoint.files[0].path.name.startswith(_ADAPTER_FILES)):
        sign = f"tensor {store.tensors[names[0]].name!r}" if names else "its name"
        raise Unreadable(
            f"the file holds an adapter, such as LoRA, and no network ({sign} shows that)",
            "For the path norm, merge it into its base model, and give that.",
        )


def why_no_export_helps(checkpoint: Checkpoint, store: Store, is_whole: bool) -> str | None:
    """Says why an export of the model would be refused too, if so. config.json only describes a whole checkpoint."""
    config: Config = {}
    with suppress(NetcapError, OSError):
        config = checkpoint.read_config() if is_whole else {}
    found = next(_unreadable_parts(store, config), None)
    return found and f"An export would not help: {found}, for which the path norm is not defined."


def _unreadable_parts(store: Store, config: Config) -> Iterator[str]:
    for pattern, part in _IN_NAMES.items():
        yield from (f"tensor {name!r} shows {part}" for name in store.tensors if re.search(pattern, name))
    for pattern, part in _IN_CONFIG.items():
        yield from (f"{key} in config.json shows {part}" for key in _keys_in_use(config) if re.search(pattern, key))
    for name, tensor in store.tensors.items():
        module, _, leaf = name.rpartition(".")
        is_affine = leaf == "weight" and len(tensor.shape) == 1 and store.has(dotted(module, "bias"))
        if is_affine and not store.has(dotted(module, "running_mean")):
            yield f"{module!r} has no running statistics, as in layer or group norm"


def _keys_in_use(config: Config) -> Iterator[str]:
    """Also those of its parts, such as text_config."""
    for part in (config, *(value for key, value in config.items() if key.endswith("_config"))):
        if isinstance(part, Mapping):
            yield from (key for key, value in part.items() if value)
