"""The result of `tensors`."""

from __future__ import annotations

from dataclasses import dataclass

from netcap.display import Displayed
from netcap.options import Options
from netcap.report import SCHEMA_VERSION, Json, TensorReport, number_json


@dataclass(frozen=True)
class TensorListing(Displayed):
    """The result of `tensors`: the norm of each stored tensor."""

    path: str
    options: Options
    tensors: tuple[TensorReport, ...]
    notes: tuple[str, ...]
    # Those of the notes that point to a fault.
    warnings: tuple[str, ...] = ()

    def to_dict(self) -> Json:
        return {
            "schema_version": SCHEMA_VERSION,
            "model": {"path": self.path},
            "p": number_json(self.options.p),
            "q": number_json(self.options.q),
            "tensors": [tensor.to_dict() for tensor in self.tensors],
            "notes": list(self.notes),
            "warnings": list(self.warnings),
        }
