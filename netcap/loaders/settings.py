"""Reads a model's settings: each key of a JSON file or of the weights' metadata, and a digest of any other file."""

from __future__ import annotations

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from netcap.errors import NetcapError
from netcap.files import read_text
from netcap.graph.walk import Progress, part_of
from netcap.loaders.contents import Contents
from netcap.parts import Setting
from netcap.weights.stored import StoredFile

_LONGEST_VALUE = 200
# A JSON file with more keys is a table, such as a vocabulary.
_MOST_KEYS = 500
_BLOCK_BYTES = 2**20

# Keys that only record how a model was loaded or saved.
_RECORDS = {
    *("transformers_version", "_diffusers_version", "peft_version", "__version__"),
    *("_name_or_path", "name_or_path", "_commit_hash", "special_tokens_map_file", "tokenizer_file"),
    *("dtype", "torch_dtype", "use_cache", "is_local", "local_files_only", "backend"),
    *("_from_model_config", "_attn_implementation_autoset"),
}
# Each call of a tokenizer overwrites the first, and the next load copies it, and the truncation, to the others.
_LAST_CALL = ("tokenizer.json:padding", "tokenizer_config.json:max_length", "tokenizer_config.json:pad_to_multiple_of")
# Defaults that transformers writes out once a model or a tokenizer was used.
_DEFAULTS = {
    "config.json:problem_type": "single_label_classification",
    "tokenizer_config.json:pad_token_type_id": 0,
    "tokenizer_config.json:stride": 0,
    "tokenizer_config.json:truncation_side": "right",
    "tokenizer_config.json:truncation_strategy": "longest_first",
}
# Others, such as Llama's, pad on the left by default.
_PADS_RIGHT = re.compile(r"bert|bart|clip|electra|gpt2|mpnet|qwen2|t5|whisper|pretrained|backend", re.IGNORECASE)
_SETS = ("target_modules", "exclude_modules")
# Keys of metadata that only say who made a file, when and how: by their start, their last word, or as a whole.
_PROVENANCE = re.compile(
    r"(onnx\.|pkg\.|netcap\.|ss_|sshs_|created|saved|exported).*"
    r"|(.*[\W_])?(version|date|timestamp|author|producer|license|title|description|docs|comment|note|url|commit|hash)"
    r"|format|time|epoch|loss|(global_)?step",
    re.IGNORECASE,
)

_SECRET = re.compile(r"passw|pwd|passphrase|secret|credential|auth(?!ors?(\b|_))|bearer|cookie|webhook", re.IGNORECASE)
_TOKEN_OR_KEY = re.compile(r"token(?!iz)|key", re.IGNORECASE)
_VOCABULARY_TOKEN = re.compile(r"\b(bos|eos|unk|sep|pad|cls|mask)_token$|(special|added)_tokens")
# A URL with credentials, a header, and an option or a query that gives a token or a key.
_SECRET_TEXT = re.compile(r"://[^/\s]*@|(token|key|sig|signature)[=:]|--[\w-]*(token|key)\b|\b(hf_|sk-)[\w-]{20}", re.I)


def file_settings(contents: Contents, progress: Progress = lambda share: None) -> list[Setting]:
    """The settings in all of a model's files but its weights. `progress` gets the share of the bytes that are read."""
    files = {name: StoredFile(path) for name, path in contents.others.items()}
    total, done = sum(file.size for file in files.values()) or 1, 0
    settings = []
    for name, file in files.items():
        if name.lower().endswith(".json"):
            settings += _json_settings(name, file)
        else:
            digest = _file_digest(file, part_of(progress, done / total, (done + file.size) / total))
            settings.append(Setting(name, digest, name in contents.copies))
        done += file.size
        progress(done / total)
    return settings


def metadata_settings(name: str, metadata: dict[str, str]) -> list[Setting]:
    """The settings in an ONNX or safetensors file's metadata, such as a detector's labels or an adapter's scale."""
    content = {key: _parsed(value) for key, value in sorted(metadata.items()) if not _PROVENANCE.fullmatch(key)}
    if len(content) > _MOST_KEYS:
        return [_setting(name, content)]
    return [_setting(f"{name}:{key}", value) for key, value in content.items()]


