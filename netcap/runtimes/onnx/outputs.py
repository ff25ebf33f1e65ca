"""Finds what an ONNX file's outputs are, from the nodes that make them. No graph has to be measurable for that."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, helper

from netcap.loaders.onnx.file import OnnxFile, text
from netcap.predictions.runtime import ModelOutput
from netcap.weights.tensors import Array

# These hand on their first input's values, at most rounded.
HAND_ON = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Cast", "CastLike", "Dropout"}
HAND_ON |= {"QuantizeLinear", "DequantizeLinear", "ZipMap"}
_CHOOSERS = {"ArgMax", "TopK", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Binarizer", "Round", "Sign"}
# The input of each lookup that holds the index.
_LOOKUPS = {"Gather": 1, "ArrayFeatureExtractor": 1, "LabelEncoder": 0, "CategoryMapper": 0, "Where": 0}
_TABLE_ATTRIBUTE = re.compile(r"classlabels_\w+|values_(int64s|strings|floats)|cats_strings")
_HAS_WEIGHTS = re.compile(r"Gemm|MatMul|Conv|Einsum|Attention|LSTM|GRU|RNN|Classifier|Regressor|TreeEnsemble")
_SQUASHES = re.compile(r"(QLinear)?(Softmax|Sigmoid)|HardSigmoid")
_IS_LINEAR = re.compile(
    r"Add|Sub|Mul|Div|Sum|Neg|BatchNormalization|Reduce(Mean|Sum)|Constant|Shape|Gather|Concat|Slice"
)
# These hand on some or all of the indices in their first input.
_PICK = HAND_ON | {"Slice", "Split", "Gather", "Expand"}


def names_read(node: NodeProto) -> Iterator[str]:
    """Its inputs, and all that its subgraphs read."""
    yield from map(text, node.input)
    for attribute in node.attribute:
        for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield from (text(value.name) for value in graph.output)
            yield from (name for inner in graph.node for name in names_read(inner))


class Producers:
    """The node that writes each tensor of a file."""

    def __init__(self, file: OnnxFile) -> None:
        self.file = file
        self.graph: GraphProto = file.proto.graph
        self.node_of = {text(name): node for node in self.graph.node for name in node.output if name}

    def needed_for(self, names: list[str], stop: re.Pattern[str] | None = None) -> set[str]:
        """These tensors, and all that they are computed from. Nothing is followed through the operators of `stop`."""
        found, pending = set[str](), list(names)
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                if (node := self.node_of.get(name)) and not (stop and stop.search(text(node.op_type))):
                    pending += names_read(node)
        return found

    def without_zip_map(self, name: str) -> str:
        """A ZipMap only turns each row of scores into a dictionary."""
        node = self.node_of.get(name)
        return text(node.input[0]) if node and node.op_type == "ZipMap" and node.input else name

    def describe(self, output: str) -> ModelOutput:
        """Under the name of the tensor to fetch for it."""
        name = self.without_zip_map(output)
        source, maker = self._behind_views(name)
        tail = self._tail_of([name])
        return replace(
            self._as_label(name),
            columns=_listed(self.node_of[output]).argsort().argsort() if name != output else None,
            is_quantized=self._is_quantized(name, source),
            squashed=any(map(_squashes, tail)),
            has_head=any(_squashes(node) or node.op_type in ("Tanh", "LogSoftmax") for node in tail),
            is_sigmoid=maker is not None and text(maker.op_type).removeprefix("QLinear") == "Sigmoid",
            is_linear=all(map(_is_linear, tail)),
            is_shifted=self._shifts_a_head(tail),
        )

    def _tail_of(self, names: list[str]) -> list[NodeProto]:
        """The nodes that compute these tensors, back to the last ones with weights."""
        return [self.node_of[name] for name in self.needed_for(names, _HAS_WEIGHTS) if name in self.node_of]

    def _shifts_a_head(self, tail: list[NodeProto]) -> bool:
        terms = [text(name) for node in tail if node.op_type in ("Add", "Sub", "Sum") for name in node.input]
        return any(_squashes(node) or node.op_type in ("Tanh", "Exp") for node in self._tail_of(terms))

    def table_rows(self, source: str) -> int | None:
        """The size of the smallest stored table in which an input is looked up."""
        sizes = []
        for node in self.graph.node:
            if node.op_type not in ("Gather", "GatherBlockQuantized", "EmbedLayerNormalization") or len(node.input) < 2:
                continue
            table, indices = (node.input[2], node.input[0]) if "Embed" in text(node.op_type) else node.input[:2]
            stored = self.file.initializers.get(self._behind_views(text(table), HAND_ON - {"Transpose"})[0])
            if stored and stored.dims and self._behind_views(text(indices), _PICK)[0] == source:
                sizes.append(stored.dims[next((a.i for a in node.attribute if a.name in ("axis", "gather_axis")), 0)])
        return min(sizes, default=None)

    def _behind_views(self, name: str, views: set[str] = HAND_ON) -> tuple[str, NodeProto | None]:
        for _ in range(len(self.node_of)):
            node = self.node_of.get(name)
            if not (node and node.op_type in views and node.input):
                break
            name = text(node.input[0])
        return name, self.node_of.get(name)

    def _as_label(self, output: str) -> ModelOutput:
        """Follows lookups back to the choice among classes that makes the output, if any. The last table counts."""
        name, table = output, None
        for _ in range(len(self.node_of)):
            name, node = self._behind_views(name)
            if node is None or not node.input:
                break
            table = self._table(node) if table is None else table
            if "Classifier" in text(node.op_type):
                return ModelOutput(output, classes=table)
            if node.op_type in _CHOOSERS and name == node.output[-1]:
                computed = next((text(each) for each in node.input if self._constant(text(each)) is None), None)
                return ModelOutput(output, table, computed, is_ranking=node.op_type == "TopK")
            if len(node.input) <= _LOOKUPS.get(node.op_type, len(node.input)):
                break
            name = text(node.input[_LOOKUPS[node.op_type]])
        return ModelOutput(output, classes=table)

    def _table(self, node: NodeProto) -> Array | None:
        """The labels that a node can give, in increasing order."""
        entries: list[Array | None] = [_listed(node)]
        if node.op_type in ("Gather", "ArrayFeatureExtractor"):
            entries = [self._constant(text(node.input[0]))]
        elif node.op_type == "Where":
            entries = [self._constant(text(name)) for name in node.input[1:]]
        elif node.op_type == "Sign":
            entries = [np.array([-1, 1])]
        tables = [_as_labels(each.ravel().tolist()) for each in entries if each is not None and each.ndim <= 1]
        return np.unique(np.concatenate(tables)) if len(tables) == len(entries) and tables[0].size else None

    def _constant(self, name: str) -> Array | None:
        name, node = self._behind_views(name)
        if name in self.file.initializers:
            return self.file.tensor(self.file.initializers[name], name).whole()
        if node and node.op_type == "Constant" and node.attribute:
            value = helper.get_attribute_value(node.attribute[0])
            return self.file.tensor(value, name).whole() if hasattr(value, "dims") else np.array(value)
        return None

    def _is_quantized(self, name: str, source: str) -> bool:
        while (node := self.node_of.get(name)) and not text(node.op_type).startswith("Q") and name != source:
            name = text(node.input[0])
        return node is not None and text(node.op_type).startswith("Q")


def _as_labels(labels: list[Any]) -> Array:
    return np.array([text(label) if isinstance(label, bytes) else label for label in labels])


def _listed(node: NodeProto) -> Array:
    """The labels in a node's attributes."""
    lists = [helper.get_attribute_value(a) for a in node.attribute if _TABLE_ATTRIBUTE.fullmatch(text(a.name))]
    return _as_labels([label for each in lists for label in each])


def _is_linear(node: NodeProto) -> bool:
    operator = text(node.op_type)
    is_known = operator in HAND_ON or _IS_LINEAR.fullmatch(operator) or _HAS_WEIGHTS.search(operator)
    return bool(is_known) and not _squashes(node)


def _squashes(node: NodeProto) -> bool:
    transforms = [attribute.s for attribute in node.attribute if attribute.name == "post_transform"]
    return bool(_SQUASHES.fullmatch(text(node.op_type))) or transforms not in ([], [b"NONE"])
