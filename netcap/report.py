"""The report on one model, on which every command's result builds. `to_dict` gives the JSON."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from netcap.data_summary import DataSummary as DataSummary
from netcap.data_summary import OutputSketch as OutputSketch
from netcap.display import Displayed
from netcap.errors import NetcapError
from netcap.options import MARGIN_QUANTILE, Options, Shape
from netcap.parts import ComparableTensor, Setting
from netcap.parts import Json as Json
from netcap.quantity import Quantity, quantity_json
from netcap.version import __version__

SCHEMA_VERSION = 1
# A drawing of the network shows at most so many layers.
DRAWN_LAYERS = 250
# What a report holds for a later comparison. 3 brought sketches, and 4 settings, places and units.
FORMAT_VERSION = 4
BOUNDS = (
    "nts_theorem_1",
    "nts_theorem_1_mu",
    "nts_corollary_7",
    "nts_theorem_12",
    "xw_proposition_1",
    "xw_proposition_2",
    "path_norm",
    "layer_norms",
    "row_sums",
)


def number_json(value: float | None) -> int | float | str | None:
    if value is None or value == math.inf:
        return value and "inf"
    return int(value) if float(value).is_integer() and value < 1e15 else value


def error_json(error: NetcapError) -> Json:
    return {"schema_version": SCHEMA_VERSION, "model": {"path": error.file}, "error": str(error)}


@dataclass(frozen=True)
class NetworkSummary:
    """Where the graph came from, and its shape. With `graph` "none", all else is None."""

    graph: str
    inputs: int | None = None
    outputs: int | None = None
    depth: int | None = None
    layered: bool | None = None
    has_bias: bool | None = None


@dataclass(frozen=True)
class LayerReport:
    name: str
    kind: str
    level: int
    units: int
    norm: Quantity
    norm_with_bias: Quantity
    # The same at q = 2, which every unit counts in. An old baseline lacks it.
    l2_norm: Quantity | None

    def to_dict(self) -> Json:
        return vars(self) | {
            "norm": self.norm.to_dict(),
            "norm_with_bias": self.norm_with_bias.to_dict(),
            "l2_norm": quantity_json(self.l2_norm),
        }


@dataclass(frozen=True)
class Bound:
    """A bound on the Rademacher complexity, or the reason why it does not apply."""

    reason: str | None
    coefficient: Quantity | None = None
    rademacher: Quantity | None = None
    c: float | None = None

    @property
    def applies(self) -> bool:
        return self.reason is None

    def to_dict(self) -> Json:
        return {
            "applies": self.applies,
            "reason": self.reason,
            "coefficient": quantity_json(self.coefficient),
            "rademacher": quantity_json(self.rademacher),
        } | ({} if self.c is None else {"c": float(f"{self.c:.12g}")})


@dataclass(frozen=True)
class Report(Displayed):
    """The measures, layers and bounds of one model, with their assumptions."""

    path: str
    format: str
    options: Options
    input_shapes: Mapping[str, Shape]
    network: NetworkSummary
    measures: Mapping[str, Quantity | None]
    layers: tuple[LayerReport, ...]
    bounds: Mapping[str, Bound]
    properties: Mapping[str, bool]
    notes: tuple[str, ...]
    # For an assumed graph, the guess in one line. It is also the first note.
    assumption: str | None = None
    # Those of the notes that a gate must point out.
    warnings: tuple[str, ...] = ()
    # For each measure that is null, the reason.
    undefined: Mapping[str, str] = field(default_factory=dict)
    # Why no bound applies, if the inputs exceed the range that the bounds assume.
    input_box_warning: str | None = None
    # How the graph that was read differs from the model that ran the examples, if it does.
    misreading: str | None = None
    # For each measure or bound that is reported but cannot carry a limit, the refusal.
    unfit_for_limits: Mapping[str, NetcapError] = field(default_factory=dict)
    # Inputs that were dropped because the model only passes them through. The first release counted them.
    passed_inputs: tuple[str, ...] = ()
    data: DataSummary | None = None
    # Digests of the content of --init and --box.
    init_identity: str | None = None
    box_identity: str | None = None
    # The number of weight matrices, and the real paths of the files that were read.
    matrices: int = 0
    files: frozenset[str] = frozenset()
    # With --arch none, and where a budget compares them.
    tensors: tuple[ComparableTensor, ...] | None = None
    # For each layer that is drawn, the places in `layers` of those that it reads. -1 stands for the inputs.
    layer_sources: tuple[tuple[int, ...], ...] = ()
    settings: tuple[Setting, ...] | None = None
    format_version: int = FORMAT_VERSION

    @property
    def quantities(self) -> dict[str, Quantity | None]:
        """Each measure, and each bound's coefficient."""
        return {**self.measures, **{name: bound.coefficient for name, bound in self.bounds.items()}}

    @property
    def data_identity(self) -> str | None:
        return self.data.identity if self.data else None

    @property
    def tightest_bound(self) -> str | None:
        coefficients = {name: bound.coefficient for name, bound in self.bounds.items() if bound.coefficient}
        return min(coefficients, key=coefficients.__getitem__, default=None)

    def to_flat_dict(self) -> dict[str, float]:
        """Plain numbers for a logger: each measure and bound as in the CSV, and each layer's norm. No nulls."""
        present = {name: quantity for name, quantity in self.quantities.items() if quantity}
        flat = {name: quantity.value for name, quantity in present.items()}
        flat |= {f"{name}_log10": quantity.log10 for name, quantity in present.items() if quantity.log10 is not None}
        return flat | {f"layers/{layer.name}/norm": layer.norm.value for layer in self.layers}

    def to_dict(self) -> Json:
        options = self.options
        result: Json = {
            "schema_version": SCHEMA_VERSION,
            "netcap_version": __version__,
            "model": {"path": self.path, "format": self.format},
            "p": number_json(options.p),
            "q": number_json(options.q),
            "input_bound": number_json(options.largest_input),
            "input_norm": number_json(options.input_norm),
            "input_shapes": {name: list(shape) for name, shape in self.input_shapes.items()},
            "samples": options.samples,
            "prefix": options.prefix,
            "network": asdict(self.network),
            "measures": {name: quantity_json(value) for name, value in self.measures.items()},
            "layers": [layer.to_dict() for layer in self.layers],
            "bounds": {name: bound.to_dict() for name, bound in self.bounds.items()},
            "properties": dict(self.properties),
            "notes": list(self.notes),
            "warnings": list(self.warnings),
        }
        if options.outputs:
            result["output"] = list(options.outputs)
        if options.ignore:
            result["ignore"] = list(options.ignore)
        if options.margin_quantile != MARGIN_QUANTILE:
            result["margin_quantile"] = options.margin_quantile
        if self.data:
            result |= self.data.to_dict()
        if self.init_identity:
            result["init"] = {"identity": self.init_identity}
        if self.box_identity:
            result |= {"box": {"identity": self.box_identity}, "max_boxes": options.max_boxes}
        if self.tensors is not None:
            result |= {"format_version": self.format_version, "tensors": [each.to_dict() for each in self.tensors]}
        if self.settings is not None:
            result["settings"] = [setting.to_dict() for setting in self.settings]
        return result
