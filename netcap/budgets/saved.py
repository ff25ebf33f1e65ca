"""Reads a baseline's line back into a report."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from netcap.engine.sketch import norm_of
from netcap.errors import NetcapError
from netcap.options import NO_GRAPH, Options
from netcap.quantity import Quantity
from netcap.report import Bound, ComparableTensor, DataSummary, Json, LayerReport, NetworkSummary, OutputSketch, Report

Part = TypeVar("Part")

DAMAGE = (KeyError, TypeError, ValueError, OverflowError, AttributeError, NetcapError)


@dataclass(frozen=True, kw_only=True)
class SavedReport(Report):
    """A report from a baseline, with all that a comparison needs."""

    # The first release had no --output, so its reports may end anywhere.
    predates_output: bool


def saved_report(saved: Json) -> SavedReport:
    """Raises one of DAMAGE if the line is damaged. A damaged measure or bound is only null."""
    network = NetworkSummary(**{key: saved["network"][key] for key in ("graph", "inputs", "outputs")})
    options = Options.parse(
        **{key: saved.get(key) for key in ("p", "q", "input_bound", "input_norm", "output", "max_boxes")},
        arch=NO_GRAPH if network.graph == NO_GRAPH else None,
    )
    return SavedReport(
        path=saved["model"]["path"],
        format=str(saved["model"].get("format")),
        options=options,
        input_shapes={name: tuple(map(int, shape)) for name, shape in saved["input_shapes"].items()},
        network=network,
        measures={name: _quantity_if_sound(each) for name, each in saved["measures"].items()},
        layers=_each(_layer, saved.get("layers")) or (),
        bounds={name: Bound(None, _quantity_if_sound(each["coefficient"])) for name, each in saved["bounds"].items()},
        properties={},
        notes=(),
        data=_data(saved) if "data" in saved else None,
        init_identity=saved.get("init", {}).get("identity"),
        box_identity=saved.get("box", {}).get("identity"),
        tensors=_each(_tensor, saved.get("tensors")),
        predates_output="warnings" not in saved and "output" not in saved,
    )


def _each(parse: Callable[[Json], Part], saved: list[Json] | None) -> tuple[Part, ...] | None:
    return None if saved is None else tuple(map(parse, saved))


def _data(saved: Json) -> DataSummary:
    data, outputs = saved["data"], _each(_output, saved.get("output_sketches"))
    return DataSummary(data["identity"], data["examples"], data.get("runtime"), outputs=outputs)


def _layer(saved: Json) -> LayerReport:
    norms = _quantity(saved["norm"]), _quantity(saved["norm_with_bias"])
    return LayerReport(str(saved["name"]), str(saved["kind"]), int(saved["level"]), int(saved["units"]), *norms)


def _tensor(saved: Json) -> ComparableTensor:
    name, shape = str(saved["name"]), tuple(map(int, saved["shape"]))
    described = name, str(saved["dtype"]), shape, saved["sketch"] and _quantity(saved["norm"])
    keys = str(saved.get("key", name)), tuple(map(str, saved.get("tied", ())))
    digest = str(saved["digest"]) if "digest" in saved or not saved["sketch"] else None
    return ComparableTensor(*described, *keys, bool(saved["matrix"]), _sketch(saved["sketch"]), digest)


def _output(saved: Json) -> OutputSketch:
    return OutputSketch(str(saved["name"]), int(saved["entries"]), _sketch(saved["sketch"]))


def _sketch(saved: str | None) -> str | None:
    if saved is not None:
        # This raises if it is damaged.
        norm_of(saved)
    return saved


def _quantity(saved: Any) -> Quantity:
    log10, value = saved["log10"], saved["value"]
    if isinstance(log10, bool) or not (log10 is None or abs(log10) < 1e300):
        raise ValueError(log10)
    quantity = Quantity.from_log10(log10)
    if not math.isclose(quantity.value, value, rel_tol=1e-3, abs_tol=1e-300):
        raise ValueError("the value and its logarithm disagree")
    return quantity


def _quantity_if_sound(saved: Any) -> Quantity | None:
    with suppress(*DAMAGE):
        return _quantity(saved)
    return None
