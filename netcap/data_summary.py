"""What a report keeps of a model's run on examples, in memory and in JSON."""

from __future__ import annotations

import base64
import math
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from netcap.values import Shape

# The start of the identity of generated examples.
_PROBES = "probes:"


@dataclass(frozen=True)
class OutputSketch:
    """One float output of a model, over all examples."""

    name: str
    # For one example.
    entries: int
    # None if an entry is not finite.
    sketch: str | None
    # What a drift is divided by, and the distance from the output's own mean. Baselines of 0.3.0 hold neither.
    spread: float | None = None
    variation: float | None = None


@dataclass(frozen=True)
class MarginHistogram:
    """How many margins lie between each edge and the next. 0 is an edge, and a margin of 0 counts below it."""

    edges: tuple[float, ...]
    counts: tuple[int, ...]


@dataclass(frozen=True)
class DataSummary:
    """Which examples a model ran, what ran them, and what a later comparison needs of the results."""

    # A digest of their content.
    identity: str
    examples: int
    runtime: str
    # The sample error or the rmse of the best constant prediction.
    constant_error: float | None = None
    constant_rmse: float | None = None
    # With --arch none, and where a budget compares the outputs.
    outputs: tuple[OutputSketch, ...] | None = None
    # Each example's predicted class, or -1 for none. Or else why there are none.
    predictions: tuple[int, ...] | None = None
    why_no_predictions: str | None = None
    # For probes: each input's shape, and the outputs if inputs that are alike get theirs in the order of their names.
    inputs: Mapping[str, Shape] = field(default_factory=dict, hash=False)
    outputs_by_name: tuple[OutputSketch, ...] | None = None
    margin_histogram: MarginHistogram | None = None

    @property
    def has_labels(self) -> bool:
        return self.constant_error is not None or self.constant_rmse is not None

    @property
    def is_probes(self) -> bool:
        return self.identity.startswith(_PROBES)

    @property
    def probe_shapes(self) -> str:
        """Written as for --input-shape."""
        return " and ".join(dict.fromkeys(",".join(map(str, shape)) for shape in self.inputs.values()))

    def to_dict(self) -> dict[str, Any]:
        """The keys that it adds to a report's JSON."""
        data: dict[str, Any] = {"identity": self.identity, "examples": self.examples, "runtime": self.runtime}
        result: dict[str, Any] = {"data": data}
        if self.is_probes:
            data |= {"probes": True, "inputs": {name: list(shape) for name, shape in self.inputs.items()}}
        for key, outputs in (("output_sketches", self.outputs), ("output_sketches_by_name", self.outputs_by_name)):
            if outputs is not None:
                result[key] = [asdict(output) for output in outputs]
        if self.predictions is not None:
            result["predictions"] = _packed(self.predictions)
        return result

    @classmethod
    def from_dict(cls, report: dict[str, Any]) -> DataSummary | None:
        """Reads it from a saved report, if that ran examples. Raises KeyError, TypeError or ValueError on damage."""
        if report.get("data") is None:
            return None
        data = dict(report["data"])
        examples = int(data["examples"])
        return cls(
            str(data["identity"]),
            examples,
            str(data.get("runtime", "netcap")),
            outputs=_outputs(report.get("output_sketches")),
            predictions=_unpacked(report["predictions"], examples) if "predictions" in report else None,
            inputs={name: tuple(map(int, shape)) for name, shape in dict(data.get("inputs", {})).items()},
            outputs_by_name=_outputs(report.get("output_sketches_by_name")),
        )


def _outputs(saved: Any) -> tuple[OutputSketch, ...] | None:
    return None if saved is None else tuple(_output(**each) for each in saved)


def _output(name: str, entries: int, sketch: str | None, spread: Any = None, variation: Any = None) -> OutputSketch:
    if (spread, variation) != (None, None) and not (0 <= spread < math.inf and 0 <= variation < math.inf):
        raise ValueError("the spread of an output is not a finite number")
    return OutputSketch(str(name), int(entries), sketch, spread, variation)


def _packed(predictions: tuple[int, ...]) -> str:
    return base64.b64encode(zlib.compress(",".join(map(str, predictions)).encode())).decode()


def _unpacked(saved: str, examples: int) -> tuple[int, ...]:
    try:
        # A class has at most 20 characters.
        text = zlib.decompressobj().decompress(base64.b64decode(saved, validate=True), 21 * examples + 1)
    except zlib.error as error:
        raise ValueError("the predictions are damaged") from error
    predictions = tuple(map(int, text.split(b",")))
    if len(predictions) != examples:
        raise ValueError("the predictions are not one for each example")
    return predictions
