"""Generates examples for a model's inputs, to compare two models where there is no data.

Baselines store a model's outputs on them, so nothing here may ever change. That is why all randomness is a hash.
"""

from __future__ import annotations

import hashlib
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from statistics import NormalDist

import numpy as np

from netcap import limits
from netcap.data.boxes import read_boxes
from netcap.data.sample import InputForm, Sample, sample_of, without_ones
from netcap.engine import threads
from netcap.errors import NetcapError
from netcap.options import Options, Shape
from netcap.weights.tensors import Array

PROBES = 16
_FREE_SIZE = 32
# For the free axes of transformers' input pixel_values, so that a folder and its exports agree.
USUAL_PIXELS = (3, 224, 224)
# Probes in (0, 1) are multiples of 1 / 2048, which float16 holds exactly and on which all machines agree.
_LEVELS, _QUANTILES = 2048, 4096
# An image's mean colour counts as this frequency, and its channels share this much of their variance. Without these,
# a classifier sees nearly the same in all probes.
_CYCLES_OF_THE_MEAN, _SHARED = 0.2, 0.8
# These inputs get the values that a model without them assumes.
_USUAL_NAMES = {
    "ones": r"((\w+_)?(attention|attn)_|input_|pixel_)?mask",
    "zeros": r"(token_type|segment|type)_ids",
    "positions": r"position_ids|positions",
}


@dataclass(frozen=True)
class _Recipe:
    """All that decides the probes for one input. Its name and its type do not."""

    # "image", "floats", "indices", or one of the usual names' kinds.
    kind: str
    sizes: Shape
    table_rows: int | None = None
    # The number of earlier inputs with the same recipe. They must not get the same values.
    twin: int = 0

    @property
    def seed(self) -> str:
        return f"netcap probes: {self.kind} {list(self.sizes)} {self.table_rows} {self.twin}"


def probes_for(forms: Sequence[InputForm], options: Options, by_name: bool = False) -> Sample:
    """The probes as a sample. Inputs that are alike get theirs in the model's order, or in that of their names."""
    shapes, arrays, seeds, seen = _shapes(forms, options), {}, [], Counter[_Recipe]()
    for form in sorted(forms, key=lambda form: form.name) if by_name else forms:
        recipe = _recipe(form, shapes[form.name])
        values, seed = _values(replace(recipe, twin=seen[recipe]), form, shapes[form.name], options)
        arrays[form.name] = values.reshape(PROBES, *shapes[form.name])
        seen[recipe] += 1
        if recipe.kind not in _USUAL_NAMES:
            seeds.append(seed)
    identity = f"probes:{hashlib.sha256('; '.join(sorted(seeds)).encode()).hexdigest()}"
    return sample_of({form.name: arrays[form.name] for form in forms}, forms, identity)


def depends_on_order(forms: Sequence[InputForm], options: Options) -> bool:
    """Whether `by_name` gives any input other probes."""
    shapes = _shapes(forms, options)
    recipes = {form.name: _recipe(form, shapes[form.name]) for form in forms}
    drawn = [name for name, recipe in recipes.items() if recipe.kind not in _USUAL_NAMES]
    return any(a > b and recipes[a] == recipes[b] for i, a in enumerate(drawn) for b in drawn[i:])


def _shapes(forms: Sequence[InputForm], options: Options) -> dict[str, Shape]:
    """That of one example, for each input. A shape under no input's name is for all that it fits, such as a mask."""
    shapes = {}
    for form in forms:
        given = options.input_shapes.get(form.name)
        fitting = (_filled(form, shape) for shape in ([given] if given else [*options.input_shapes.values(), None]))
        if (shape := next(filter(lambda shape: shape is not None, fitting), None)) is None:
            raise NetcapError(
                f"--input-shape does not fit the input {form.name!r}" if given else f"{form.name!r} has no known shape",
                "Give all its axes, like --input-shape 1,3,224,224, or give examples with --data.",
            )
        limits.UNITS.check(PROBES * math.prod(shape), f"the probe of {form.name!r}")
        shapes[form.name] = shape
    return shapes


def _filled(form: InputForm, given: Shape | None) -> Shape | None:
    """The form's shape with sizes for its free axes, or None if the given one does not fit."""
    if form.shapes is None:
        return given and (1, *given[1:])
    batched, whole = form.shapes[0], form.shapes[-1]
    # A vector of a fixed size is no batch, and nor is the time that comes before a free batch of 1.
    is_whole = bool(whole[0]) if len(whole) == 1 else bool(given and given[1:2] == (1,) and whole[:2] == (None, None))
    axes = whole if is_whole else batched
    if given is None:
        return tuple(size or _FREE_SIZE for size in axes)
    if len(given) != len(axes) or any(own not in (None, size) for own, size in zip(axes[1:], given[1:], strict=True)):
        return None
    return tuple(own or size for own, size in zip(axes, given, strict=True))


