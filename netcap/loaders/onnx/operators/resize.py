"""Resize and Upsample: along each axis, every output reads a few neighbouring entries with fixed weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from netcap import limits
from netcap.errors import ShapeError
from netcap.graph.nodes import Node
from netcap.graph.windows import PADDING, Taps
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.operators.arguments import axes_of, flag, integers, one_of
from netcap.loaders.onnx.operators.table import OperatorContext, operator
from netcap.loaders.unreadable import Unreadable
from netcap.weights.tensors import Array, Tensor

# A coordinate this near to a half is a tie, which only the rounding of the scale has moved.
_TIE = 1e-6
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - _TIE),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}
_COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
)
_GIVE_SIZES = "Export the model with output sizes instead of scales."


@dataclass(frozen=True)
class _ResizedAxis:
    size: int
    count: int
    scale: float

    def coordinates(self, mode: str, dtype: type[np.floating]) -> Array:
        """Where each output lies among the inputs."""
        x: Array = np.arange(self.count, dtype=dtype)
        scale = float(dtype(self.scale))
        match mode:
            case "asymmetric":
                return x / scale
            case "tf_half_pixel_for_nn":
                return (x + 0.5) / scale
            case "align_corners":
                if not math.isclose(self.size * self.scale, self.count, rel_tol=1e-6):
                    raise Unreadable("runtimes disagree on align_corners where the size is rounded", _GIVE_SIZES)
                return np.asarray(x * (self.size - 1) / max(self.count - 1, 1))
            case "pytorch_half_pixel" if self.count == 1:
                return x
            case "half_pixel_symmetric":
                offset = dtype(self.size / 2) * (1 - self.count / (dtype(scale) * self.size))
                return np.asarray(offset + (np.arange(self.count) + 0.5) / scale - 0.5, dtype)
        return (x + 0.5) / scale - 0.5

    def nearest(self, mode: str, rounding: str) -> Taps:
        # Runtimes compute the coordinates in float32, which decides on which side of a whole number they fall.
        positions = _ROUNDINGS[rounding](self.coordinates(mode, np.float32).astype(np.float64))
        return Taps(np.clip(positions, 0, self.size - 1).astype(np.int64)[:, None])

    def interpolated(self, mode: str, cubic: float | None, antialias: bool, exclude_outside: bool) -> Taps:
        stretch = min(self.scale, 1.0) if antialias else 1.0
        reach = math.ceil((1 if cubic is None else 2) / stretch)
        limits.WINDOW_ENTRIES.check(self.count * 2 * reach, "the result")
        centres = self.coordinates(mode, np.float64)[:, None]
        positions = np.floor(centres).astype(np.int64) + np.arange(1 - reach, reach + 1)
        distances = np.abs(positions - centres) * stretch
        weights = np.maximum(1 - distances, 0) if cubic is None else _cubic(distances, cubic)
        clamped = np.clip(positions, 0, self.size - 1)
        if exclude_outside:
            weights = np.where(clamped == positions, weights, 0.0)
        # An entry at the border that is read several times has one edge.
        merged = np.zeros(weights.shape)
        np.add.at(merged, (np.arange(self.count)[:, None], clamped - clamped[:, :1]), weights)
        merged /= merged.sum(axis=1, keepdims=True)
        if not np.isfinite(merged).all():
            raise Unreadable("an output reads no input", "Export the model with other interpolation settings.")
        return Taps(np.where(merged != 0, clamped[:, :1] + np.arange(2 * reach), PADDING), merged)


def _cubic(t: Array, a: float) -> Array:
    return np.where(t <= 1, ((a + 2) * t - (a + 3)) * t * t + 1, np.where(t < 2, a * (t - 1) * (t - 2) ** 2, 0.0))


def _by_scales(x: Node, axes: Sequence[int], scales: Tensor | Sequence[float]) -> dict[int, _ResizedAxis]:
    if math.prod(scales.shape if isinstance(scales, Tensor) else [len(scales)]) != len(axes):
        raise ShapeError(f"the scales do not fit the shape {list(x.shape)}")
    factors = np.asarray(scales.whole() if isinstance(scales, Tensor) else scales, np.float32).reshape(-1)
    if not ((factors > 0) & (factors < limits.UNITS.most)).all():
        raise ShapeError(f"the scales {factors.tolist()} are out of range")
    return {
        axis: _ResizedAxis(
            x.shape[axis], x.shape[axis] if scale == 1 else int(np.float32(x.shape[axis]) * scale), float(scale)
        )
        for axis, scale in zip(axes, factors, strict=True)
    }


def _by_sizes(x: Node, axes: Sequence[int], sizes: Sequence[int], policy: str) -> dict[int, _ResizedAxis]:
    one_of("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    if len(sizes) != len(axes) or not sizes:
        raise ShapeError(f"the sizes {sizes} do not fit the shape {list(x.shape)}")
    result = {axis: _ResizedAxis(x.shape[axis], n, n / x.shape[axis]) for axis, n in zip(axes, sizes, strict=True)}
    if policy == "stretch":
        return result
    scale = (min if policy == "not_larger" else max)(axis.scale for axis in result.values())
    return {axis: _ResizedAxis(x.shape[axis], math.floor(scale * x.shape[axis] + 0.5), scale) for axis in axes}


def _resized(
    context: OperatorContext, x: Node, axes: dict[int, _ResizedAxis], taps: Callable[[_ResizedAxis], Taps]
) -> Node:
    changed = {axis: each for axis, each in axes.items() if each.scale != 1}
    context.builder.check_size(tuple(axes[axis].count if axis in axes else size for axis, size in enumerate(x.shape)))
    context.builder.check_axes(each.count for each in changed.values())
    if any(each.count == each.size for each in changed.values()):
        raise Unreadable("runtimes disagree on a scale that leaves the size as it is", _GIVE_SIZES)
    return context.builder.stencil(x, {axis: taps(each) for axis, each in changed.items()})


@operator("Upsample")
def upsample(
    context: OperatorContext,
    x: Node,
    scales: Tensor | Sequence[float] | None = None,
    *,
    mode: str = "nearest",
    height_scale: float = 1.0,
    width_scale: float = 1.0,
) -> Node:
    one_of("mode", mode, ("nearest", "linear", "bilinear"))
    axes = _by_scales(x, range(len(x.shape)), (1, 1, height_scale, width_scale) if scales is None else scales)
    if mode == "nearest":
        return _resized(
            context, x, axes, lambda axis: axis.nearest("asymmetric", "floor" if axis.scale > 1 else "ceil")
        )
    return _resized(context, x, axes, lambda axis: axis.interpolated("asymmetric", None, False, False))


@operator("Resize", Trait.COMMUTES, otherwise="with computed sizes")
def resize(
    context: OperatorContext,
    x: Node,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,  # like roi, only for tf_crop_and_resize, which is refused
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Node:
    if context.version < 11:
        return upsample(context, x, roi, mode=mode)
    one_of("mode", mode, ("nearest", "linear", "cubic"))
    one_of("nearest_mode", nearest_mode, _ROUNDINGS)
    one_of("coordinate_transformation_mode", coordinate_transformation_mode, _COORDINATES)
    named = axes_of(axes, len(x.shape)) or range(len(x.shape))
    if scales and scales.size and not (sizes and sizes.size):
        resized = _by_scales(x, named, scales)
    elif sizes and not (scales and scales.size):
        resized = _by_sizes(x, named, integers(sizes), keep_aspect_ratio_policy)
    else:
        raise ShapeError("it needs either scales or sizes")
    if mode == "nearest":
        return _resized(context, x, resized, lambda axis: axis.nearest(coordinate_transformation_mode, nearest_mode))
    if coordinate_transformation_mode == "tf_half_pixel_for_nn":
        raise Unreadable("tf_half_pixel_for_nn is only for the mode nearest", "Export the model with half_pixel.")
    cubic = cubic_coeff_a if mode == "cubic" else None
    options = flag("antialias", antialias), flag("exclude_outside", exclude_outside)
    return _resized(
        context, x, resized, lambda axis: axis.interpolated(coordinate_transformation_mode, cubic, *options)
    )
