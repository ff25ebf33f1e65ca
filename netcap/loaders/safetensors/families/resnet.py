"""The graph of a ResNet, whatever a library calls its modules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from netcap.loaders.safetensors.families.blueprint import Blueprint

# The names of a convolution and of its batch norm.
Pair = tuple[str, str]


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
