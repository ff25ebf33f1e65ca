"""What `certify` shows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from decimal import Context, Decimal

from netcap.certificates.result import Certificate, CertifiedReport
from netcap.reporters.document import Block, Bullets, Column, Paragraph, Table
from netcap.reporters.formats import View
from netcap.reporters.pages import counted, folded_notes, opening
from netcap.reporters.records import report_csv

_HELD_OUT = (
    "With examples that had no part in training, --held-out gives a far tighter bound, for a network of any size."
)
_AS_RUN = "the model as its runtime runs it"
_EXACT = "the network in exact arithmetic, without a runtime's rounding or overflow"
_PENALTY = "a penalty on the path norm (netcap.PathNorm, for PyTorch)"


class CertificateView(View[CertifiedReport]):
    def blocks(self, report: CertifiedReport) -> Iterator[Block]:
        result = report.certificate
        yield from opening(report, with_exponents=False)
        bound = error_bound(result)
        if result.vacuous:
            yield Paragraph(
                f"Vacuous: the bound {bound} on the true error is no better than always predicting the most common "
                f"class ({result.constant_error:.4f}).",
                "warning",
            )
        else:
            claim = f"With probability at least {_chance(result.delta)}, the true error is at most {bound}"
            yield Paragraph(f"{claim} for {_AS_RUN if result.method == 'held_out' else _EXACT}.", "good")
        yield Paragraph(_method(result))
        rows = [[name, f"{value:.4f}", meaning] for name, value, meaning in _terms(result)]
        yield Table([Column("term"), Column("value", True), Column("meaning")], rows)
        if result.vacuous:
            yield Bullets("What would change that", list(_advice(result)))
        yield folded_notes(result.assumptions)

    def csv(self, report: CertifiedReport) -> Iterator[str]:
        cells = report.certificate.to_dict()
        keys = list(cells)
        # The columns from the method on are newer than the column of errors.
        return report_csv([report], keys[: keys.index("method")], keys[keys.index("method") :], lambda _: cells)


def error_bound(result: Certificate) -> str:
    """The bound as text, rounded up so that it still holds."""
    return f"{math.ceil(round(result.error_bound * 1e4, 9)) / 1e4:.4f}"


def _chance(delta: float) -> str:
    """1 - delta, never rounded."""
    exact = Context(prec=400).subtract(1, Decimal(repr(delta)))
    return f"{exact:f}" if delta >= 1e-6 else f"1 - {delta!r}"


def _method(result: Certificate) -> str:
    if result.method == "held_out":
        return "Method held_out: Clopper and Pearson's limit for the share of errors."
    if result.method == "path_norm":
        return "Method path_norm: the margins on the sample, weighed against the network's path norm."
    if result.abandoned:
        return f"Method cell: no cell was run over the sample, because {result.abandoned}."
    assert result.parameters is not None
    return (
        f"Method cell: {result.bits:,} bits describe a set of networks around this one, "
        f"with {counted(result.parameters, 'parameter')} away from 0."
    )


def _terms(result: Certificate) -> Iterator[tuple[str, float, str]]:
    examples = counted(result.samples, "example")
    unlucky = "confidence", result.confidence, f"the chance of an unlucky sample, delta = {result.delta:g}"
    if result.method == "held_out":
        yield from [("sample error", result.sample_error, f"on {examples}"), unlucky]
        return
    if result.method == "cell" and not result.abandoned:
        yield "margin loss", result.margin_loss, "examples that some network of the set may get wrong"
        yield "complexity", result.complexity, "what a description of this length could overfit"
        yield unlucky
    if result.method == "path_norm" and _margins_count(result):
        yield "margin loss", result.margin_loss, "examples that are wrong, or right only narrowly"
        yield "complexity", result.complexity, "what networks of this path norm could overfit"
        yield unlucky
    yield "sample error", result.sample_error, f"on {examples}; not a term of the bound"


def _margins_count(result: Certificate) -> bool:
    """Whether path_norm's terms mean anything. At a bound of 1 it asks for margins that no example has."""
    return result.error_bound < 1


def _advice(result: Certificate) -> Iterator[str]:
    learned = result.sample_error < result.constant_error
    if not learned:
        yield (
            "A network that beats the constant prediction on the sample itself. Check that x and y belong together, "
            "and that no penalty in training was too strong."
        )
        if not result.examples_needed:
            return
    elif result.method == "held_out":
        yield "More held-out examples."
        return
    if result.examples_needed:
        how = "does as well on them" if learned else "gets them all right"
        yield f"About {_rough(result.examples_needed)} examples, if the network {how}."
    if result.method == "path_norm":
        yield f"{_penalty_advice(result)} Or --method cell."
    elif result.parameters_allowed:
        assert result.parameters is not None
        yield (
            f"At most about {_rough(result.parameters_allowed)} parameters other than 0, in place of "
            f"{result.parameters:,}. A useful bound takes far fewer: train a smaller network, or prune this one."
        )
    elif not result.examples_needed:
        yield "A smaller network, or one with wider margins."
    if result.method == "cell" and learned:
        yield f"Training with {_PENALTY}. It drives most weights to 0, and suits --method path_norm at any width."
    yield _HELD_OUT


def _penalty_advice(result: Certificate) -> str:
    if _margins_count(result):
        return (
            f"Another strength of {_PENALTY}. A stronger one tends to lower the complexity, "
            "and a weaker one the sample error, which is a part of the margin loss."
        )
    return f"Training with {_PENALTY}, or with a stronger one: the path norm is too large for these margins."


def _rough(count: int) -> str:
    return f"{float(f'{count:.2g}'):,.0f}" if count < 1e12 else f"{count:.1e}"
