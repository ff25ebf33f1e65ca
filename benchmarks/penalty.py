"""Times netcap.PathNorm with its gradient beside a training step, for ResNet-20 on 64 images of 32 by 32 pixels.

It prints one row as run.py does. Its status is 1 if the penalty takes more than half a step.
"""

import sys
import time
from statistics import median

import torch
from timing import require_close, row
from torch import nn

import netcap

SHAPE, BATCH, REPEATS = (1, 3, 32, 32), 64, 15


def conv_norm(inputs, outputs, size=3):
    stride = 2 if outputs == 2 * inputs else 1
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.branch = nn.Sequential(conv_norm(inputs, outputs), nn.ReLU(), conv_norm(outputs, outputs))
        self.skip = nn.Identity() if inputs == outputs else conv_norm(inputs, outputs, size=1)

    def forward(self, x):
        return (self.branch(x) + self.skip(x)).relu()


def resnet20():
    widths = [16] * 4 + [32] * 3 + [64] * 3
    blocks = map(Block, widths, widths[1:])
    return nn.Sequential(conv_norm(3, 16), nn.ReLU(), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


def milliseconds(work):
    start = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - start)


def main():
    torch.manual_seed(0)
    model, x, y = resnet20(), torch.randn(BATCH, *SHAPE[1:]), torch.randint(10, (BATCH,))
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    penalty = netcap.PathNorm(model, input_shape=SHAPE)

    def penalize():
        penalty.log().backward()

    def train():
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()

    # They take turns, after one round that warms up.
    rounds = [(milliseconds(penalize), milliseconds(train)) for _ in range(REPEATS + 1)][1:]
    analyzed = netcap.analyze(model, input_shape=SHAPE).measures["phi_with_bias"].value
    require_close("the penalty", penalty().item(), analyzed, rel_tol=1e-4)
    return int(not row("ResNet-20, penalty / training step", *map(median, zip(*rounds, strict=True)), "ms", 0.5))


if __name__ == "__main__":
    sys.exit(main())
