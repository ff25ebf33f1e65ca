"""Lets transformers run the model in one of its folders, from local files and with no code from the folder."""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from netcap.data.archive import read_arrays
from netcap.data.probes import USUAL_PIXELS
from netcap.data.sample import InputForm, Sample
from netcap.errors import NetcapError, listed, suggestion
from netcap.files import read_json_object
from netcap.loaders.pytorch.inputs import first_line
from netcap.loaders.pytorch.running import tolerance_of
from netcap.options import Options
from netcap.predictions.runtime import Batch, CannotRun, ModelOutput, RunExamples, Runtime
from netcap.runtimes.feeder import Feeder
from netcap.weights.tensors import Array

# In the order in which transformers looks for them.
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
# These make it run code or read weights from elsewhere: a kernel from a hub, a quantizer, another file.
_FROM_ELSEWHERE = re.compile(r'"(\w*_implementation\w*(?=": [^,]*/)|quantization_config(?=": \{)|transformers_weights)')
_EXPORT = "Export it to ONNX, or give the module itself in Python."


def is_transformers_model(found: object) -> bool:
    """Whether this is the file of weights that transformers would load from its folder."""
    if not (isinstance(found, Path) and (found.parent / "config.json").is_file()):
        return False
    is_first = found.name == next((name for name in _WEIGHTS if (found.parent / name).is_file()), None)
    # Other libraries, such as timm, use the same file names.
    return is_first and "model_type" in read_json_object(found.parent / "config.json")


class TransformersRuntime(Runtime):
    """Runs the class that config.json names. Its output is the logits, or else the first."""

    name = "transformers"
    parallel = False

    def __init__(self, folder: Path, options: Options) -> None:
        try:
            import torch  # noqa: F401
            import transformers
        except ModuleNotFoundError as error:
            raise NetcapError(
                f"running a transformers folder on examples needs {error.name}, which is not installed",
                "Run `pip install transformers torch`, or `pip install '.[transformers]'` in a clone of netcap.",
            ) from None
        self.module, self.options = _loaded(transformers, folder), options
        self.tolerance = tolerance_of(self.module)
        self.description = f"transformers {transformers.__version__} ran the examples, as {type(self.module).__name__}."

    def input_forms(self) -> list[InputForm]:
        main, config = self.module.main_input_name, self.module.config
        arguments = inspect.signature(self.module.forward).parameters
        if self.options.data is not None:
            given = set(read_arrays(self.options.data, [])[1]) - {"labels"}
            return [InputForm(name, None) for name in arguments if name == main or name in given]
        if main == "input_ids":
            names = [main, "attention_mask", *(["decoder_input_ids"] if config.is_encoder_decoder else [])]
            rows = self.module.get_input_embeddings().num_embeddings
            return [InputForm(name, [(1, None)], "int64", table_rows=rows) for name in names if name in arguments]
        if main != "pixel_values":
            raise NetcapError(f"no probe fits the input {main!r}", "Give real examples with --data.")
        size = None if self.options.input_shapes else getattr(config, "image_size", USUAL_PIXELS[-1])
        sizes = size if isinstance(size, list | tuple) else (size, size)
        return [InputForm(main, [(1, getattr(config, "num_channels", 3), *sizes)])]

    @contextmanager
    def started(self, sample: Sample) -> Iterator[RunExamples]:
        feeder = _KeywordFeeder(self.module, sample)
        feeder.try_batch(self.tolerance)
        self.example_shapes = feeder.example_shapes
        names = sorted(feeder.example_shapes, key=lambda name: name != "logits")
        if unknown := [name for name in self.options.outputs if name not in names]:
            raise NetcapError(f"the model returns nothing called {unknown[0]!r}", suggestion(unknown[0], names))
        self.outputs = [ModelOutput(name, is_linear=True) for name in self.options.outputs or names[:1]]
        self.further_outputs = [] if self.options.outputs else names[1:]
        yield feeder.run


def _loaded(transformers: Any, folder: Path) -> Any:
    config = read_json_object(folder / "config.json")
    names = config.get("architectures")
    if not (isinstance(names, list) and names):
        raise NetcapError("config.json names no class under `architectures`", "Save the model with save_pretrained.")
    kind = getattr(transformers, str(names[0]), None)
    if not (isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)):
        why = "needs remote code, which netcap never runs" if "auto_map" in config else "is not in transformers"
        raise NetcapError(f"the class {names[0]!r} {why}", f"A newer transformers may have it. {_EXPORT}")
    if key := _FROM_ELSEWHERE.search(json.dumps(config)):
        raise NetcapError(f"config.json sets {key[1]}, which may load code or weights from elsewhere", _EXPORT)
    logging = transformers.logging
    verbosity, shows_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    logging.disable_progress_bar()
    try:
        module, found = kind.from_pretrained(  # type: ignore[attr-defined]
            folder,
            local_files_only=True,
            trust_remote_code=False,
            attn_implementation="eager",
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
    except MemoryError:
        raise
    except Exception as error:
        raise NetcapError(f"transformers cannot load it: {first_line(error)}", _EXPORT) from error
    finally:
        logging.set_verbosity(verbosity)
        if shows_bars:
            logging.enable_progress_bar()
    if drawn := sorted([*found["missing_keys"], *(key[0] for key in found["mismatched_keys"])]):
        raise NetcapError(
            f"{names[0]} has weights that the folder lacks or holds in another shape, and that transformers would draw "
            f"at random: {listed(drawn)}",
            "Save the whole model, or name its class under `architectures` in config.json.",
        )
    return module.eval()


class _KeywordFeeder(Feeder):
    """Calls a model with each input as a keyword, and keeps the tensors of floats that it returns."""

    def __init__(self, module: Any, sample: Sample) -> None:
        super().__init__(len(sample), None)
        self.module, self.given = module, sample.given

    def call(self, positions: Array) -> Batch:
        results = [self._outputs(row) for row in positions]
        return {name: np.stack([each[name] for each in results]) for name in results[0]}

    def _outputs(self, positions: Array) -> Mapping[str, Array]:
        import torch

        inputs = {name: torch.tensor(x[positions, 0]) for name, x in self.given.items()}
        inputs = {name: x.to(self.module.dtype) if x.is_floating_point() else x.long() for name, x in inputs.items()}
        try:
            with torch.no_grad():
                outputs = self.module(**inputs, return_dict=True)
        except Exception as error:
            raise CannotRun(f"transformers cannot run it: {first_line(error)}") from error
        floats = {name: y for name, y in outputs.items() if torch.is_tensor(y) and y.is_floating_point()}
        return {name: (y if y.element_size() > 2 else y.float()).numpy() for name, y in floats.items()}
