"""What `check` shows: blocks, CSV rows, or annotations for GitHub Actions."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from netcap.budgets.verdict import Finding, Verdict
from netcap.errors import NetcapError
from netcap.files import relative_path
from netcap.reporters.document import Block, Bullets, Column, Heading, Paragraph, Table, printable
from netcap.reporters.formats import View
from netcap.reporters.pages import cell
from netcap.reporters.records import Row, csv_lines, error_row, quantity_cells, with_logs
from netcap.reporters.series import moved_text, shared_notes

Verdicts = Iterator[Verdict | NetcapError]


class VerdictsView(View[Verdicts]):
    def blocks(self, verdicts: Verdicts) -> Iterator[Block]:
        return _blocks(verdicts)

    def csv(self, verdicts: Verdicts) -> Iterator[str]:
        return _csv(verdicts)

    def annotations(self, verdicts: Verdicts) -> Iterator[str]:
        return _annotations(verdicts)


def _subject(finding: Finding) -> str:
    return finding.limit.name + " / baseline" * (finding.limit.kind == "max_ratio")


def _excess(finding: Finding) -> str:
    factor = finding.value and finding.value.ratio_to(finding.limit.most)
    if factor is None:
        return "above a limit of 0" if finding.value else "up from 0"
    return f"{100 * (factor.value - 1):.3g}% over" if factor.value < 2 else f"x{factor.text(3)} over"


def _summary(counts: Counter[str]) -> str:
    return f"{counts['passed']} passed, {counts['failed']} over budget, {counts['error']} could not be checked"


def _status(verdict: Verdict | NetcapError) -> str:
    return "error" if isinstance(verdict, NetcapError) else "passed" if verdict.passed else "failed"


def _blocks(verdicts: Verdicts) -> Iterator[Block]:
    counts, notes = Counter[str](), []
    columns = [Column("budget"), Column("p, q"), Column("value", True), Column("limit", True), Column("result")]
    for verdict in verdicts:
        counts[_status(verdict)] += 1
        if isinstance(verdict, NetcapError):
            yield from (Heading(verdict.file or ""), Paragraph(f"ERROR: {verdict.cause}", "bad"))
            continue
        notes.append((verdict.path, verdict.notes))
        yield Heading(verdict.path)
        rows = [
            [
                _subject(f),
                f"{f.p:g}, {f.q:g}",
                cell(f.value),
                cell(f.limit.most),
                "ok" if f.passed else f"FAIL: {_excess(f)}",
            ]
            for f in verdict.findings
        ]
        yield Table(columns, rows)
        if verdict.moved and not verdict.passed:
            yield Bullets("Layers whose norm moved most since the baseline", [moved_text([m]) for m in verdict.moved])
    yield from shared_notes(notes)
    if counts:
        yield Paragraph(f"Models: {_summary(counts)}.", "good" if set(counts) == {"passed"} else "bad")


def _csv(verdicts: Verdicts) -> Iterator[str]:
    def rows() -> Iterator[Row]:
        for verdict in verdicts:
            if isinstance(verdict, NetcapError):
                yield error_row(verdict)
                continue
            for finding in verdict.findings:
                cells = quantity_cells({"value": finding.value, "limit": finding.limit.most})
                yield {"model": verdict.path, **finding.to_dict(), **cells}

    return csv_lines(["model", "p", "q", "name", "kind", *with_logs("value", "limit"), "passed", "error"], rows())


def annotation(level: str, message: str, file: str | None = None) -> str:
    def data(text: str) -> str:
        return printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))

    # The runner looks for the file from its workspace, whatever folder the step runs in.
    if file and (workspace := os.environ.get("GITHUB_WORKSPACE")):
        file = relative_path(file, Path(workspace))
    place = f"file={data(file).replace(':', '%3A').replace(',', '%2C')}," if file else ""
    return f"::{level} {place}title=netcap::{data(message)}"


def _annotations(verdicts: Verdicts) -> Iterator[str]:
    counts = Counter[str]()
    for verdict in verdicts:
        counts[_status(verdict)] += 1
        if isinstance(verdict, NetcapError):
            yield annotation("error", str(verdict), verdict.file)
            continue
        moved = f" Layers that moved most: {moved_text(verdict.moved)}." if verdict.moved else ""
        for finding in (finding for finding in verdict.findings if not finding.passed):
            numbers = f"{_subject(finding)} is {cell(finding.value)}, and the limit is {cell(finding.limit.most)}"
            yield annotation("error", f"{verdict.path}: {numbers} ({_excess(finding)}).{moved}", verdict.path)
    yield f"netcap: {_summary(counts)}."
