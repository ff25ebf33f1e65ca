"""The same function in one of the papers' normal forms, checked before it is returned."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto

from netcap.errors import NetcapError, suggestion
from netcap.graph.nodes import Model
from netcap.graph.walk import Progress
from netcap.layering.chains import why_not_chain
from netcap.layering.layers import find_layers
from netcap.loaders.onnx import load_onnx
from netcap.options import Options, positive
from netcap.rewrites.balanced import balanced
from netcap.rewrites.deep import deep
from netcap.rewrites.dense import Dense
from netcap.rewrites.extract import extract
from netcap.rewrites.layered import layered
from netcap.rewrites.scaling import normalized, unit
from netcap.rewrites.tree import tree
from netcap.rewrites.verify import largest_difference
from netcap.rewrites.writer import write_onnx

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
    proto: ModelProto
    # The result as netcap reads it back.
    model: Model
    largest_difference: float
    notes: tuple[str, ...]


@np.errstate(all="ignore")
def rewrite_model(model: Model, request: Request, progress: Progress = lambda share: None) -> Rewritten:
    layering = find_layers(model.graph)
    original = extract(layering)
    if request.form not in _ANY_DAG and (reason := why_not_chain(layering)):
        raise NetcapError(
            f"the form {request.form} takes a chain, and this network is none: {reason}",
            "Rewrite it --to layered first, or --to unit.",
        )
    network = original.cleaned()
    progress(0.2)
    proto = write_onnx(_FORMS[request.form](network, request, progress), model.graph)
    progress(0.9)
    written = load_onnx(proto, Options())
    dropped = original.units - network.units
    notes = [f"Hidden units that were constant, or reached no output, were removed: {dropped}."] if dropped else []
    return Rewritten(proto, written, largest_difference(model.graph, written.graph, network.dtype), tuple(notes))
