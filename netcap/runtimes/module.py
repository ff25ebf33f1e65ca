"""Lets a live module run the examples itself."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from netcap.data.sample import InputForm, Sample
from netcap.errors import NetcapError, suggestion
from netcap.graph.nodes import Model
from netcap.loaders.pytorch.inputs import input_shapes
from netcap.loaders.pytorch.running import running, tolerance_of
from netcap.options import Options
from netcap.predictions.runtime import Batch, CannotRun, ModelOutput, RunExamples, Runtime
from netcap.weights.tensors import Array


class ModuleRuntime(Runtime):
    name = "torch"
    parallel = False

    def __init__(self, module: Any, options: Options, model: Model | None) -> None:
        self.module, self.chosen, self.model = module, options.outputs, model
        self.shapes = input_shapes(module, options)
        self.tolerance, self.batch_axis_is_guessed = tolerance_of(module), not (model or options.input_shapes)
        version = sys.modules["torch"].__version__
        self.description = f"The module ran the examples itself, in PyTorch {version} and in inference mode."

    def input_forms(self) -> list[InputForm]:
        return [InputForm(name, [(1, *shape[1:]), shape]) for name, shape in self.shapes.items()]

    @contextmanager
    def started(self, sample: Sample) -> Iterator[RunExamples]:
        model = self.model
        if model and (inner := [name for name in self.chosen if name not in model.declared_outputs]):
            raise CannotRun(f"the module does not return {inner[0]!r}")
        with running(self.module, self.shapes, self.batch_axis_is_guessed) as call:

            def run(chosen: slice | Array) -> Batch:
                count = len(sample.inputs[0][chosen])
                # An input that reaches no output needs no examples.
                arrays = [
                    sample.given[name][chosen] if name in sample.given else np.zeros((count, *shape[1:]))
                    for name, shape in self.shapes.items()
                ]
                outputs = call(arrays)
                names = model.declared_outputs if model else list(outputs)
                self.example_shapes = {name: y.shape[1:] for name, y in zip(names, outputs.values(), strict=True)}
                return {name: y.reshape(count, -1) for name, y in zip(names, outputs.values(), strict=True)}

            with _squashed_results() as squashed:
                first = run(slice(0, 1))
            if unknown := [name for name in self.chosen if name not in first]:
                raise NetcapError(f"the module returns nothing called {unknown[0]!r}", suggestion(unknown[0], first))
            # What TorchScript computes cannot be watched.
            is_hidden = any(isinstance(each, sys.modules["torch"].jit.ScriptModule) for each in self.module.modules())
            self.outputs = [_described(name, first[name], squashed, is_hidden) for name in self.chosen or first]
            if model and len(model.graph.outputs) == 1 and model.graph.output_ports[0].name in first:
                self.scores = model.graph.output_ports[0].name
            yield run


@contextmanager
def _squashed_results() -> Iterator[list[tuple[str, Array]]]:
    """Collects the result of each softmax and sigmoid that PyTorch computes meanwhile, with the function's name."""
    torch = sys.modules["torch"]
    results: list[tuple[str, Array]] = []

    class Recorder(torch.overrides.TorchFunctionMode):  # type: ignore[misc, name-defined]
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = function(*args, **kwargs or {})
            name = getattr(function, "__name__", "").removeprefix("special_").rstrip("_")
            if name in ("softmax", "sigmoid", "expit"):
                results.append((name, result.detach().double().cpu().numpy().ravel()))
            return result

    with Recorder():
        yield results


def _described(name: str, values: Array, squashed: list[tuple[str, Array]], is_hidden: bool) -> ModelOutput:
    makers = [function for function, result in squashed if np.isin(values, result).all()]
    may_be_squashed = bool(makers) or (is_hidden and bool(((values >= 0) & (values <= 1)).all()))
    return ModelOutput(name, squashed=may_be_squashed, is_sigmoid=bool(makers) and "softmax" not in makers)
