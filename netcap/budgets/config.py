"""Finds and reads the budgets in netcap.toml or pyproject.toml."""

from __future__ import annotations

import os
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

from netcap.budgets.budget import Budget, NamedModel, limits_from_tables
from netcap.budgets.limit import KINDS
from netcap.errors import NetcapError, suggestion
from netcap.files import joined, read_toml
from netcap.options import Options, options_of
from netcap.values import texts

_OPTIONS = {name: option for name, option in options_of("check").items() if option.in_budgets}
_KEYS = ("models", "baseline", "reference", *KINDS, *_OPTIONS)
_EXAMPLE = 'Write a [[budget]] with models = "models/*.onnx" and max = { phi_with_bias = 1e4 }.'


def configured_budgets(
    path: Path, flags: Mapping[str, Any], baseline: Path | None, reference: NamedModel | None
) -> list[Budget]:
    """The options in `flags` apply to every budget. `baseline` and `reference` replace the configured ones."""
    settings = _settings(path)
    if not isinstance(settings, dict):
        raise NetcapError(f"{path} has no table [tool.netcap]", _EXAMPLE)
    if unknown := [key for key in settings if key != "budget"]:
        key = unknown[0]
        remedy = "Put it under a [[budget]]." if key in _KEYS else suggestion(key, ["budget"])
        raise NetcapError(f"{path}: unknown key {key!r}", remedy)
    tables = settings.get("budget")
    if not tables or not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise NetcapError(f"{path} holds no [[budget]]", _EXAMPLE)
    budgets = []
    for number, table in enumerate(tables, start=1):
        try:
            budgets.append(_budget(table, path.parent, flags, baseline, reference))
        except NetcapError as error:
            raise error.within(f"{path}, budget {number}") from None
    return budgets


def _settings(path: Path) -> Any:
    content = read_toml(path, Decimal)
    if path.name != "pyproject.toml" and set(content) != {"tool"}:
        return content
    return content["tool"].get("netcap") if isinstance(content.get("tool"), dict) else None


def nearest_configuration() -> Path | None:
    """The netcap.toml, or the pyproject.toml with budgets, in the current folder or the nearest above it."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        for name in ("netcap.toml", "pyproject.toml"):
            path = Path(os.path.relpath(folder / name))
            if os.path.lexists(path) and (name == "netcap.toml" or _settings(path) is not None):
                return path
    return None


def _paths(key: str, value: Any) -> list[str]:
    return [path.replace("\\", "/") for path in texts(key, value)]


def _path(key: str, value: Any) -> str:
    return _paths(key, [value])[0]


def _budget(
    table: dict[str, Any], root: Path, flags: Mapping[str, Any], baseline: Path | None, reference: NamedModel | None
) -> Budget:
    if unknown := [key for key in table if key not in _KEYS]:
        raise NetcapError(f"unknown key {unknown[0]!r}", suggestion(unknown[0], _KEYS))
    patterns = _paths("models", table.get("models", []))
    if not patterns or not all(patterns):
        raise NetcapError("it names no models", _EXAMPLE)
    limits = limits_from_tables(table)

    own = {key: table[key] for key in _OPTIONS if key in table}
    for key, option in _OPTIONS.items():
        if key in own and option.is_path and option.is_path(path := _path(key, own[key]), root):
            own[key] = joined(root, path)
    if "may_change" in own and "may_change" in flags:
        own["may_change"] = (*texts("may_change", own["may_change"]), *texts("may_change", flags["may_change"]))
        flags = {key: value for key, value in flags.items() if key != "may_change"}
    options = Options.parse(**{**flags, **own})
    if contradicted := [key for key in own if key in flags and not _same(key, own[key], flags[key])]:
        raise NetcapError(f"the command line contradicts its {' and '.join(contradicted)}", "Leave out the option.")
    configured = root / _path("baseline", table["baseline"]) if "baseline" in table else None
    if reference is None and "reference" in table:
        path = joined(root, _path("reference", table["reference"]))
        reference = NamedModel(path, path)
    return Budget(
        root, patterns, options, limits, baseline or configured, baseline is None, reference, "q" in {**flags, **own}
    )


def _same(key: str, configured: Any, given: Any) -> bool:
    if _OPTIONS[key].is_path and isinstance(given, str | os.PathLike):
        return bool(os.path.realpath(configured) == os.path.realpath(given))
    return Options.parse(**{key: configured}) == Options.parse(**{key: given})
