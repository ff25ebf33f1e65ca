"""Finding, reading and writing the files that users name."""

from __future__ import annotations

import glob
import json
import os
import re
import shutil
import tomllib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from netcap import limits
from netcap.errors import NetcapError, reason_of


def natural_key(name: str) -> tuple[list[str | tuple[int, str]], str]:
    """Sorts epoch2 before epoch10."""
    parts = re.split(r"([0-9]+)", name)
    return [(len(part.lstrip("0")), part.lstrip("0")) if i % 2 else part for i, part in enumerate(parts)], name


def is_hub_name(model: object) -> bool:
    """Whether it is hf://ORG/NAME. Any other name is a path, and is never downloaded."""
    return isinstance(model, str) and model.startswith("hf://")


def joined(root: Path, model: str) -> str:
    """The path of a model that is named from root. A name on the hub is the same from anywhere."""
    return model if is_hub_name(model) else str(root / model)


def matches(pattern: str, root: Path = Path()) -> list[str]:
    """The paths, relative to root, that a pattern stands for. An existing path or an hf:// name is no pattern."""
    if is_hub_name(pattern) or os.path.lexists(root / pattern):
        return [pattern]
    return sorted(glob.glob(pattern, root_dir=root, recursive=True), key=natural_key)


def relative_path(path: str | Path, root: Path) -> str:
    """The way from root to a file, with `/`. Only the folders are resolved, because a model may be a symbolic link."""
    if is_hub_name(path):
        return str(path)
    path = Path(path)
    # `link/..` is the parent of the link's target, so nothing may be shortened before it is resolved.
    place = os.path.realpath(path) if path.name == ".." else os.path.join(os.path.realpath(path.parent), path.name)
    try:
        return Path(os.path.relpath(place, os.path.realpath(root))).as_posix()
    except ValueError:
        # No relative path leads to another drive.
        return Path(place).as_posix()


def read_text(path: Path) -> str:
    limits.TEXT_BYTES.check(path.stat().st_size, str(path))
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise NetcapError(f"{path} is not UTF-8 text", "Save it with the encoding UTF-8.") from None


def read_toml(path: Path, parse_float: Callable[[str], Any] = float) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path), parse_float=parse_float)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise NetcapError(f"{path} is not valid TOML: {error}", "Correct that place in the file.") from None


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise NetcapError(f"{path} is not valid JSON: {error}", "Download or save it again.") from None
    if not isinstance(content, dict):
        raise NetcapError(f"{path} does not hold a JSON object", "Download or save it again.")
    return content


def check_target(target: Path, option: str, endings: Sequence[str], inputs: Iterable[str | Path] = ()) -> None:
    """Refuses, before the slow work, a file that this option must not or cannot write. `endings` may be empty."""
    resolved, name = Path(os.path.realpath(target)), str(target)
    if target.exists() and any(os.path.exists(each) and target.samefile(each) for each in inputs):
        raise NetcapError("this file is an input, which is never overwritten", f"Choose another {option}.", name)
    if target.exists() and not target.is_file():
        raise NetcapError("this is no regular file", f"Give {option} a file's name.", name)
    if endings and not {target.suffix.lower(), resolved.suffix.lower()} <= set(endings):
        formats = " or ".join(ending[1:].upper() for ending in endings)
        raise NetcapError(f"{option} writes {formats}", f"End the name in {' or '.join(endings)}.", name)
    if not resolved.parent.is_dir():
        raise NetcapError("cannot be written: its folder does not exist", "Create the folder first.", name)


def write_whole(path: Path, content: bytes) -> None:
    """Writes a file whole or not at all."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".netcap-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        cause = f"cannot be written: {reason_of(error)}"
        raise NetcapError(cause, "Check that its folder exists, is writable and has room.", str(path)) from None
    finally:
        if draft.exists():
            draft.unlink()
