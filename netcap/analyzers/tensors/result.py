"""The result of `tensors`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from netcap.display import Displayed
from netcap.options import Options
from netcap.parts import TensorReport
from netcap.quantity import Quantity, quantity_json
from netcap.report import SCHEMA_VERSION, Json, number_json


class Spectrum(NamedTuple):
    """The spectral measures of one matrix. All are None if it is not finite, and `alpha` is if it is small."""

    spectral_norm: Quantity | None
    stable_rank: Quantity | None
    alpha: Quantity | None


@dataclass(frozen=True)
class TensorListing(Displayed):
    """The result of `tensors`: the norm of each stored tensor."""

    path: str
    options: Options
    tensors: tuple[TensorReport, ...]
    notes: tuple[str, ...]
    # Those of the notes that point to a fault.
    warnings: tuple[str, ...] = ()
    # With --spectra, for each matrix by its name.
    spectra: Mapping[str, Spectrum] | None = None

    def to_dict(self) -> Json:
        return {
            "schema_version": SCHEMA_VERSION,
            "model": {"path": self.path},
            "p": number_json(self.options.p),
            "q": number_json(self.options.q),
            "tensors": [tensor.to_dict() | self._spectrum_json(tensor.name) for tensor in self.tensors],
            "notes": list(self.notes),
            "warnings": list(self.warnings),
        }

    def _spectrum_json(self, name: str) -> Json:
        spectrum = (self.spectra or {}).get(name)
        return {key: quantity_json(value) for key, value in spectrum._asdict().items()} if spectrum else {}
