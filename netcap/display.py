"""The base class that lets a result show itself in Python and in a notebook."""

from __future__ import annotations

from importlib import import_module
from typing import Any


def _reporter() -> Any:
    # The one import that points up. It is made on first use, when every package below is already loaded.
    return import_module("netcap.reporters.results")


class Displayed:
    """A result whose `str` is the command's table, whose `repr` is one line, and which a notebook shows as HTML."""

    def __init_subclass__(cls) -> None:
        # `dataclass` replaces an inherited __repr__, but leaves a class's own.
        cls.__repr__ = Displayed.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        return str(_reporter().one_line(self))

    def __str__(self) -> str:
        return str(_reporter().as_table(self))

    def _repr_html_(self) -> str:
        return str(_reporter().as_html(self))
