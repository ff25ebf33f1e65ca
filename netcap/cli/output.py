"""Prints a command's lines, errors and progress bar, and sets its exit status."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar

import click

from netcap.cli.program import EXCEEDED, FAILED, show_error
from netcap.errors import NetcapError, reason_of
from netcap.report import Report
from netcap.reporters.document import inert, printable
from netcap.reporters.formats import FORMATS, Results, View

if TYPE_CHECKING:
    from rich.progress import Progress

    from netcap.budgets.verdict import Verdict

Result = TypeVar("Result", bound="Report | Verdict")

_QUIET_SECONDS = 0.5


class Output:
    def __init__(self, output_format: str, activity: str = "Analyzing") -> None:
        self.format, self.activity = output_format, activity
        self.status = 0
        # Those that were shown, of the command's own kind, for a plot.
        self.reports: list[Any] = []
        self._bar: Progress | None = None
        self._bar_from = time.monotonic() + _QUIET_SECONDS if sys.stderr.isatty() else float("inf")

    def __enter__(self) -> Output:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._clear()
        if self.status and error is None:
            click.get_current_context().exit(self.status)

    def progress(self, share: float) -> None:
        if self._bar is None and time.monotonic() > self._bar_from:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

            columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
            self._bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._bar.add_task(self.activity, total=1000, completed=int(1000 * share))
            self._bar.start()
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=1000 * share, description=self.activity)

    def describe(self, activity: str) -> None:
        """Sets the text beside the bar, from the next step of progress on."""
        self.activity = activity

    def _clear(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def lines(self, lines: Iterable[str]) -> None:
        for line in lines:
            if sys.stdout.isatty():
                self._clear()
            try:
                print(line if self.format == "github" else inert(line), flush=True)
            except BrokenPipeError:
                raise
            except OSError as error:
                cause = f"standard output cannot be written: {reason_of(error)}"
                raise NetcapError(cause, "Send it to a place that has room.") from error

    def show(self, view: View[Results], results: Results) -> None:
        self.lines(FORMATS[self.format](view, results))

    def watched(
        self, results: Iterable[Result | NetcapError], keep_errors: bool = True
    ) -> Iterator[Result | NetcapError]:
        """Passes the results on, sets the exit status from them, and prints their errors to standard error."""
        for result in results:
            if isinstance(result, NetcapError):
                self._clear()
                show_error(result)
                self.status = FAILED
                if not keep_errors:
                    continue
            elif isinstance(result, Report):
                self.reports.append(result)
                self.warn_beside_csv(result)
            elif not result.passed:
                self.status = max(self.status, EXCEEDED)
            yield result

    def warn_beside_csv(self, report: Report) -> None:
        """Prints a report's warnings to standard error if the format is CSV, which has no place for them."""
        if self.format == "csv":
            for text in filter(None, (report.assumption, *report.warnings, report.input_box_warning)):
                self.warning(f"{report.path}: {text}")

    def warning(self, text: str) -> None:
        self._clear()
        print(inert(printable(f"netcap: {text}")), file=sys.stderr)
