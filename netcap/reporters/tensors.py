"""What `tensors` shows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from netcap.analyzers.tensors.result import TensorListing
from netcap.report import TensorReport
from netcap.reporters.document import Block, Column, Heading, Paragraph, Table
from netcap.reporters.formats import View
from netcap.reporters.pages import cell, counted, exponents
from netcap.reporters.records import csv_lines, quantity_cells, with_logs


def tensor_table(tensors: Iterable[TensorReport]) -> Table:
    rows = [[each.name, each.dtype, str(list(each.shape)), cell(each.norm)] for each in tensors]
    return Table([Column("tensor"), Column("type"), Column("shape"), Column("norm", True)], rows)


class TensorsView(View[TensorListing]):
    def blocks(self, listing: TensorListing) -> Iterator[Block]:
        yield Heading(listing.path)
        notes = [note for note in listing.notes if note not in listing.warnings]
        yield Paragraph(" ".join([f"{counted(len(listing.tensors), 'tensor')}; {exponents(listing.options)}.", *notes]))
        yield tensor_table(listing.tensors)
        yield from (Paragraph(f"Warning: {text}", "warning") for text in listing.warnings)
        yield Paragraph(
            "The norm is the q-norm, over the entries of the first axis, of their p-norms. It is of the tensor alone, "
            "and bounds nothing by itself. A tensor with an entry that is not a finite number has none."
        )

    def csv(self, listing: TensorListing) -> Iterator[str]:
        rows = ({**each.to_dict(), "norm": None, **quantity_cells({"norm": each.norm})} for each in listing.tensors)
        return csv_lines(["name", "dtype", "shape", *with_logs("norm")], rows)
