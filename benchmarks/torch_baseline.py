"""The least PyTorch script that gives phi_with_bias at p = 1 for timm's ResNet-50, in float64.

It prints that, and then the seconds that it took after its imports.
"""

import sys
import time

import torch
from safetensors.torch import load_file
from torch.nn import functional

start = time.perf_counter()
state = load_file(sys.argv[1])


def conv_norm(mass, conv, norm, stride=1):
    weight = state[f"{conv}.weight"].double().abs()
    gain = state[f"{norm}.weight"].double() / (state[f"{norm}.running_var"].double() + 1e-5).sqrt()
    bias = state[f"{norm}.bias"].double() - gain * state[f"{norm}.running_mean"].double()
    mass = functional.conv2d(mass, weight, stride=stride, padding=weight.shape[-1] // 2)
    return mass * gain.abs()[:, None, None], bias[:, None, None]


def with_bias(mass, bias):
    return mass + bias.abs()


x = with_bias(*conv_norm(torch.ones(1, 3, 224, 224, dtype=torch.float64), "conv1", "bn1", 2))
x = functional.avg_pool2d(x, 3, 2, 1, divisor_override=1)
for stage, depth in enumerate((3, 4, 6, 3), start=1):
    for index in range(depth):
        block, stride = f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1
        y = with_bias(*conv_norm(x, f"{block}.conv1", f"{block}.bn1"))
        y = with_bias(*conv_norm(y, f"{block}.conv2", f"{block}.bn2", stride))
        y, bias = conv_norm(y, f"{block}.conv3", f"{block}.bn3")
        skip, more = (x, 0) if index else conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = with_bias(y + skip, bias + more)
print((state["fc.weight"].double().abs() @ x.mean((2, 3))[0] + state["fc.bias"].double().abs()).sum().item())
print(time.perf_counter() - start)
