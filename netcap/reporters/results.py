"""Shows a result in Python as its command would: as a table, as HTML for a notebook, or in one line."""

from __future__ import annotations

from collections.abc import Iterator

import click

from netcap.analyzers.explanation import Explanation
from netcap.analyzers.slopes import SlopeReport
from netcap.analyzers.tensors.result import TensorListing
from netcap.budgets.verdict import Verdict
from netcap.certificates.result import CertifiedReport
from netcap.comparison.result import ComparedReport
from netcap.report import Report
from netcap.reporters import terminal
from netcap.reporters.analyze import AnalysisView
from netcap.reporters.certify import CertificateView, error_bound
from netcap.reporters.check import VerdictsView
from netcap.reporters.compare import ComparisonView
from netcap.reporters.document import Block, printable
from netcap.reporters.explain import ExplanationView
from netcap.reporters.lipschitz import SlopeView, bracket_text
from netcap.reporters.pages import cell, counted
from netcap.reporters.tensors import TensorsView

AnyResult = Report | Verdict | Explanation | SlopeReport | TensorListing


def _blocks(result: AnyResult) -> Iterator[Block]:
    match result:
        case ComparedReport():
            return ComparisonView([result.path], result.options).blocks(iter([result]))
        case CertifiedReport():
            return CertificateView().blocks(result)
        case Report():
            return AnalysisView([result.path], result.options).blocks(iter([result]))
        case Verdict():
            return VerdictsView().blocks(iter([result]))
        case Explanation():
            return ExplanationView().blocks(result)
        case SlopeReport():
            return SlopeView().blocks(result)
        case TensorListing():
            return TensorsView().blocks(result)


def as_table(result: AnyResult) -> str:
    return click.unstyle("\n".join(terminal.render(_blocks(result))))


def one_line(result: AnyResult) -> str:
    path = result.report.path if isinstance(result, Explanation | SlopeReport) else result.path
    return f"<{type(result).__name__} {printable(path)}: {_gist(result)}>"


def _gist(result: AnyResult) -> str:
    match result:
        case CertifiedReport():
            return f"true error at most {error_bound(result.certificate)}"
        case Report():
            shown = ("mu", "gamma", "phi") if result.options.has_graph else ("parameters", "frobenius")
            return ", ".join(f"{key} {cell(result.measures[key])}" for key in shown)
        case Verdict():
            return "passed" if result.passed else "failed"
        case Explanation():
            return f"shares of {counted(len(result.shares), 'layer')}"
        case SlopeReport():
            return ", ".join(f"l{name} {bracket_text(bracket)}" for name, bracket in result.slopes.items())
        case TensorListing():
            return counted(len(result.tensors), "tensor")
