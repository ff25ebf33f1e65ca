"""`netcap lipschitz`: the Lipschitz constant, between a proved bound and a slope that was seen."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from netcap.analyzers.slopes import bracket_slopes
from netcap.commands.graphs import needing_graph
from netcap.commands.models import only_match
from netcap.errors import NetcapError
from netcap.files import check_target, write_whole
from netcap.graph.walk import Progress, no_progress
from netcap.lipschitz_bounds.result import SlopeReport
from netcap.loaders import Source, label, load
from netcap.options import parse_keywords, takes_options_of
from netcap.values import path_of

__all__ = ["SlopeReport", "lipschitz"]


@takes_options_of("lipschitz")
def lipschitz(
    model: Source,
    p: float | str = 1,
    q: float | str = math.inf,
    *,
    box: str | os.PathLike[str] | tuple[Any, Any] | None = None,
    max_boxes: int | None = None,
    data: str | os.PathLike[str] | tuple[Any, Any] | None = None,
    witness: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    describe: Callable[[str], None] | None = None,
    **keywords: Any,
) -> SlopeReport:
    """Bracket a network's Lipschitz constant between a slope that was seen and a bound that is proved.

    Args:
        model: A path, an onnx.ModelProto, a state dict or a torch.nn.Module, with one input.
        p: The norm of a unit's weights, for the measures of the report. It does not change the slopes.
        q: The norm across units, likewise.
        box: The inputs on which to bracket the slope: "-1:1" for every entry, "-1:1,0:2" for each, a pair
            (lower, upper) of arrays, or the path of an .npz or VNN-LIB file. Without it, the upper bound holds for
            all inputs, and the search stays within `input_bound`.
        max_boxes: The most parts of the box to bound. The default is 20,000, or fewer for a large network.
        data: Examples from which the search also starts: an .npz file with `x`, or a pair (x, None).
        witness: An .npz file to write, with the two inputs that show each lower bound as `x_2` and `x_inf`.
        progress: A function that is told the share of the work that is done.
        describe: A function that is told the current bracket on the box, as text.

    Returns:
        A SlopeReport. Its `slopes` has a bracket under "2" and one under "inf", each with `lower`, `upper`, `ratio`,
        `method`, `witness` and `boxes`. Its `report` is that of `analyze`, with the warnings about the slopes.

    Raises:
        NetcapError: If the model, the box or the examples cannot be read, if the model has several inputs, a
            lookup, gated units or quantized activations, or if the witness cannot be written.

    Example:
        >>> import netcap
        >>> everywhere = netcap.lipschitz("fixtures/xor.onnx").slopes["2"]
        >>> f"{everywhere.lower:.1f} to {everywhere.upper:.1f}"
        '1.2 to 1.2'
        >>> on_box = netcap.lipschitz("fixtures/xor.onnx", box="0.5:1").slopes["2"]
        >>> on_box.upper < everywhere.upper, on_box.ratio < 1.05
        (True, True)
    """
    options = parse_keywords("lipschitz", keywords, p=p, q=q, data=data, box=box, max_boxes=max_boxes)
    source = only_match(model)
    if max_boxes is not None and box is None:
        raise NetcapError("--max-boxes limits the splitting of a box, but there is none", "Give --box too.")
    if not all(each is None or callable(each) for each in (progress, describe)):
        raise NetcapError("progress and describe must be functions", "Give a function of one argument, or None.")
    target = None if witness is None else path_of("witness", witness)
    with needing_graph(label(source)):
        loaded = load(source, options)
        if target:
            given = [each for each in (options.data, options.box) if isinstance(each, str)]
            check_target(target, "--witness", [".npz"], [*(file.path for file in loaded.files), *given])
        result = bracket_slopes(label(source), loaded, options, progress or no_progress, describe or no_progress)
    if target:
        content = io.BytesIO()
        np.savez(content, x_2=result.slopes["2"].witness, x_inf=result.slopes["inf"].witness)
        write_whole(target, content.getvalue())
    return result
