"""An item of a split sequence is a Slice. PyTorch's exporter writes `chunk`, `split` and `unbind` as such items."""

from __future__ import annotations

import numpy as np

from netcap.loaders.onnx.calls import ITEM_BOUND
from netcap.loaders.onnx.normalize.writer import Unsupported, Writer
from netcap.loaders.onnx.operators.table import composite
from netcap.weights.tensors import ArrayTensor


@composite("SequenceAt")
def item(write: Writer, sequence: str, position: str, /) -> str:
    split = write.known.writer(sequence)
    while split and split.name == "Identity" and split.reads:
        split = write.known.writer(split.reads[0])
    if split is None or split.name != "SplitToSequence":
        raise Unsupported("of a sequence that no SplitToSequence made")
    split.schema()
    (x, *sizes), attributes = split.reads, split.values()
    if not all(map(write.known.is_constant, (position, *sizes))):
        raise Unsupported("with a computed position or sizes")
    axes = write.constant(ArrayTensor(sequence, np.array([attributes.get("axis", 0)], np.int64)))
    length = write.add("Gather", write.add("Shape", x), axes)
    start, end = (write.own(ITEM_BOUND, length, position, *sizes, is_end=is_end) for is_end in (False, True))
    part = write.add("Slice", x, start, end, axes)
    return part if sizes or attributes.get("keepdims", 1) else write.add("Squeeze", part, axes)
