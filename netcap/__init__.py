"""Norm-based capacity measures and generalization bounds for ReLU networks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from netcap.errors import NetcapError
from netcap.version import __version__

if TYPE_CHECKING:
    from netcap.api import Quantity, Report, analyze, analyze_many, rewrite

__all__ = ["NetcapError", "Quantity", "Report", "__version__", "analyze", "analyze_many", "rewrite"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """The rest needs numpy, which `netcap --help` must not wait for."""
        if name not in __all__:
            raise AttributeError(f"module 'netcap' has no attribute {name!r}")
        from netcap import api

        return getattr(api, name)


def __dir__() -> list[str]:
    return __all__
