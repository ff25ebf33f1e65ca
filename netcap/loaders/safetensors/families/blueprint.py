"""Collects a known model's steps along with the shape that each of its tensors must have."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from netcap.errors import NetcapError, listed
from netcap.loaders.safetensors.advice import GIVE_A_GRAPH
from netcap.loaders.safetensors.architecture import Architecture, Step
from netcap.loaders.safetensors.file import Config
from netcap.loaders.safetensors.names import Store
from netcap.options import parse_shape

Build = Callable[[Store, Config], Architecture]


def variant_refusal(what: str) -> NetcapError:
    return NetcapError(f"config.json describes a variant that netcap does not know: {what}", GIVE_A_GRAPH)


class Blueprint:
    def __init__(self, title: str) -> None:
        self.title = title
        self.steps: list[Step] = []
        # None stands for the number of classes or of input channels.
        self.shapes: dict[str, tuple[int | None, ...]] = {}

    def step(self, op: str, **options: Any) -> None:
        self.steps.append({"op": op, **options})

    def conv_norm(
        self, conv: str, norm: str, inputs: int | None, outputs: int, kernel: int, stride: int, **wiring: str
    ) -> str:
        """A convolution without bias, then batch norm. Returns the name of the result."""
        self.step("conv", weights=conv, stride=stride, padding=kernel // 2, **wiring)
        self.step("batch_norm", weights=norm, name=norm)
        self.shapes[f"{conv}.weight"] = (outputs, inputs, kernel, kernel)
        self.shapes |= {f"{norm}.{leaf}": (outputs,) for leaf in ("weight", "bias", "running_mean", "running_var")}
        return norm

    def classifier(self, module: str, inputs: int) -> None:
        self.step("global_avg_pool", name="global_pool")
        self.step("flatten")
        self.step("linear", weights=module, name=module)
        self.shapes |= {f"{module}.weight": (None, inputs), f"{module}.bias": (None,)}

    def finish(self, store: Store, config: Config) -> Architecture:
        self._check(store)
        pretrained = config.get("pretrained_cfg")
        size = pretrained.get("input_size") if isinstance(pretrained, dict) else None
        channels = store.tensors[next(iter(self.shapes))].shape[1]
        shape = (1, channels, *(parse_shape(size)[-2:] if size else (224, 224)))
        source = "pretrained_cfg.input_size" if size else "the default"
        notes = [
            f"The graph is that of {self.title}, without any mean and std normalization of the input.",
            f"Unless --input-shape says otherwise, the input is {','.join(map(str, shape))} ({source}).",
        ]
        return Architecture(self.title, self.steps, shape, notes=notes)

    def _check(self, store: Store) -> None:
        for name, expected in self.shapes.items():
            if not store.has(name):
                raise NetcapError(
                    f"this is not {self.title}: tensor {name!r} is missing", f"Try --prefix. {GIVE_A_GRAPH}"
                )
            shape = store.take(name).shape
            if len(shape) != len(expected) or any(n not in (None, m) for n, m in zip(expected, shape, strict=True)):
                wanted = ", ".join("any" if size is None else str(size) for size in expected)
                raise NetcapError(
                    f"this is not {self.title}: tensor {name!r} has the shape {list(shape)}, not [{wanted}]",
                    GIVE_A_GRAPH,
                )
        if unused := store.unused():
            raise NetcapError(
                f"{self.title} has no tensors {listed(unused)}", f"Leave them out with --ignore. {GIVE_A_GRAPH}"
            )