def _parsed(text: str) -> Any:
    """A value of metadata, which is always text, as the JSON that it may spell."""
    with suppress(ValueError, RecursionError):
        value = _read_json(text)
        return _without_records(value) if isinstance(value, dict) else value
    return text


def _file_digest(stored: StoredFile, progress: Progress) -> str:
    """A file without a zero byte is text, in which CR LF counts as LF."""
    exact, text, is_text = hashlib.sha256(), hashlib.sha256(), True
    with stored.opened() as file:
        held = b""
        while block := file.read(_BLOCK_BYTES):
            exact.update(block)
            if is_text := is_text and b"\0" not in block:
                # A last CR waits for the next block, which may start with its LF.
                block, held = held + block.removesuffix(b"\r"), b"\r" if block.endswith(b"\r") else b""
                text.update(block.replace(b"\r\n", b"\n"))
            progress(file.tell() / max(stored.size, file.tell()))
        text.update(held)
    return _shown((text if is_text else exact).hexdigest())


def _shown(digest: str) -> str:
    return f"sha256:{digest[:32]}"


def _json_settings(name: str, stored: StoredFile) -> list[Setting]:
    try:
        with stored.opened():
            content = _read_json(read_text(stored.path))
        if not isinstance(content, dict) or len(content) > _MOST_KEYS:
            return [_setting(name, content)]
        content = _without_traces_of_use(Path(name).name, _without_records(content))
        # A file with no key still counts, by its name.
        return [_setting(f"{name}:{key}", value) for key, value in sorted(content.items())] or [_setting(name, {})]
    except (ValueError, RecursionError) as error:
        raise NetcapError(f"{name} is not valid JSON: {error}", "Download or save it again.") from None


def _read_json(text: str) -> Any:
    """Parses JSON so that 5e5 equals 500000, and a null key equals an absent one."""
    return json.loads(text, parse_float=_number, object_hook=_without_nulls)


def _number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def _without_nulls(content: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in content.items() if value is not None}


def _without_records(config: dict[str, Any]) -> dict[str, Any]:
    """Leaves out how a model was loaded and saved, in the configurations of its parts too, and sorts its sets."""
    kept = {}
    for key, value in config.items():
        # With a number, such a key is a word of a vocabulary, or a label.
        if key in _RECORDS and type(value) is not int:
            continue
        # A quantization's type and backend decide what its integers mean.
        if isinstance(value, dict) and ("model_type" in value or key.endswith("_config")) and "quant" not in key:
            value = _without_records(value)
        kept[key] = sorted(set(map(str, value))) if key.endswith(_SETS) and isinstance(value, list) else value
    return kept


def _without_traces_of_use(file: str, config: dict[str, Any]) -> dict[str, Any]:
    defaults = dict(_DEFAULTS)
    if _PADS_RIGHT.search(str(config.get("tokenizer_class"))) and "auto_map" not in config:
        defaults["tokenizer_config.json:padding_side"] = "right"
    return {
        key: value
        for key, value in config.items()
        if f"{file}:{key}" not in _LAST_CALL and value != defaults.get(f"{file}:{key}")
    }


def _setting(name: str, value: Any) -> Setting:
    text = json.dumps(value, ensure_ascii=False, sort_keys=True, separators=(",", ":")).encode(
        errors="backslashreplace"
    )
    if len(text) > _LONGEST_VALUE or _may_be_secret(name, value):
        return Setting(name, _shown(hashlib.sha256(text).hexdigest()))
    return Setting(name, text.decode())


def _may_be_secret(name: str, value: Any) -> bool:
    if isinstance(value, bool):
        return False
    # A number under any other name, such as bos_token_id, is an index or a size.
    is_size = isinstance(value, int | float) and not name.lower().endswith(("token", "key"))
    if _SECRET.search(name) or (
        _TOKEN_OR_KEY.search(name) and not (is_size or isinstance(value, list) or _VOCABULARY_TOKEN.search(name))
    ):
        return True
    if isinstance(value, dict):
        return any(_may_be_secret(key, each) for key, each in value.items())
    if isinstance(value, list):
        return any(_may_be_secret(name, each) for each in value)
    return isinstance(value, str) and bool(_SECRET.search(value) or _SECRET_TEXT.search(value))
