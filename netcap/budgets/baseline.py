"""A file of saved reports: finding a model's, and bringing the file up to date."""

from __future__ import annotations

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from netcap import limits
from netcap.budgets.lock import locked
from netcap.budgets.reference import UPDATE, other_option
from netcap.budgets.saved import DAMAGE, saved_report
from netcap.errors import NetcapError
from netcap.files import joined, natural_key, read_text, relative_path, write_whole
from netcap.options import Options, plain_prefix
from netcap.report import SCHEMA_VERSION, Json, Report

_WHITESPACE = re.compile(r"\s*")


class Baseline:
    """The saved reports, by their models' paths from `root`."""

    def __init__(self, file: Path, root: Path) -> None:
        self.file, self.root = file, root
        self.reports = _saved_reports(file)
        self.by_path: dict[str, list[Json]] = defaultdict(list)
        for saved in self.reports:
            self.by_path[relative_path(joined(root, saved["model"]["path"].replace("\\", "/")), root)].append(saved)

    def reports_for(self, model: str, options: Options) -> list[Json]:
        """The saved reports for this path and prefix. The closest --ignore counts."""
        own = [saved for saved in self.by_path.get(relative_path(model, self.root), ()) if _is_of(saved, options)]
        return [saved for saved in own if len(_ignored(saved)) == max(len(_ignored(each)) for each in own)]

    def serves_any(self, model: str, options: Options) -> bool:
        """Whether it holds a single report, and that is not known to be of another network."""
        if len(self.reports) != 1:
            return False
        prefixes = {plain_prefix(self.reports[0].get("prefix")), plain_prefix(options.prefix)} - {""}
        is_same_file = relative_path(model, self.root) in self.by_path
        return len(prefixes) < 2 and (not is_same_file or _ignored(self.reports[0]) <= set(options.ignore))


def _ignored(saved: Json) -> set[str]:
    return set(map(str, saved["ignore"])) if isinstance(saved.get("ignore"), list) else set()


def _is_of(saved: Json, options: Options) -> bool:
    """One file may hold several networks. Ignoring more tensors than before does not make another."""
    return _fits_prefix(saved, options) and _ignored(saved) <= set(options.ignore)


def _fits_prefix(saved: Json, options: Options) -> bool:
    """A model that had no tensor under the prefix is taken whole."""
    prefix, tensors = plain_prefix(options.prefix), saved.get("tensors")
    if prefix and not saved.get("prefix") and isinstance(tensors, list):
        names = [str(each.get(key)) for each in tensors if isinstance(each, dict) for key in ("name", "key")]
        return not any(plain_prefix(name).startswith(f"{prefix}.") for name in names)
    return plain_prefix(saved.get("prefix")) == prefix


def _is_outdated(saved: Json, report: Report) -> bool:
    """Whether it is an earlier report on the same network, with the same options."""
    ours, theirs = set(report.options.ignore), _ignored(saved)
    is_same = _fits_prefix(saved, report.options) and (theirs <= ours or ours <= theirs)
    try:
        return is_same and not other_option(saved_report(saved), report)
    except DAMAGE:
        # An error in the place of a report, or a damaged one, is of no use to anyone.
        return is_same


def _documents(text: str) -> Iterator[Any]:
    decoder, position = json.JSONDecoder(), 0
    while (match := _WHITESPACE.match(text, position)) and match.end() < len(text):
        document, position = decoder.raw_decode(text, match.end())
        yield from document if isinstance(document, list) else [document]


def _saved_reports(path: Path) -> list[Json]:
    if not os.path.exists(path):
        raise NetcapError(f"the baseline {path} does not exist", UPDATE)
    restore = "Restore it, or delete it and run `netcap check --update-baseline`."
    text = read_text(path)
    if text.startswith("version https://git-lfs"):
        raise NetcapError(f"the baseline {path} is a Git LFS pointer", "Run `git lfs pull` in its repository.")
    if conflict := re.search("^<{7} ", text, re.MULTILINE):
        line = text.count("\n", 0, conflict.start()) + 1
        raise NetcapError(
            f"the baseline {path} has the markers of a merge conflict, from line {line}",
            "Keep the lines of the side whose models you keep, and delete the others with the markers.",
        )
    try:
        reports = list(_documents(text))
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


def _agree(first: Any, second: Any) -> bool:
    """Equal, but for the last digits in which two machines differ."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_agree(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_agree, first, second))
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=1e-10)
    return bool(first == second)


def _updated(file: Path, root: Path, reports: Sequence[Report]) -> tuple[bytes, list[Report]]:
    """The file's content, with one report on each line by path, and the reports that are new in it.

    A report replaces the lines of its network that have its settings. If it is unchanged, its line stays as it is.
    """
    lines = Baseline(file, root).by_path if os.path.exists(file) else defaultdict(list)
    fresh: dict[str, list[Json]] = defaultdict(list)
    outdated, changed = [], []
    for report in reports:
        path, content = relative_path(report.path, root), report.to_dict()
        content["model"]["path"] = path
        outdated += [old for old in lines[path] if _is_outdated(old, report)]
        version = {"netcap_version": content["netcap_version"]}
        kept = next((old for old in lines[path] if _agree(old | version, content)), content)
        fresh[path].append(kept)
        if kept is content:
            changed.append(report)
    for path, own in fresh.items():
        merged = [old for old in lines[path] if old in own or old not in outdated] + own
        lines[path] = [each for i, each in enumerate(merged) if each not in merged[:i]]
    text = "".join(json.dumps(each) + "\n" for path in sorted(lines, key=natural_key) for each in lines[path])
    # It must open again.
    too_large = replace(limits.TEXT_BYTES, remedy="It was left as it is. Give some budgets a baseline of their own.")
    too_large.check(len(text), f"after this update, the baseline {file}")
    return text.encode(), changed


def update_baselines(reports: Mapping[tuple[Path, Path], Sequence[Report]]) -> list[Report]:
    """From the reports for each file and root. Returns those that were new or had changed.

    Every file is prepared before the first is written.
    """
    with ExitStack() as locks:
        # In one order for all processes, so that no two wait for each other.
        for file in sorted({Path(os.path.realpath(file)) for file, _ in reports}):
            file.parent.mkdir(parents=True, exist_ok=True)
            locks.enter_context(locked(file))
        updates = {file: _updated(file, root, own) for (file, root), own in reports.items()}
        for file, (content, _) in updates.items():
            write_whole(file, content)
    return [report for _, changed in updates.values() for report in changed]
