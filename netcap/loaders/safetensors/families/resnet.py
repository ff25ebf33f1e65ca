"""The steps of a ResNet, whatever a library calls its modules, with the shape that each of its tensors must have."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from netcap.errors import NetcapError, listed
from netcap.loaders.safetensors.advice import GIVE_A_GRAPH
from netcap.loaders.safetensors.architecture import Architecture, Step
from netcap.loaders.safetensors.file import Config
from netcap.loaders.safetensors.names import Store
from netcap.loaders.unreadable import Unreadable
from netcap.values import parse_shape

Build = Callable[[Store, Config], Architecture]
# The names of a convolution and of its batch norm.
Pair = tuple[str, str]


def variant_refusal(what: str) -> NetcapError:
    return Unreadable(f"config.json describes a variant that netcap does not know: {what}", GIVE_A_GRAPH)


class Blueprint:
    """Collects a known model's steps, and the shapes that its tensors must have."""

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


@dataclass(frozen=True)
class ModuleNames:
    stem: Pair
    # From the numbers of the stage and the block, which count from 0.
    block: Callable[[int, int], str]
    # Within a block.
    layer: Callable[[int], Pair]
    shortcut: Pair
    classifier: str


@dataclass(frozen=True)
class ResNet:
    depths: Sequence[int]
    widths: Sequence[int]
    bottleneck: bool
    stem_width: int = 64
    first_stage_stride: int = 1
    # Whether a bottleneck takes its stride in the first convolution, not the second.
    stride_first: bool = False

    def blueprint(self, title: str, names: ModuleNames) -> Blueprint:
        plan = Blueprint(title)
        plan.conv_norm(*names.stem, None, self.stem_width, 7, 2)
        plan.step("relu", name="stem")
        plan.step("max_pool", kernel=3, stride=2, padding=1, name="stem.pool")
        source, channels = "stem.pool", self.stem_width
        for stage, (depth, width) in enumerate(zip(self.depths, self.widths, strict=True)):
            for index in range(depth):
                stride = 1 if index else 2 if stage else self.first_stage_stride
                self._block(plan, names, names.block(stage, index), source, channels, width, stride)
                source, channels = names.block(stage, index), width
        plan.classifier(names.classifier, channels)
        return plan

    def _block(
        self, plan: Blueprint, names: ModuleNames, block: str, source: str, inputs: int, width: int, stride: int
    ) -> None:
        layers = [(width, 3, stride), (width, 3, 1)]
        if self.bottleneck:
            first, second = (stride, 1) if self.stride_first else (1, stride)
            layers = [(width // 4, 1, first), (width // 4, 3, second), (width, 1, 1)]
        channels = inputs
        for i, (outputs, kernel, step) in enumerate(layers):
            if i:
                plan.step("relu", name=f"{block}.relu{i}")
            conv, norm = (f"{block}.{name}" for name in names.layer(i))
            branch, channels = plan.conv_norm(conv, norm, channels, outputs, kernel, step), outputs
        if stride != 1 or inputs != width:
            conv, norm = (f"{block}.{name}" for name in names.shortcut)
            source = plan.conv_norm(conv, norm, inputs, width, 1, stride, input=source)
        plan.step("add", inputs=[branch, source])
        plan.step("relu", name=block)
