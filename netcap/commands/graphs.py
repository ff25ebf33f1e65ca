"""Errors of the commands that cannot do without a graph."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from netcap.errors import ARCH_NONE, NetcapError, concerning


@contextmanager
def needing_graph(file: str) -> Iterator[None]:
    """As `concerning`, but no remedy offers --arch none, which the command would then refuse."""
    try:
        with concerning(file):
            yield
    except NetcapError as error:
        remedy = error.remedy.replace(ARCH_NONE, "").rstrip()
        raise NetcapError(error.cause, remedy, error.file) from error.__cause__
