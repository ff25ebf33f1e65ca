"""The domain of the search: one box of inputs, or several."""

from __future__ import annotations

import numpy as np

from netcap.relaxation.intervals import Ends
from netcap.weights.tensors import Array

# Starts are drawn down to this part of a box, and in any case to a size at which a tanh is not yet flat.
_SMALLEST_PART, _SMALL = 1e-3, 0.1


class Region:
    """A union of boxes. Every array has a row for each box, or for each point."""

    def __init__(self, lower: Array, upper: Array) -> None:
        self.boxes = Ends(lower, upper)
        self._smallest_part = min(_SMALLEST_PART, _SMALL / max(float(_reaches(self.boxes).max()), _SMALL))

    def box_around(self, x: Array) -> Ends:
        """The box that is nearest to each point. If there is only one, it has one row."""
        if len(self.boxes.low) == 1:
            return self.boxes
        distances = [np.abs(x - np.clip(x, low, high)).sum(axis=1) for low, high in zip(*self.boxes, strict=True)]
        return self._rows(np.argmin(distances, axis=0))

    def inside(self, x: Array) -> Array:
        return np.clip(x, *self.box_around(x))

    def is_free(self, x: Array) -> Array:
        """For each entry of each point, whether it is no constant."""
        return np.asarray(np.less(*self.box_around(x)))

    def starts(self, count: int, random: np.random.Generator) -> Array:
        """Uniform in parts of a box at all scales, or at their corners."""
        box = self._rows(random.integers(len(self.boxes.low), size=count))
        exponents = np.maximum(random.uniform(-0.25, 1, (count, 1)), 0)
        x = random.uniform(-1, 1, box.low.shape)
        x = np.where(random.random((count, 1)) < 0.2, np.sign(x), x)
        (centre, radius), anchors = box.centred(), _anchors(box)
        parts = self._smallest_part ** (exponents**2)
        return np.asarray(np.clip(anchors + parts * (centre + radius * x - anchors), *box))

    def scales(self, x: Array) -> Array:
        """For each entry of each point, the unit in which steps from it are measured: finer near the anchor."""
        box = self.box_around(x)
        reaches = _reaches(box)
        parts = np.abs(x - _anchors(box)) / np.where(reaches > 0, reaches, 1.0)
        typical = parts.sum(axis=1, keepdims=True) / np.maximum((reaches > 0).sum(axis=1, keepdims=True), 1)
        return np.asarray(reaches * np.maximum(typical, self._smallest_part))

    def _rows(self, chosen: Array) -> Ends:
        return Ends(self.boxes.low[chosen], self.boxes.high[chosen])


def _anchors(box: Ends) -> Array:
    """What smaller parts of a box close in on: 0, near which networks bend most, or else the centre."""
    return np.where((box.low <= 0) & (box.high >= 0), 0.0, box.centred().centre)


def _reaches(box: Ends) -> Array:
    anchors = _anchors(box)
    return np.asarray(np.maximum(box.high - anchors, anchors - box.low))
