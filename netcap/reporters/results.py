"""Shows a result in Python as its command would: as a table, as HTML for a notebook, or in one line."""

from __future__ import annotations

from typing import Any

import click

from netcap.analyzers.explanation import Explanation
from netcap.analyzers.tensors.result import TensorListing
from netcap.budgets.verdict import Verdict
from netcap.certificates.result import CertifiedReport
from netcap.comparison.result import ComparedReport
from netcap.lipschitz_bounds.result import SlopeReport
from netcap.report import Report
from netcap.reporters import html, terminal
from netcap.reporters.analyze import AnalysisView
from netcap.reporters.certify import CertificateView, error_bound
from netcap.reporters.check import VerdictsView
from netcap.reporters.compare import ComparisonView
from netcap.reporters.document import inert, printable
from netcap.reporters.explain import ExplanationView
from netcap.reporters.formats import View
from netcap.reporters.lipschitz import SlopeView, bracket_text
from netcap.reporters.pages import cell, counted
from netcap.reporters.tensors import TensorsView

AnyResult = Report | Verdict | Explanation | SlopeReport | TensorListing


def _view(result: AnyResult) -> tuple[View[Any], Any, str]:
    """The command's view, the result as that takes it, and its gist."""
    match result:
        case CertifiedReport():
            return CertificateView(), result, f"true error at most {error_bound(result.certificate)}"
        case Report():
            key = "phi" if result.options.has_graph else "frobenius"
            kind = ComparisonView if isinstance(result, ComparedReport) else AnalysisView
            return kind([result.path], result.options), iter([result]), f"{key} {cell(result.measures[key])}"
        case Verdict():
            return VerdictsView(), iter([result]), "passed" if result.passed else "failed"
        case Explanation():
            return ExplanationView(), result, f"shares of {counted(len(result.shares), 'layer')}"
        case SlopeReport():
            return SlopeView(), result, f"l2 {bracket_text(result.slopes['2'])}"
        case TensorListing():
            return TensorsView(), result, counted(len(result.tensors), "tensor")


def as_table(result: AnyResult) -> str:
    view, shown, _ = _view(result)
    return inert(click.unstyle("\n".join(terminal.render(view.blocks(shown)))))


def as_html(result: AnyResult) -> str:
    view, shown, _ = _view(result)
    return html.fragment(view.page(shown))


def one_line(result: AnyResult) -> str:
    path = result.report.path if isinstance(result, Explanation | SlopeReport) else result.path
    return f"<{type(result).__name__} {printable(path)}: {_view(result)[2]}>"
