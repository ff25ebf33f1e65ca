"""Norm-based capacity measures and generalization bounds for ReLU networks."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from netcap.errors import NetcapError as NetcapError
from netcap.version import __version__ as __version__

if TYPE_CHECKING:
    from netcap.analyzers.tensors.result import TensorListing as TensorListing
    from netcap.commands.analyze import analyze as analyze
    from netcap.commands.analyze import analyze_many as analyze_many
    from netcap.commands.certify import certify as certify
    from netcap.commands.check import Verdict as Verdict
    from netcap.commands.check import check as check
    from netcap.commands.compare import compare as compare
    from netcap.commands.explain import Explanation as Explanation
    from netcap.commands.explain import explain as explain
    from netcap.commands.lipschitz import SlopeReport as SlopeReport
    from netcap.commands.lipschitz import lipschitz as lipschitz
    from netcap.commands.rewrite import rewrite as rewrite
    from netcap.commands.tensors import tensors as tensors
    from netcap.penalty.path_norm import PathNorm as PathNorm
    from netcap.quantity import Quantity as Quantity
    from netcap.report import Report as Report
else:
    # These are imported on first use, because `netcap --help` must not wait for numpy.
    _MODULE_OF = {
        "Explanation": "commands.explain",
        "PathNorm": "penalty.path_norm",
        "Quantity": "quantity",
        "Report": "report",
        "SlopeReport": "commands.lipschitz",
        "TensorListing": "analyzers.tensors.result",
        "Verdict": "commands.check",
        "analyze": "commands.analyze",
        "analyze_many": "commands.analyze",
        "certify": "commands.certify",
        "check": "commands.check",
        "compare": "commands.compare",
        "explain": "commands.explain",
        "lipschitz": "commands.lipschitz",
        "rewrite": "commands.rewrite",
        "tensors": "commands.tensors",
    }
    __all__ = ["NetcapError", "__version__", *_MODULE_OF]

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'netcap' has no attribute {name!r}")
        return getattr(import_module(f"netcap.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
