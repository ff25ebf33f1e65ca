"""What `check` shows: blocks, CSV rows, or annotations for GitHub Actions."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from netcap.budgets.limit import Finding
from netcap.budgets.verdict import Verdict
from netcap.errors import NetcapError
from netcap.files import relative_path
from netcap.quantity import Quantity
from netcap.reporters.document import (
    Block,
    Bullets,
    Column,
    Folded,
    Heading,
    Paragraph,
    Picture,
    Table,
    inert,
    printable,
)
from netcap.reporters.draw_drift import drift_map
from netcap.reporters.draw_margins import margins
from netcap.reporters.formats import View
from netcap.reporters.pages import cell, first_few, warnings
from netcap.reporters.records import Row, csv_lines, error_row, quantity_cells, with_logs
from netcap.reporters.series import moved_text, shared, shared_notes

Verdicts = Iterator[Verdict | NetcapError]

_MOST_CULPRITS = 10


class VerdictsView(View[Verdicts]):
    def blocks(self, verdicts: Verdicts) -> Iterator[Block]:
        seen = []
        for verdict in verdicts:
            seen.append(verdict)
            if isinstance(verdict, NetcapError):
                yield from (Heading(verdict.file or ""), Paragraph(f"ERROR: {verdict.cause}", "bad"))
            else:
                yield from _blocks(verdict, verdict.findings)
        yield from _assumptions(seen)
        if seen:
            yield Paragraph(f"Models: {_summary(seen)}.", "good" if _all_passed(seen) else "bad")

    def page(self, verdicts: Verdicts) -> Iterator[Block]:
        """The verdict, then what failed. What holds is folded away, but for its warnings."""
        if not (seen := list(verdicts)):
            return
        passed = _all_passed(seen)
        yield Paragraph(f"{'Passed' if passed else 'Failed'}. Models: {_summary(seen)}.", "good" if passed else "bad")
        holding: list[Block] = []
        for verdict in seen:
            if isinstance(verdict, NetcapError):
                yield from (Heading(verdict.file or ""), Paragraph(f"ERROR: {verdict.explanation}", "bad"))
                continue
            if not verdict.passed:
                yield from _blocks(verdict, [finding for finding in verdict.findings if not finding.passed])
            if held := [finding for finding in verdict.findings if finding.passed]:
                holding += [
                    Heading(verdict.path, minor=True),
                    _table(held),
                    *(_details(verdict) if verdict.passed else ()),
                ]
        # Those of a model that failed stand under its name already.
        left = [(each.path, each.warnings) if isinstance(each, Verdict) and each.passed else ("", ()) for each in seen]
        yield from warnings(shared(left))
        if holding:
            yield Folded("Limits that hold", holding)
        yield from _assumptions(seen)

    def csv(self, verdicts: Verdicts) -> Iterator[str]:
        header = ["model", "p", "q", "name", "kind", *with_logs("value", "limit"), "passed", "error"]
        return csv_lines(
            [*header, "layer", "warnings", "tensor", "output", "culprits"],
            (row for verdict in verdicts for row in _rows(verdict)),
        )

    def annotations(self, verdicts: Verdicts) -> Iterator[str]:
        seen = []
        for verdict in verdicts:
            seen.append(verdict)
            yield from _annotations(verdict)
        yield f"netcap: {_summary(seen)}."


def _subject(finding: Finding) -> str:
    return f"{finding.limit.name} / baseline" if finding.limit.is_ratio else finding.limit.name


def _miss(finding: Finding) -> str:
    """Which way a limit is missed, by how much, and where."""
    value, limit = finding.value, finding.limit
    factor, way = value and value.ratio_to(limit.value), "under" if limit.is_lower else "over"
    if factor is None:
        amount = "above a limit of 0" if value else "up from 0"
    elif factor.log10 is None:
        amount = "down to 0"
    elif 0.5 < factor.value < 2:
        amount = f"{100 * abs(factor.value - 1):.3g}% {way}"
    else:
        amount = f"x{Quantity(abs(factor.ln)).text(3)} {way}"
    return ", in ".join([amount, *finding.places.values()])


def _culprits(finding: Finding) -> list[str]:
    return first_few([f"{name}: {detail}" for name, detail in finding.culprits], _MOST_CULPRITS)


def _status(verdict: Verdict | NetcapError) -> str:
    if isinstance(verdict, NetcapError):
        return "error"
    missed = [finding.limit for finding in verdict.findings if not finding.passed]
    return "passed" if not missed else "under" if all(limit.is_lower for limit in missed) else "over"


def _all_passed(verdicts: Sequence[Verdict | NetcapError]) -> bool:
    return all(_status(verdict) == "passed" for verdict in verdicts)


def _summary(verdicts: Sequence[Verdict | NetcapError]) -> str:
    counts = Counter(map(_status, verdicts))
    under = f"{counts['under']} under a lower limit, " if counts["under"] else ""
    return f"{counts['passed']} passed, {counts['over']} over budget, {under}{counts['error']} could not be checked"


def _assumptions(verdicts: Sequence[Verdict | NetcapError]) -> Iterator[Block]:
    return shared_notes([verdict for verdict in verdicts if isinstance(verdict, Verdict)])


def _table(findings: Sequence[Finding]) -> Table:
    """p and q have a column only where they are not the defaults."""
    columns = [Column("budget"), Column("p, q"), Column("value", True), Column("limit"), Column("result")]
    rows = [
        [
            _subject(finding),
            f"{finding.p:g}, {finding.q:g}",
            cell(finding.value),
            f"{'min' if finding.limit.is_lower else 'max'} {cell(finding.limit.value)}",
            "ok" if finding.passed else f"FAIL: {_miss(finding)}",
        ]
        for finding in findings
    ]
    if all(row[1] == "1, inf" for row in rows):
        return Table([columns[0], *columns[2:]], [[row[0], *row[2:]] for row in rows])
    return Table(columns, rows)


def _blocks(verdict: Verdict, findings: Sequence[Finding]) -> Iterator[Block]:
    yield from (Heading(verdict.path), _table(findings), *_details(verdict))
    for finding in (each for each in findings if each.culprits):
        yield Bullets(f"What fails {finding.limit.name}", _culprits(finding))
        if finding.remedy:
            yield Paragraph(finding.remedy, "aside")
    yield from warnings(verdict.warnings)
    if verdict.moved and not verdict.passed:
        yield Bullets("Layers whose norm moved most since the baseline", [moved_text([m]) for m in verdict.moved])


def _details(verdict: Verdict) -> Iterator[Block]:
    """The changed settings that no failure has named, and the pictures."""
    if verdict.changes and all(each.passed for each in verdict.findings if each.limit.name == "changes"):
        changes = [f"{change.name}: {change.explanation}" for change in verdict.changes]
        yield Bullets("Settings that differ", first_few(changes, _MOST_CULPRITS))
    yield Picture(lambda: drift_map(verdict.drift.tensors if verdict.drift else ()))
    yield Picture(lambda: margins(verdict.data))


def _rows(verdict: Verdict | NetcapError) -> Iterator[Row]:
    if isinstance(verdict, NetcapError):
        yield error_row(verdict)
        return
    for finding in verdict.findings:
        cells = quantity_cells({"value": finding.value, "limit": finding.limit.value})
        texts = {"warnings": " ".join(verdict.warnings), "culprits": "; ".join(_culprits(finding))}
        yield {"model": verdict.path, **finding.to_dict(), **cells, **texts}


def _annotations(verdict: Verdict | NetcapError) -> Iterator[str]:
    if isinstance(verdict, NetcapError):
        yield annotation("error", str(verdict), verdict.file)
        return
    moved = f" Layers that moved most: {moved_text(verdict.moved)}." if verdict.moved else ""
    for finding in verdict.findings:
        if not finding.passed:
            limit = f"the {'lower ' if finding.limit.is_lower else ''}limit is {cell(finding.limit.value)}"
            text = f"{_subject(finding)} is {cell(finding.value)}, and {limit} ({_miss(finding)}).{moved}"
            if finding.culprits:
                text += f" {'; '.join(_culprits(finding))}. {finding.remedy or ''}".rstrip()
            yield annotation("error", f"{verdict.path}: {text}", verdict.path)
    yield from (annotation("warning", f"{verdict.path}: {text}", verdict.path) for text in verdict.warnings)


def annotation(level: str, message: str, file: str | None = None) -> str:
    def data(text: str) -> str:
        return printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))

    # The runner looks for the file from its workspace, whatever folder the step runs in.
    if file and (workspace := os.environ.get("GITHUB_WORKSPACE")):
        file = relative_path(file, Path(workspace))
    place = f"file={data(file).replace(':', '%3A').replace(',', '%2C')}," if file else ""
    return f"::{level} {place}title=netcap::{inert(data(message))}"
