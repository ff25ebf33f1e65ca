"""The standard ONNX operators, by family. Importing a module enters its operators into the table."""

from netcap.loaders.onnx.operators import (  # noqa: F401
    activations,
    arithmetic,
    einsum,
    entrywise,
    indexing,
    matrices,
    moves,
    normalizations,
    reductions,
    resize,
    sliding,
    tabular,
    views,
)
