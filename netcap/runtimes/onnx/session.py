"""Loads an ONNX file into onnxruntime, with the outputs that the measures need."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from onnx import TensorProto

from netcap.data.agreement import rounding_tolerance
from netcap.data.probes import USUAL_PIXELS
from netcap.data.sample import InputForm, Sample
from netcap.errors import NetcapError, suggestion
from netcap.graph.nodes import Model
from netcap.loaders.onnx.file import OnnxFile, element_type, text
from netcap.options import Options
from netcap.predictions.runtime import Batch, CannotRun, RunExamples, Runtime
from netcap.runtimes.onnx.feeding import SessionFeeder, declared_axes, failing_to
from netcap.runtimes.onnx.library import onnxruntime
from netcap.runtimes.onnx.outputs import Producers
from netcap.runtimes.onnx.overflow import inner_float16, refuse_hidden_overflow
from netcap.runtimes.onnx.packing import packed
from netcap.weights.tensors import Array, Tensor

# These take their scale from the whole batch.
_DYNAMIC = re.compile(r"DynamicQuantize")
_QUANTIZED = re.compile(r"Quantize|^QLinear|^QGemm|Integer|NBits")
_TAKE_NAN = re.compile(r"Imputer|IsNaN|TreeEnsemble")


class OnnxRuntime(Runtime):
    name = "onnxruntime"

    def __init__(self, file: OnnxFile, weights: Mapping[str, Tensor], options: Options, model: Model | None) -> None:
        """`weights` take the place of the initializers of their plain names."""
        self.file, self.weights, self.model = file, weights, model
        self.description = f"onnxruntime {onnxruntime.__version__} ran the examples, on the CPU."
        self.producers, self.inputs = Producers(file), file.inputs
        self.wanted, self.uses_probes = list(options.outputs or file.outputs), options.uses_probes
        self.input_shapes = options.input_shapes
        if unknown := [name for name in options.outputs if name not in self.producers.node_of and not model]:
            raise NetcapError(
                f"--output names {unknown[0]!r}, which is no tensor that the graph computes",
                suggestion(unknown[0], reversed(self.producers.node_of)),
            )
        nodes = [*file.proto.graph.node, *(node for function in file.proto.functions for node in function.node)]
        self.operators = {text(node.op_type) for node in nodes}
        self.tolerance = rounding_tolerance(self._narrow_types(), self._has(_QUANTIZED))

    def _has(self, operators: re.Pattern[str]) -> bool:
        return any(map(operators.search, self.operators))

    def _scales_by_batch(self) -> bool:
        """Whether it quantizes with a scale that it computes from its input."""
        scales = [
            text(name) for n in self.file.proto.graph.node if n.op_type == "QuantizeLinear" for name in n.input[1:]
        ]
        return self._has(_DYNAMIC) or not self.producers.needed_for(scales).isdisjoint(self.inputs)

    def input_forms(self) -> list[InputForm]:
        needed = self.producers.needed_for(self.wanted)
        if not needed & self.inputs.keys():
            raise NetcapError("no output depends on an input", "Export the model with its inputs.")
        return [self._form(name) for name in self.inputs if name in needed]

    def _form(self, name: str) -> InputForm:
        tensor_type, axes = self.inputs[name].type.tensor_type, declared_axes(self.inputs[name])
        if not tensor_type.elem_type:
            raise NetcapError(f"the input {name!r} is no tensor", "Export the model with tensors as its inputs.")
        if self.uses_probes and name == "pixel_values" and len(axes) == 4 and not self.input_shapes:
            axes = (axes[0], *(own or usual for own, usual in zip(axes[1:], USUAL_PIXELS, strict=True)))
        return InputForm(
            name,
            # The first axis is a batch, or else a part of each example.
            [(1, *axes[1:]) if axes else (), axes] if tensor_type.HasField("shape") else None,
            element_type(tensor_type.elem_type).name,
            self._has(_TAKE_NAN),
            () if tensor_type.elem_type == TensorProto.STRING else None,
            self.producers.table_rows(name) if self.uses_probes else None,
        )

    @contextmanager
    def started(self, sample: Sample) -> Iterator[RunExamples]:
        described = map(self.producers.describe, self._own_outputs(set(sample.given)))
        self.outputs = list({output.name: output for output in described}.values())
        own = [output.name for output in self.outputs]
        scores = [port.name for port in self.model.graph.output_ports] if self.model else []
        inner = {*scores, *(output.decided_by for output in self.outputs)}
        inner_names = sorted(name for name in self.producers.node_of.keys() & inner if name not in own)
        # One more output can keep onnxruntime from fusing nodes. In a narrow type that would change the model's own.
        is_narrow = self._has(_QUANTIZED) or self._narrow_types()
        groups = [own, inner_names] if inner_names and is_narrow else [own + inner_names]
        is_asked_for_one = any(shape[0] == 1 for shape in self.input_shapes.values())
        settings = onnxruntime.RunOptions()
        settings.log_severity_level = 4
        # Python handles signals only in the main thread, which must therefore never wait inside onnxruntime.
        with ThreadPoolExecutor(1) as aside:
            try:
                sessions = [aside.submit(self._session, names).result() for names in groups]
                feeder = SessionFeeder(sessions, settings, self.inputs, sample, self.model)
                aside.submit(
                    feeder.choose_batch_size, self._scales_by_batch(), is_asked_for_one, self.tolerance
                ).result()
                first = aside.submit(feeder.run, slice(0, 1)).result()
                if "float16" in self._narrow_types():
                    aside.submit(self._look_for_overflow, feeder, own, sample).result()
                self.example_shapes, self.splits_batches = feeder.example_shapes, feeder.step is not None
                if feeder.step != feeder.fixed:
                    self.description += " It took one at a time, since a batch would fail or change the results."
                self.scores = next((name for name in scores if name in first and first[name].dtype.kind == "f"), None)

                def run(chosen: slice | Array) -> Batch:
                    in_main = threading.current_thread() is threading.main_thread()
                    return aside.submit(feeder.run, chosen).result() if in_main else feeder.run(chosen)

                yield run
            finally:
                settings.terminate = True

    def _look_for_overflow(self, feeder: SessionFeeder, outputs: list[str], sample: Sample) -> None:
        if names := inner_float16(self.producers, outputs):
            inner = SessionFeeder([self._session(names)], feeder.settings, self.inputs, sample, self.model)
            refuse_hidden_overflow(self.producers, feeder, inner)

    def _own_outputs(self, fed: set[str]) -> list[str]:
        """Without constants, and without those that only pass on an input which the examples lack."""
        names = self.wanted
        reads = {name: self.producers.needed_for([name]) & self.inputs.keys() for name in names}
        if lacking := [name for name in names if reads[name] & fed and reads[name] - fed]:
            raise CannotRun(f"it cannot be fed: the examples lack the input {min(reads[lacking[0]] - fed)!r}")
        if unnamed := [name for name in names if not reads[name] and name not in self.file.outputs]:
            raise CannotRun(f"the file does not name the tensor {unnamed[0]!r}")
        return [name for name in names if reads[name] & fed]

    def _narrow_types(self) -> list[str]:
        graph = self.file.proto.graph
        codes = {tensor.data_type for tensor in graph.initializer} | {v.type.tensor_type.elem_type for v in graph.input}
        codes |= {a.i for node in graph.node if node.op_type == "Cast" for a in node.attribute if a.name == "to"}
        return [element_type(code).name for code in codes & {TensorProto.FLOAT16, TensorProto.BFLOAT16}]

    def _session(self, outputs: list[str]) -> Any:
        content, external, folder = packed(self.file, self.weights, outputs, self.producers.needed_for(outputs))
        options = onnxruntime.SessionOptions()
        # netcap's threads each run a batch, which is quicker than onnxruntime's sharing one.
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        # Without this, int8 kernels saturate on some processors, and a verdict would depend on the machine.
        options.add_session_config_entry("session.x64quantprecision", "1")
        with failing_to("load"):
            if folder:
                options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
            if external:
                buffers = list(external.values())
                options.add_external_initializers_from_files_in_memory(list(external), buffers, list(map(len, buffers)))
            return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"], enable_fallback=False)
