"""The same function in one of the papers' normal forms, checked before it is returned."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import ModelProto

from netcap.errors import NetcapError, suggestion
from netcap.graph.nodes import Graph, Model
from netcap.graph.paths import why_no_proof
from netcap.graph.walk import Progress, no_progress
from netcap.layering.chains import why_not_chain
from netcap.layering.layers import find_layers
from netcap.loaders import load
from netcap.loaders.assumption_metadata import record_assumption
from netcap.options import Options
from netcap.rewrites.balanced import balanced
from netcap.rewrites.dense import Dense
from netcap.rewrites.extract import dense_network
from netcap.rewrites.layered import layered
from netcap.rewrites.scaling import normalized, unit
from netcap.rewrites.spreading import deep, tree
from netcap.rewrites.verify import Agreement, Differs
from netcap.rewrites.writer import write_onnx
from netcap.values import positive

_OTHER_PREDICTIONS = (
    "The result ends at the scores. What followed them in the original may change the predictions, "
    "so apply it to the result yourself."
)
_ANY_DAG = ("layered", "unit")
_FORMS: dict[str, Callable[[Dense, Request, Progress], Dense]] = {
    "layered": lambda network, request, _: layered(network),
    "unit": lambda network, request, _: unit(network, request.p),
    "balanced": lambda network, request, progress: balanced(network, request.p, request.q, progress),
    "tree": lambda network, request, _: tree(network),
    "normalized": lambda network, request, _: normalized(network, request.p, request.q, request.c),
    "deep": lambda network, request, _: deep(network, request.hidden_layers),
}


@dataclass(frozen=True)
class Request:
    """A form and its options, checked."""

    form: str
    p: float
    q: float
    c: float
    hidden_layers: int

    @classmethod
    def parse(cls, form: str, p: float, q: float, c: Any, hidden_layers: Any) -> Request:
        if form not in _FORMS:
            raise NetcapError(f"unknown form {form!r}", suggestion(form, _FORMS))
        for option, value, owner in (("--c", c, "normalized"), ("--hidden-layers", hidden_layers, "deep")):
            if value is not None and form != owner:
                raise NetcapError(f"{option} is only for the form {owner}", "Leave it out.")
        if form == "deep" and not (isinstance(hidden_layers, int | np.integer) and hidden_layers >= 1):
            raise NetcapError("the form deep needs its number of hidden layers", "Give --hidden-layers K, with K >= 1.")
        return cls(form, p, q, 1.0 if c is None else positive("c", c), int(hidden_layers or 0))


@dataclass(frozen=True)
class Rewritten:
    """A rewrite that has passed the comparison with its original."""

    proto: ModelProto
    # The result as netcap reads it back.
    model: Model
    largest_difference: float
    notes: tuple[str, ...]
    # Why the result may not be the user's model. Each is also a note, of this or of the original.
    warnings: tuple[str, ...]


@np.errstate(all="ignore")
def rewrite_model(model: Model, request: Request, progress: Progress = no_progress) -> Rewritten:
    _require_same_on_data(model.graph)
    layering = find_layers(model.graph)
    original = dense_network(layering)
    if request.form not in _ANY_DAG and (reason := why_not_chain(layering)):
        raise NetcapError(
            f"the form {request.form} takes a chain, and this network is none: {reason}",
            "Rewrite it --to layered first, or --to unit.",
        )
    network = original.cleaned()
    progress(0.2)
    form = _FORMS[request.form](network, request, progress)
    progress(0.9)
    dropped = original.units - network.units
    notes = [f"Hidden units that were constant, or reached no output, were removed: {dropped}."] if dropped else []
    comparison = Agreement(model.graph, network)
    try:
        proto, written, difference = _checked(form, model, comparison)
    except Differs:
        if form.dtype == np.float64:
            raise
        proto, written, difference = _checked(replace(form, dtype=np.dtype(np.float64)), model, comparison)
        notes.append("The result computes in float64, because in float32 it would be another function.")
    model.require_unchanged()
    tail = [_OTHER_PREDICTIONS] if model.prediction_fault else []
    warnings = (*([model.assumption] if model.assumption else []), *model.warnings, *tail)
    return Rewritten(proto, written, difference, (*notes, *tail), warnings)


def _require_same_on_data(graph: Graph) -> None:
    """A rewrite has only what the measures read, so it would lose whatever else the file does."""
    if reason := why_no_proof(graph):
        raise NetcapError(f"no normal form is the same function: {reason}", "`netcap analyze` measures it as it is.")
    if graph.data_nodes:
        node = graph.data_nodes[0]
        raise NetcapError(
            f"the model looks up categories or fills in missing values at {node.name!r}, which a rewrite would not do",
            "Export the network without that step, so that it takes the encoded values.",
        )


def _checked(form: Dense, original: Model, comparison: Agreement) -> tuple[ModelProto, Model, float]:
    proto = write_onnx(form, original.graph)
    record_assumption(proto, original)
    written = load(proto, Options())
    return proto, written, comparison.largest_difference(written.graph, form.dtype)
