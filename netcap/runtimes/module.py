"""Lets a live module run the examples itself."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from netcap.data.sample import InputForm, Sample
from netcap.errors import NetcapError, suggestion
from netcap.graph.nodes import Model
from netcap.loaders.pytorch.inputs import input_shapes, zero_inputs
from netcap.loaders.pytorch.running import as_tensor, call, tolerance_of
from netcap.loaders.pytorch.stand_ins import borrowed
from netcap.options import Options, Shape
from netcap.predictions.runtime import Batch, ModelOutput, RunExamples, Runtime
from netcap.runtimes.feeder import Feeder
from netcap.weights.tensors import Array


class ModuleRuntime(Runtime):
    """Runs a PyTorch module in inference mode, and leaves it as it was."""

    name = "torch"
    parallel = False

    def __init__(self, module: Any, options: Options, model: Model | None) -> None:
        self.module, self.chosen, self.model = module, options.outputs, model
        self.shapes, self.uses_probes = input_shapes(module, options), options.uses_probes
        self.tolerance, self.batch_axis_is_guessed = tolerance_of(module), not (model or options.input_shapes)
        version = sys.modules["torch"].__version__
        self.description = f"The module ran the examples itself, in PyTorch {version} and in inference mode."

    def input_forms(self) -> list[InputForm]:
        forms = [InputForm(name, [(1, *shape[1:]), shape]) for name, shape in self.shapes.items()]
        if not self.uses_probes:
            return forms
        with borrowed(self.module) as lent:
            indices = {name for name, like in zero_inputs(lent, self.shapes).items() if not like.is_floating_point()}
        tables = (each.num_embeddings for each in self.module.modules() if hasattr(each, "num_embeddings"))
        rows = next(tables, None)
        return [replace(form, dtype="int64", table_rows=rows) if form.name in indices else form for form in forms]

    @contextmanager
    def started(self, sample: Sample) -> Iterator[RunExamples]:
        model = self.model
        with borrowed(self.module) as lent:
            feeder = _ModuleFeeder(lent, self.shapes, sample, model.declared_outputs if model else ())
            feeder.choose_batch_size(self.batch_axis_is_guessed, self.tolerance)
            self.example_shapes = feeder.example_shapes
            with _squashed_results() as squashed:
                first = feeder.call(np.zeros((1, feeder.fixed or 1), np.int64))
            if unknown := [name for name in self.chosen if name not in first]:
                raise NetcapError(f"the module returns nothing called {unknown[0]!r}", suggestion(unknown[0], first))
            # What TorchScript computes cannot be watched.
            is_hidden = any(isinstance(each, sys.modules["torch"].jit.ScriptModule) for each in self.module.modules())
            self.outputs = [_described(name, first[name], squashed, is_hidden) for name in self.chosen or first]
            if model and len(model.graph.outputs) == 1 and model.graph.output_ports[0].name in first:
                self.scores = model.graph.output_ports[0].name
            yield feeder.run


class _ModuleFeeder(Feeder):
    """Calls a module in its own type and on its own device. `names` replace those of its outputs."""

    def __init__(self, module: Any, shapes: Mapping[str, Shape], sample: Sample, names: Sequence[str]) -> None:
        self.module, self.given, self.names = module, sample.given, names
        self.zeros = zero_inputs(module, shapes)
        self.has_batch_axis = all(x[0].size == math.prod(shapes[name][1:]) for name, x in self.given.items())
        batch = max(shapes[name][0] for name in self.given)
        super().__init__(len(sample), (batch if batch > 1 else None) if self.has_batch_axis else 1)

    def choose_batch_size(self, batch_axis_is_guessed: bool, tolerance: float) -> None:
        findings = self.try_batch(tolerance)
        if batch_axis_is_guessed and findings == {"no parts"}:
            raise NetcapError(
                "the first axis of the module's input is no batch: no output has an entry for each example",
                "Give input_shape, with 1 for the batch. For a recurrent layer without batch_first, that is "
                "(time, 1, features).",
            )
        # A module that drops its batch axis may well be written for one example.
        drops_batch_axis = not self.fixed and any(shape[:1] != (1,) for shape in self.example_shapes.values())
        if "differs" in findings and (batch_axis_is_guessed or not drops_batch_axis):
            raise NetcapError(
                "the module's output for an example is random, or depends on the other examples in its batch",
                "In inference mode, use stored statistics in place of the batch's, and draw no random numbers. "
                "Give attention and recurrent layers batch_first=True.",
            )

    def call(self, positions: Array) -> Batch:
        results = [call(self.module, [self._input(name, row) for name in self.zeros]) for row in positions]
        names = zip(self.names or results[0], results[0], strict=True)
        return {name: np.stack([each[key] for each in results]) for name, key in names}

    def _input(self, name: str, positions: Array) -> Any:
        like = self.zeros[name]
        shape = (len(positions), *like.shape[1:]) if self.has_batch_axis else tuple(like.shape)
        # An input that reaches no output needs no examples.
        return as_tensor(np.resize(self.given[name][positions] if name in self.given else 0, shape), like)


@contextmanager
def _squashed_results() -> Iterator[list[tuple[str, Array]]]:
    """Collects each softmax, sigmoid and single score that PyTorch computes meanwhile, with the function's name."""
    torch = sys.modules["torch"]
    results: list[tuple[str, Array]] = []

    class Recorder(torch.overrides.TorchFunctionMode):  # type: ignore[misc, name-defined]
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = function(*args, **kwargs or {})
            name = getattr(function, "__name__", "").removeprefix("special_").rstrip("_")
            if name in ("softmax", "sigmoid", "expit") or (name == "linear" and result.shape[-1:] == (1,)):
                results.append((name, result.detach().double().cpu().numpy().ravel()))
            return result

    with Recorder():
        yield results


def _described(name: str, values: Array, squashed: list[tuple[str, Array]], is_hidden: bool) -> ModelOutput:
    found = {function for function, result in squashed if np.isin(values, result).all()}
    makers = found - {"linear"}
    may_be_squashed = bool(makers) or (is_hidden and bool(((values >= 0) & (values <= 1)).all()))
    is_sigmoid = bool(makers) and "softmax" not in makers
    return ModelOutput(name, squashed=may_be_squashed, is_sigmoid=is_sigmoid, is_linear="linear" in found)
