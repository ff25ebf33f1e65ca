"""Saved reports: finding a model's, reading its numbers, and bringing the file up to date."""

from __future__ import annotations

import json
import math
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from netcap.errors import NetcapError
from netcap.files import natural_key, read_text, write_whole
from netcap.quantity import Quantity
from netcap.report import MEASURES, SCHEMA_VERSION, Json, LayerReport, Report

_UPDATE = "Run `netcap check --update-baseline` to record the model as it is now."
_WHITESPACE = re.compile(r"\s*")
_SETTINGS = ("p", "q", "input_bound", "input_norm")


def relative_path(path: str, root: Path) -> str:
    """How a baseline names a model. Only the folders are resolved, because a model may be a symbolic link."""
    folder, name = os.path.split(os.path.abspath(path))
    return Path(os.path.relpath(Path(os.path.realpath(folder), name), os.path.realpath(root))).as_posix()


@dataclass(frozen=True)
class Entry:
    """One saved report."""

    file: Path
    content: Json

    def key(self, root: Path) -> str:
        path = self.content["model"]["path"].replace("\\", "/")
        return relative_path(path, root) if os.path.isabs(path) else posixpath.normpath(path)

    def difference_from(self, current: Json) -> str | None:
        """A setting that makes the two reports incomparable."""
        if "error" in self.content:
            return "an error in place of its report"
        for key in _SETTINGS:
            if self.content.get(key) != current[key]:
                return f"{key} = {self.content.get(key)}, not {current[key]}"
        shapes, own = self.content.get("input_shapes"), current["input_shapes"]
        # Exporters name inputs freely, so the names count only if they are the same.
        renamed = isinstance(shapes, dict) and shapes.keys() != own.keys()
        if isinstance(shapes, dict) and (shapes == own or (renamed and _unordered(shapes) == _unordered(own))):
            return None
        return f"the input shape {json.dumps(shapes)}, not {json.dumps(own)}"

    def quantity(self, name: str) -> Quantity:
        try:
            saved = self.content["measures"][name] if name in MEASURES else self.content["bounds"][name]["coefficient"]
            return _quantity(saved)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise NetcapError(f"the baseline {self.file} has no valid {name} for this model", _UPDATE) from None

    def layers(self) -> list[LayerReport]:
        try:
            return [
                LayerReport(
                    str(layer["name"]),
                    str(layer["kind"]),
                    int(layer["level"]),
                    int(layer["units"]),
                    _quantity(layer["norm"]),
                    _quantity(layer["norm_with_bias"]),
                )
                for layer in self.content.get("layers", ())
            ]
        except (KeyError, TypeError, ValueError, OverflowError):
            raise NetcapError(f"the layers of this model in the baseline {self.file} are damaged", _UPDATE) from None


def _unordered(shapes: Json) -> list[str]:
    return sorted(map(json.dumps, shapes.values()))


def _quantity(saved: Any) -> Quantity:
    log10, value = saved["log10"], saved["value"]
    if isinstance(log10, bool) or not (log10 is None or abs(log10) < 1e300):
        raise ValueError(log10)
    quantity = Quantity.from_log10(log10)
    if not math.isclose(quantity.value, value, rel_tol=1e-3, abs_tol=1e-300):
        raise ValueError("the value and its logarithm disagree")
    return quantity


def _documents(text: str) -> Iterator[Any]:
    decoder, position = json.JSONDecoder(), 0
    while (match := _WHITESPACE.match(text, position)) and match.end() < len(text):
        document, position = decoder.raw_decode(text, match.end())
        yield from document if isinstance(document, list) else [document]


def read_baseline(path: Path) -> list[Entry]:
    if not os.path.exists(path):
        raise NetcapError(f"the baseline {path} does not exist", _UPDATE)
    restore = "Restore it, or delete it and run `netcap check --update-baseline`."
    try:
        reports = list(_documents(read_text(path)))
    except (ValueError, RecursionError) as error:
        raise NetcapError(f"the baseline {path} is not valid JSON: {error}", restore) from None
    for report in reports:
        model = report.get("model") if isinstance(report, dict) else None
        if not isinstance(model, dict) or not isinstance(model.get("path"), str) or "\0" in model["path"]:
            raise NetcapError(f"the baseline {path} holds something that is not a netcap report", restore)
        if report.get("schema_version") != SCHEMA_VERSION:
            raise NetcapError(
                f"the baseline {path} has the schema version {report.get('schema_version')}, not {SCHEMA_VERSION}",
                "If a later netcap wrote it, upgrade netcap.",
            )
    return [Entry(path, report) for report in reports]


def entry_for(report: Report, file: Path, entries: Sequence[Entry], root: Path, serves_any: bool) -> Entry:
    key, current = relative_path(report.path, root), report.to_dict()
    if not (serves_any and len(entries) == 1):
        entries = [e for e in entries if e.key(root) == key and _prefix(e.content) == _prefix(current)]
    if not entries:
        raise NetcapError(f"the baseline {file} has no report for {key}", _UPDATE)
    fitting = [entry for entry in entries if not entry.difference_from(current)]
    if not fitting:
        raise NetcapError(f"the baseline {file} has {entries[0].difference_from(current)}", _UPDATE)
    if not all(_agree(entry.content.get("measures"), fitting[0].content.get("measures")) for entry in fitting[1:]):
        raise NetcapError(f"the baseline {file} has different reports for {key}", _UPDATE)
    return fitting[0]


def _prefix(report: Json) -> str:
    return str(report.get("prefix") or "").replace("/", ".").strip(".")


def _agree(first: Any, second: Any) -> bool:
    """Equal, but for the last digits in which two machines differ."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_agree(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_agree, first, second))
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=1e-10)
    return bool(first == second)


def updated_baseline(file: Path, root: Path, reports: Sequence[Report]) -> bytes:
    """One report on each line, by path. Other models keep their entries, and so does a model that is unchanged."""
    old = [(entry.key(root), entry.content) for entry in read_baseline(file)] if os.path.exists(file) else []
    new: list[tuple[str, Json]] = []
    for report in reports:
        key, content = relative_path(report.path, root), report.to_dict()
        content["model"]["path"] = key
        version = {"netcap_version": content["netcap_version"]}
        kept = next((saved for own, saved in old if own == key and _agree(saved | version, content)), content)
        new += [] if (key, kept) in new else [(key, kept)]
    replaced = {key for key, _ in new}
    lines = sorted([*(pair for pair in old if pair[0] not in replaced), *new], key=lambda pair: natural_key(pair[0]))
    return "".join(json.dumps(content) + "\n" for _, content in lines).encode()


def write_baselines(reports: dict[tuple[Path, Path], list[Report]]) -> None:
    """Every file is prepared before the first is written."""
    contents = {file: updated_baseline(file, root, own) for (file, root), own in reports.items()}
    for file, content in contents.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        write_whole(file, content)
