"""Imputation and one-hot encoding, which a tabular model applies to its inputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from netcap.errors import NetcapError
from netcap.graph.data_operations import DataOperation
from netcap.graph.primitives import Input, Operation, Reshape, as_arrays, as_tensors
from netcap.weights.tensors import Array, Tensor


@dataclass(frozen=True, eq=False)
class Imputer(DataOperation):
    """Puts these values, which broadcast against the tensor, in place of NaN. It is read as a view."""

    values: Array
    rounds = False

    def compute(self, values: Array) -> Array:
        return np.where(np.isnan(values), self.values, values)

    def measured_as(self) -> Operation:
        return Reshape()

    def for_one_example(self, alike: Callable[[Array], Array]) -> DataOperation:
        return Imputer(alike(self.values))

    @property
    def parameters(self) -> Mapping[str, Tensor]:
        return as_tensors({"values": self.values})

    def with_parameters(self, parameters: Mapping[str, Tensor]) -> Operation:
        return Imputer(**as_arrays(parameters))


@dataclass(frozen=True, eq=False)
class OneHot(DataOperation):
    """Adds a last axis with one unit for each category, and is read as an input layer. Fractions are cut off first."""

    # Distinct whole numbers. For strings, their positions in `Port.categories`.
    categories: Array
    # A negative index counts from the end.
    wraps: bool
    # The name of the table or encoder, if a value that is no category is an error. Otherwise all its units are 0.
    refused_by: str | None
    of_strings: bool = False
    rounds = False

    @cached_property
    def _order(self) -> Array:
        return np.argsort(self.categories)

    def units_of(self, values: Array) -> tuple[Array, Array]:
        """For each value, the position of its category, and whether it has one."""
        count, whole = len(self.categories), np.trunc(values)
        wanted = np.where(whole < 0, whole + count, whole) if self.wraps else whole
        units = self._order[np.searchsorted(self.categories, wanted, sorter=self._order).clip(max=count - 1)]
        known = self.categories[units] == wanted
        if np.isnan(values).any():
            raise NetcapError("the examples hold NaN where the model takes a category", "Fill it in as for training.")
        if self.refused_by and not known.all():
            value = "a string" if self.of_strings else f"the index {values[~known][0]:g}"
            raise NetcapError(
                f"the examples hold {value} that is none of the {count:,} categories of {self.refused_by}",
                "The model itself cannot run on it. Encode the data as for training.",
            )
        return units, known

    def compute(self, values: Array) -> Array:
        units, known = self.units_of(values)
        encoded = np.zeros((*values.shape, len(self.categories)))
        np.put_along_axis(encoded, units[..., None], known[..., None], axis=-1)
        return encoded

    def measured_as(self) -> Operation:
        return Input()

    def for_one_example(self, alike: Callable[[Array], Array]) -> DataOperation:
        return self

    @property
    def parameters(self) -> Mapping[str, Tensor]:
        """Whole numbers, which training chose unless they only count from 0."""
        counts = np.array_equal(self.categories, np.arange(len(self.categories)))
        return {} if counts else as_tensors({"categories": self.categories})

    def with_parameters(self, parameters: Mapping[str, Tensor]) -> Operation:
        return replace(self, categories=parameters["categories"].whole()) if parameters else self
