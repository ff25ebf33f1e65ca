"""Reads a baseline's line back into a report."""

from __future__ import annotations

import base64
import math
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from netcap.engine.sketch import norm_of
from netcap.errors import NetcapError
from netcap.options import NO_GRAPH, Options
from netcap.parts import ComparableTensor, Setting
from netcap.quantity import Quantity
from netcap.report import Bound, DataSummary, Json, LayerReport, NetworkSummary, Report

Part = TypeVar("Part")

DAMAGE = (KeyError, TypeError, ValueError, OverflowError, AttributeError, zlib.error, NetcapError)


def saved_report(saved: Json) -> Report:
    """Raises one of DAMAGE if the line is damaged. A damaged measure or bound is only null."""
    network = NetworkSummary(**{key: saved["network"][key] for key in ("graph", "inputs", "outputs")})
    options = Options.parse(
        **{
            key: saved.get(key)
            for key in ("p", "q", "input_bound", "input_norm", "output", "max_boxes", "margin_quantile")
        },
        arch=NO_GRAPH if network.graph == NO_GRAPH else None,
    )
    return Report(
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
        data=_data(saved),
        init_identity=saved.get("init", {}).get("identity"),
        box_identity=saved.get("box", {}).get("identity"),
        tensors=_each(_tensor, saved.get("tensors")),
        settings=_each(_setting, saved.get("settings")),
        # The first release wrote no warnings, and the next two no format.
        format_version=int(saved.get("format_version", 3 if "warnings" in saved or "output" in saved else 1)),
    )


def _each(parse: Callable[[Json], Part], saved: list[Json] | None) -> tuple[Part, ...] | None:
    return None if saved is None else tuple(map(parse, saved))


def _data(saved: Json) -> DataSummary | None:
    data = DataSummary.from_dict(saved)
    for output in (*(data.outputs or ()), *(data.outputs_by_name or ())) if data else ():
        _sketch(output.sketch)
    return data


def _layer(saved: Json) -> LayerReport:
    norms = _quantity(saved["norm"]), _quantity(saved["norm_with_bias"])
    l2_norm = _quantity(saved["l2_norm"]) if "l2_norm" in saved else None
    return LayerReport(
        str(saved["name"]), str(saved["kind"]), int(saved["level"]), int(saved["units"]), *norms, l2_norm
    )


def _tensor(saved: Json) -> ComparableTensor:
    name, shape = str(saved["name"]), tuple(map(int, saved["shape"]))
    described = name, str(saved["dtype"]), shape, saved["sketch"] and _quantity(saved["norm"])
    keys = str(saved.get("key", name)), tuple(map(str, saved.get("tied", ())))
    digest = str(saved["digest"]) if "digest" in saved or not saved["sketch"] else None
    return ComparableTensor(
        *described,
        *keys,
        bool(saved["matrix"]),
        _sketch(saved["sketch"]),
        digest,
        integers=saved.get("integers"),
        place=int(saved["place"]) if "place" in saved else None,
        is_optional=bool(saved.get("optional")),
        weak_units=_bits(saved.get("weak_units"), sum(shape)),
    )


def _bits(saved: str | None, most: int) -> int:
    packed = zlib.decompressobj().decompress(base64.b64decode(saved, validate=True), most) if saved else b""
    return int.from_bytes(packed, "little")


def _setting(saved: Json) -> Setting:
    operators = tuple(map(str, saved.get("operators", ())))
    # This raises if a node's numbers are damaged.
    [float(number) for line in operators for number in line.split(" ")[2:]]
    return Setting(str(saved["name"]), str(saved["value"]), bool(saved.get("copy")), operators)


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
