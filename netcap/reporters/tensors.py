"""What `tensors` shows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from netcap.analyzers.tensors.result import Spectrum, TensorListing
from netcap.parts import TensorReport
from netcap.quantity import Quantity
from netcap.reporters.document import Block, Column, Heading, Paragraph, Table
from netcap.reporters.formats import View
from netcap.reporters.pages import cell, counted, exponents, warnings
from netcap.reporters.records import csv_lines, quantity_cells, with_logs

Spectra = Mapping[str, Spectrum] | None


def _titles(spectra: Spectra) -> list[str]:
    return ["norm"] if spectra is None else ["norm", *Spectrum._fields]


def _values(tensor: TensorReport, spectra: Spectra) -> dict[str, Quantity | None]:
    spectrum = (spectra or {}).get(tensor.name, Spectrum(None, None, None))
    return dict(zip(_titles(spectra), (tensor.norm, *spectrum), strict=False))


def tensor_table(tensors: Iterable[TensorReport], spectra: Spectra = None) -> Table:
    rows = [[t.name, t.dtype, str(list(t.shape)), *map(cell, _values(t, spectra).values())] for t in tensors]
    numbers = [Column(title, True) for title in _titles(spectra)]
    return Table([Column("tensor"), Column("type"), Column("shape"), *numbers], rows)


class TensorsView(View[TensorListing]):
    def blocks(self, listing: TensorListing) -> Iterator[Block]:
        yield Heading(listing.path)
        notes = [note for note in listing.notes if note not in listing.warnings]
        yield Paragraph(" ".join([f"{counted(len(listing.tensors), 'tensor')}; {exponents(listing.options)}.", *notes]))
        yield tensor_table(listing.tensors, listing.spectra)
        yield from warnings(listing.warnings)
        yield Paragraph(
            "The norm is the q-norm, over the entries of the first axis, of their p-norms. It is of the tensor alone, "
            "and bounds nothing by itself. A tensor with an entry that is not a finite number has none."
        )

    def csv(self, listing: TensorListing) -> Iterator[str]:
        rows = (
            {**each.to_dict(), "norm": None, **quantity_cells(_values(each, listing.spectra))}
            for each in listing.tensors
        )
        return csv_lines(
            ["name", "dtype", "shape", *with_logs("norm"), *with_logs(*_titles(listing.spectra)[1:])], rows
        )
