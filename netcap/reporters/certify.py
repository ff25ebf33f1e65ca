"""What `certify` shows."""

from __future__ import annotations

import math
from collections.abc import Iterator

from netcap.report import Report
from netcap.reporters.document import Block, Column, Paragraph, Table
from netcap.reporters.formats import View
from netcap.reporters.pages import assumptions, counted, opening
from netcap.reporters.records import report_csv


class CertificateView(View[Report]):
    def blocks(self, report: Report) -> Iterator[Block]:
        result = report.certificate
        assert result
        yield from opening(report)
        # Rounded up, so that the bound that is shown still holds.
        bound, chance = f"{math.ceil(result.error_bound * 1e4) / 1e4:.4f}", f"{1 - result.delta:.12g}"
        if result.vacuous:
            yield Paragraph(
                f"Vacuous: the bound {bound} on the true error is no better than always predicting the most common "
                f"class ({result.constant_error:.4f}).",
                "warning",
            )
            yield Paragraph(
                "That is the usual result, and says nothing against the network. A useful certificate takes training "
                "with a penalty on the path norm, and tens of thousands of examples."
            )
        else:
            yield Paragraph(f"With probability at least {chance}, the true error is at most {bound}.", "good")
        terms = [
            ("margin loss", result.margin_loss, "examples that are wrong, or right only narrowly"),
            ("complexity", result.complexity, "what networks of this path norm could overfit"),
            ("confidence", result.confidence, f"the chance of an unlucky sample, delta = {result.delta:g}"),
            ("sample error", result.sample_error, f"on {counted(result.samples, 'example')}; not a term of the bound"),
        ]
        yield Table(
            [Column("term"), Column("value", True), Column("meaning")], [[a, f"{b:.4f}", c] for a, b, c in terms]
        )
        yield assumptions(report)

    def csv(self, report: Report) -> Iterator[str]:
        assert report.certificate
        return report_csv([report], list(report.certificate.to_dict()))