def _recipe(form: InputForm, shape: Shape) -> _Recipe:
    sizes, name = tuple(without_ones(shape)), form.name.lower().removesuffix(":0")
    if usual := next((kind for kind, names in _USUAL_NAMES.items() if re.fullmatch(names, name)), None):
        return _Recipe(usual, sizes)
    if form.categories is None and form.table_rows:
        return _Recipe("indices", sizes, form.table_rows)
    if _channel_axis(shape) and ("float" in form.dtype or form.dtype == "uint8"):
        return _Recipe("image", sizes)
    if form.categories is None and "float" in form.dtype:
        return _Recipe("floats", sizes)
    raise NetcapError(
        f"no probe fits the input {form.name!r}, which holds {'text' if form.categories is not None else form.dtype} "
        "and is no image, mask or index of a lookup",
        "Give real examples with --data.",
    )


def _channel_axis(shape: Shape) -> int | None:
    """Where an image has its channels: up to four, before or after its rows and columns. None for no image."""
    if len(shape) >= 4 and shape[-3] <= 4 and min(shape[-2:]) > 4:
        return -3
    return -1 if len(shape) >= 4 and shape[-1] <= 4 and min(shape[-3:-1]) > 4 else None


def _values(recipe: _Recipe, form: InputForm, shape: Shape, options: Options) -> tuple[Array, str]:
    """All probes of one input, and a text that tells them from any others."""
    full = (PROBES, *shape)
    if recipe.kind in _USUAL_NAMES:
        row = np.arange(full[-1]) if recipe.kind == "positions" else int(recipe.kind == "ones")
        return np.broadcast_to(row, full), recipe.seed
    if recipe.table_rows:
        return _hashed(recipe.seed, math.prod(full), "<u4").astype(np.int64) * recipe.table_rows >> 32, recipe.seed
    values = _between_0_and_1(recipe.seed, shape)
    if options.box is None:
        return np.rint(255 * values) if form.dtype == "uint8" else values, recipe.seed
    boxes = read_boxes(options.box, shape)
    lower, upper = (ends[np.arange(PROBES) % len(ends)] for ends in (boxes.lower, boxes.upper))
    values = lower + (upper - lower) * values.reshape(PROBES, -1)
    return np.rint(values) if form.dtype == "uint8" else values, f"{recipe.seed} {boxes.identity}"


@lru_cache(maxsize=1)
def _between_0_and_1(seed: str, shape: Shape) -> Array:
    """The sigmoid of 1.7 times unit normal noise, which is nearly uniform."""
    axis = _channel_axis(shape)

    def probe(number: int) -> Array:
        own = f"{seed} {number}"
        noise = _like_a_photograph(own, shape, axis) if axis else _normal(own, shape)
        return np.asarray(np.rint(_LEVELS / (1 + np.exp(-1.7 * noise))).clip(1, _LEVELS - 1) / _LEVELS, np.float32)

    return np.stack(threads.each(probe, range(PROBES)))


def _like_a_photograph(seed: str, shape: Shape, channel_axis: int) -> Array:
    """Noise of variance 1 whose amplitude falls as 1 / frequency, and whose channels are much alike."""
    channels, (rows, columns) = shape[channel_axis], shape[-2:] if channel_axis == -3 else shape[-3:-1]
    cycles = np.hypot(np.fft.fftfreq(rows)[:, None], np.fft.rfftfreq(columns)) * max(rows, columns)
    amplitude = 1 / np.maximum(cycles, _CYCLES_OF_THE_MEAN)
    # Most columns of a real transform stand for two frequencies.
    copies = np.where(2 * np.arange(columns // 2 + 1) % columns, 2, 1)
    amplitude /= np.sqrt(copies * (copies * amplitude**2).sum())
    drawn = _normal(seed, (*shape[:-3], 1 + channels, *amplitude.shape, 2)).view(np.complex128)[..., 0]
    mixed = math.sqrt(_SHARED) * drawn[..., :1, :, :] + math.sqrt(1 - _SHARED) * drawn[..., 1:, :, :]
    return np.moveaxis(np.fft.irfft2(mixed * amplitude, (rows, columns), norm="forward"), -3, channel_axis)


def _normal(seed: str, shape: Shape) -> Array:
    return np.asarray(_quantiles()[_hashed(seed, math.prod(shape), "<u2") % _QUANTILES].reshape(shape))


@cache
def _quantiles() -> Array:
    return np.array([NormalDist().inv_cdf((rank + 0.5) / _QUANTILES) for rank in range(_QUANTILES)])


def _hashed(seed: str, count: int, dtype: str) -> Array:
    return np.frombuffer(hashlib.shake_128(seed.encode()).digest(count * np.dtype(dtype).itemsize), dtype)
