"""Splits a LinearClassifier into its scores and its head."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import helper

from netcap.errors import NetcapError
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.calls import OWN_DOMAIN, Call
from netcap.loaders.onnx.normalize.writer import Names
from netcap.loaders.onnx.operators.table import define

# The label and the transform of a LinearClassifier.
define(f"{OWN_DOMAIN}.ClassifierHead", Trait.HEAD)


def with_classifiers_split(calls: Sequence[Call], names: Names) -> list[Call]:
    split = []
    for call in calls:
        split += _parts(call, names) if call.name == "ai.onnx.ml.LinearClassifier" else [call]
    return split


def _parts(call: Call, names: Names) -> list[Call]:
    try:
        call.schema()
    except NetcapError as error:
        raise error.within(str(call)) from None
    settings = {"post_transform": "NONE", **call.values()}
    # Two classes may have a single score.
    rows = settings.get("intercepts") or settings.get("classlabels_ints") or settings.get("classlabels_strings") or ()
    attributes = {name: call.attributes[name] for name in ("coefficients", "intercepts") if name in call.attributes}
    attributes["targets"] = helper.make_attribute("targets", len(rows))
    scores = names.after("scores")
    return [
        Call("LinearRegressor", call.domain, call.opset, call.inputs, (scores,), attributes),
        Call("ClassifierHead", OWN_DOMAIN, 1, (scores,), call.outputs, {}, settings=settings),
    ]
