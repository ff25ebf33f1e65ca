"""A file of saved reports: finding a model's, and bringing the file up to date."""

from __future__ import annotations

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from netcap.budgets.lock import locked
from netcap.budgets.reference import UPDATE, Reference
from netcap.errors import NetcapError
from netcap.files import natural_key, read_text, relative_path, write_whole
from netcap.report import SCHEMA_VERSION, Json, Report

_WHITESPACE = re.compile(r"\s*")


class Baseline:
    """The saved reports, by their models' paths from `root`."""

    def __init__(self, file: Path, root: Path) -> None:
        self.file, self.root = file, root
        self.reports = _saved_reports(file)
        self.by_path: dict[str, list[Json]] = defaultdict(list)
        for saved in self.reports:
            self.by_path[relative_path(root / saved["model"]["path"].replace("\\", "/"), root)].append(saved)

    def reference_for(self, report: Report, serves_any: bool) -> Reference:
        if serves_any and len(self.reports) == 1:
            return Reference(self.file, self.reports, report)
        path, prefix = relative_path(report.path, self.root), _plain(report.options.prefix)
        own = [saved for saved in self.by_path.get(path, ()) if _plain(saved.get("prefix")) == prefix]
        if not own:
            raise NetcapError(f"the baseline {self.file} has no report for {path}", UPDATE)
        return Reference(self.file, own, report)


def _documents(text: str) -> Iterator[Any]:
    decoder, position = json.JSONDecoder(), 0
    while (match := _WHITESPACE.match(text, position)) and match.end() < len(text):
        document, position = decoder.raw_decode(text, match.end())
        yield from document if isinstance(document, list) else [document]


def _saved_reports(path: Path) -> list[Json]:
    if not os.path.exists(path):
        raise NetcapError(f"the baseline {path} does not exist", UPDATE)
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
                f"the baseline {path} has the schema version {report.get('schema_version')!r}, not {SCHEMA_VERSION}",
                "If a later netcap wrote it, upgrade netcap.",
            )
    return reports


def _plain(prefix: object) -> str:
    return str(prefix or "").replace("/", ".").strip(".")


def _agree(first: Any, second: Any) -> bool:
    """Equal, but for the last digits in which two machines differ."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_agree(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_agree, first, second))
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=1e-10)
    return bool(first == second)


def _updated(file: Path, root: Path, reports: Sequence[Report]) -> bytes:
    """One report on each line, by path. Other models keep their entries, and so does a model that is unchanged."""
    old = Baseline(file, root).by_path if os.path.exists(file) else {}
    new: dict[str, list[Json]] = defaultdict(list)
    for report in reports:
        path, content = relative_path(report.path, root), report.to_dict()
        content["model"]["path"] = path
        version = {"netcap_version": content["netcap_version"]}
        kept = next((each for each in old.get(path, ()) if _agree(each | version, content)), content)
        if kept not in new[path]:
            new[path].append(kept)
    merged = old | new
    return "".join(
        json.dumps(each) + "\n" for path in sorted(merged, key=natural_key) for each in merged[path]
    ).encode()


def update_baselines(reports: Mapping[tuple[Path, Path], Sequence[Report]]) -> None:
    """From the reports for each file and root. Every file is prepared before the first is written."""
    with ExitStack() as locks:
        # In one order for all processes, so that no two wait for each other.
        for file in sorted({Path(os.path.realpath(file)) for file, _ in reports}):
            file.parent.mkdir(parents=True, exist_ok=True)
            locks.enter_context(locked(file))
        contents = {file: _updated(file, root, own) for (file, root), own in reports.items()}
        for file, content in contents.items():
            write_whole(file, content)
