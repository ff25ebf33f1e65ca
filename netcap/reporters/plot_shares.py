"""The picture of `explain`: the layers' shares, and beside them the inputs'."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from netcap.analyzers.explanation import Explanation, LayerShares
from netcap.reporters.explain import percent
from netcap.reporters.plot import figure_for, name_ticks, short_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import NDArray

_MOST_BARS = 64
_MOST_CHANNELS = 4
_SMALLEST_SIDE = 4


def plot_shares(explanation: Explanation, path: Path) -> None:
    report = explanation.report
    with figure_for(path, (12, 5.5)) as figure:
        layers, inputs = figure.subplots(1, 2, width_ratios=[3, 2])
        assumed = ", graph assumed" if report.assumption else ""
        figure.suptitle(f"{short_label(report.path, 60)}: shares of phi with bias (p = {report.options.p:g}{assumed})")
        _draw_layers(layers, explanation)
        image = _image(explanation.inputs[0]) if len(explanation.inputs) == 1 else None
        if image is None:
            _draw_bars(inputs, explanation)
        else:
            picture = inputs.imshow(100 * image, cmap="magma", vmin=0, interpolation="nearest")
            figure.colorbar(picture, ax=inputs, shrink=0.8, label="% of phi at a position, over all channels")
        inputs.set_title(f"Inputs: {percent(sum(layer.share for layer in explanation.inputs))} in all")


def _draw_layers(axes: Axes, explanation: Explanation) -> None:
    layers = explanation.shares
    places = range(len(layers))
    axes.bar(places, [100 * layer.share for layer in layers], color="#a9c8e8", label="through the layer")
    axes.bar(places, [100 * layer.bias_share for layer in layers], color="C1", label="starts at its biases")
    effective = [100 * layer.effective_units / layer.units for layer in layers]
    axes.plot(places, effective, "k.", label="effective units, of its units")
    name_ticks(axes, [layer.name for layer in layers])
    axes.set(title="Layers", ylabel="%", ylim=(0, 114), yticks=range(0, 101, 20))
    axes.legend(loc="upper center", ncols=3, fontsize="small", frameon=False)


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
        axes.bar(range(len(shares)), shares)
        name_ticks(axes, [f"{layer.name}[{i}]" for layer in inputs for i in range(layer.units)])
    else:
        axes.stairs(shares, fill=True)
        axes.set_xlabel(f"entry of {short_label(', then '.join(layer.name for layer in inputs), 50)}")
    axes.set_ylabel("% of phi")
