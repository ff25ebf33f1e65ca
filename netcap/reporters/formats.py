"""The output formats. A command describes its results in a `View`, and one table turns that into lines."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from netcap.reporters import html, markdown, records, terminal
from netcap.reporters.document import Block

Results = TypeVar("Results")


class View(ABC, Generic[Results]):
    """How a command's result looks. Where that is a stream of results, each line comes as soon as it can."""

    @abstractmethod
    def blocks(self, results: Results, /) -> Iterator[Block]:
        """Describes the results for the formats that people read."""

    def page(self, results: Results, /) -> Iterator[Block]:
        """The blocks in the order for Markdown and HTML, which wait for all results."""
        return self.blocks(results)

    @abstractmethod
    def csv(self, results: Results, /) -> Iterator[str]: ...

    def json(self, results: Any, /) -> Iterator[str]:
        return records.json_lines(results if isinstance(results, Iterator) else [results])


FORMATS: dict[str, Callable[[Any, Any], Iterable[str]]] = {
    "table": lambda view, results: terminal.render(view.blocks(results)),
    "markdown": lambda view, results: markdown.render(view.page(results)),
    "html": lambda view, results: html.page(view.page(results)),
    "json": lambda view, results: view.json(results),
    "csv": lambda view, results: view.csv(results),
    # Only `check` offers this.
    "github": lambda view, results: view.annotations(results),
}
