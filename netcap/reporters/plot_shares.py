"""The picture of `explain`: the layers' shares, and below them the inputs'."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from netcap.analyzers.explanation import Explanation, LayerShares
from netcap.reporters.figures import MOST_NAMED, ROW, figure_for, name_rows, short_label
from netcap.reporters.pages import percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import SubFigure
    from numpy.typing import NDArray

_MOST_BARS = 16
_MOST_CHANNELS = 4
_SMALLEST_SIDE = 4


def plot_shares(explanation: Explanation, path: Path) -> None:
    report, layers = explanation.report, explanation.shares
    assumed = ", graph assumed" if report.assumption else ""
    title = f"{short_label(report.path, 50)}: shares of the path norm with bias (p = {report.options.p:g}{assumed})"
    entries = sum(layer.units for layer in explanation.inputs)
    heights = [1 + ROW * min(len(layers), MOST_NAMED), 0.7 + ROW * min(entries, _MOST_BARS)]
    with figure_for(path, sum(heights) + 0.2, title) as figure:
        grid = figure.add_gridspec(2, height_ratios=heights)
        above, below = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
        _draw_layers(above, layers)
        inputs = below.subplots()
        image = _image(explanation.inputs[0]) if len(explanation.inputs) == 1 else None
        if image is None:
            _draw_bars(inputs, explanation)
        else:
            picture = inputs.imshow(100 * image, cmap="magma", vmin=0, interpolation="nearest")
            inputs.set(xlabel="column", ylabel="row")
            inputs.grid(False)
            below.colorbar(picture, cax=inputs.inset_axes((1.05, 0, 0.05, 1)), label="share at a position (%)")
        inputs.set_title(f"Inputs: {percent(sum(layer.share for layer in explanation.inputs))} in all")


def _draw_layers(figure: SubFigure, layers: Sequence[LayerShares]) -> None:
    shares, spread = figure.subplots(1, 2, sharey=True, width_ratios=[3, 2])
    places = range(1, len(layers) + 1) if len(layers) > MOST_NAMED else range(len(layers))
    shares.barh(places, [100 * layer.share for layer in layers], color="#9dc1e6", label="through the layer")
    shares.barh(places, [100 * layer.bias_share for layer in layers], color="C1", label="from its biases")
    shares.set(xlabel="share of the path norm (%)", xlim=(0, 100))
    shares.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    spread.barh(places, [100 * layer.effective_units / layer.units for layer in layers], color="0.6")
    spread.set(xlabel="effective units (% of the layer's)", xlim=(0, 100))
    if len(layers) > MOST_NAMED:
        shares.set(ylabel="layer, in order of depth", ylim=(len(layers) + 1, 0))
    else:
        name_rows(shares, [layer.name for layer in layers])


def _image(layer: LayerShares) -> NDArray[np.float64] | None:
    """The shares by row and column, if the input looks like a picture with its channels first or last."""
    shares = layer.of_units.squeeze()
    if shares.ndim == 3:
        channels_last = shares.shape[2] <= _MOST_CHANNELS < shares.shape[0]
        shares = shares.sum(axis=2 if channels_last else 0)
    return shares if shares.ndim == 2 and min(shares.shape) >= _SMALLEST_SIDE else None


def _draw_bars(axes: Axes, explanation: Explanation) -> None:
    inputs = explanation.inputs
    shares = 100 * np.concatenate([layer.of_units.ravel() for layer in inputs])
    if len(shares) <= _MOST_BARS:
        axes.barh(range(len(shares)), shares)
        name_rows(axes, [f"{layer.name}[{i}]" for layer in inputs for i in range(layer.units)])
        axes.set_xlabel("share of the path norm (%)")
    else:
        axes.stairs(shares, np.arange(len(shares) + 1) - 0.5, fill=True)
        axes.set_xlabel(f"entry of {short_label(', then '.join(layer.name for layer in inputs), 50)}")
        axes.set_ylabel("share of the path norm (%)")
