"""PyTorch modules for the tests of the penalty. Import this after `pytest.importorskip("torch")`."""

import random

import pytest
import torch
from torch import nn
from torch.nn import functional

import netcap

ACTIVATIONS = [nn.ReLU, nn.GELU, nn.SiLU, nn.Tanh, nn.ELU, nn.Softplus, nn.LeakyReLU, nn.Hardswish, nn.PReLU, nn.ReLU6]
SIDE, VOCABULARY = 6, 7


class Function(nn.Module):
    """`function(self, *inputs)`, with the given submodules and parameters as attributes."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, nn.Parameter(part) if isinstance(part, torch.Tensor) else part)

    def forward(self, x):
        return self.function(self, x)


def _convolution(rng, channels, width):
    groups = rng.choice([1, 2])
    padding_mode = rng.choice(["zeros", "zeros", "reflect", "replicate"])
    return nn.Conv2d(channels, width, 3, 1, 1, groups=groups, bias=rng.random() < 0.6, padding_mode=padding_mode)


def _block(rng, channels):
    """It keeps the shape."""
    conv, activation = _convolution(rng, channels, channels), rng.choice(ACTIVATIONS)()
    norm, half = nn.BatchNorm2d(channels, affine=rng.random() < 0.8), channels // 2
    parts = {"conv": conv, "norm": norm, "activation": activation, "size": 1 + torch.rand(channels, 1, 1)}
    return rng.choice(
        [
            nn.Sequential(conv, norm, activation),
            nn.Sequential(activation, norm, conv),
            nn.Sequential(conv, nn.MaxPool2d(3, 1, 1), activation),
            nn.Sequential(norm, nn.AvgPool2d(3, 1, 1, count_include_pad=False), nn.Dropout(0.2), activation),
            nn.Sequential(nn.Conv2d(channels, 6, 2, 2), nn.ConvTranspose2d(6, channels, 2, 2, groups=2), activation),
            nn.Sequential(conv, nn.AvgPool2d(2), nn.Upsample(scale_factor=2, mode="bilinear"), activation),
            Function(lambda own, x: own.activation(x + own.norm(own.conv(x))), **parts),
            Function(lambda own, x: own.activation(own.norm(x) - own.conv(x) / own.size), **parts),
            Function(lambda own, x: torch.cat([own.conv(x)[:, half:].relu(), x[:, :half]], 1), **parts),
            Function(lambda own, x: torch.maximum(own.conv(x), x), **parts),
        ]
    )


def _gated_block(rng, channels):
    """It keeps the shape too."""
    sigmoid = rng.choice([nn.Sigmoid, nn.Hardsigmoid])()
    parts = {"conv": _convolution(rng, channels, channels), "sigmoid": sigmoid}
    excite = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(channels, 2, 1), nn.ReLU(), nn.Conv2d(2, channels, 1))

    def highway(own, x):
        gate = own.sigmoid(own.gate(x))
        return gate * own.conv(x).tanh() + (1 - gate) * x

    return rng.choice(
        [
            Function(lambda own, x: own.conv(x) * own.sigmoid(own.gate(x)), gate=excite, **parts),
            Function(lambda own, x: 2 * own.sigmoid(own.gate(x)) * x, gate=nn.Conv2d(channels, 1, 1), sigmoid=sigmoid),
            Function(highway, gate=nn.Conv2d(channels, channels, 1), **parts),
            nn.Sequential(nn.Conv2d(channels, 2 * channels, 1), nn.BatchNorm2d(2 * channels), nn.GLU(1)),
        ]
    )


def random_module(seed):
    """A module, and a batch of its inputs: images, or tokens that it looks up."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    if rng.random() < 0.3:
        stem = Function(lambda own, x: own.table(x).permute(0, 3, 1, 2), table=nn.Embedding(VOCABULARY, 4))
        x = torch.randint(VOCABULARY, (8, SIDE, SIDE))
    else:
        stem, x = _convolution(rng, 2, 4), torch.randn(8, 2, SIDE, SIDE)
    pool, features = rng.choice([(nn.AdaptiveAvgPool2d(1), 4), (nn.MaxPool2d(2), 36), (nn.Identity(), 4 * SIDE**2)])
    head = rng.choice([nn.Identity(), nn.Softmax(1)])
    blocks = [_block(rng, 4) for _ in range(3)]
    if rng.random() < 0.5:
        blocks.insert(rng.randrange(4), _gated_block(rng, 4))
    return nn.Sequential(stem, *blocks, pool, nn.Flatten(), nn.Linear(features, 3), head), x


def analyzed(module, shape, p=1, with_bias=True):
    return netcap.analyze(module, p, input_shape=shape).measures["phi_with_bias" if with_bias else "phi"]


def assert_agrees(penalty, module, shape, p=1, with_bias=True):
    assert penalty().item() == pytest.approx(analyzed(module, shape, p, with_bias).value, rel=1e-5)


def train(module, x, penalty, steps=2):
    optimizer = torch.optim.Adam(module.parameters(), 0.03)
    for _ in range(steps):
        optimizer.zero_grad()
        (0.01 * penalty.log() + functional.softplus(module(x)).mean()).backward()
        optimizer.step()


def assert_gradient_is_the_slope(function, module):
    """For each parameter of a float64 module, along a random direction, against a central difference."""
    module.zero_grad()
    function().backward()
    for name, parameter in module.named_parameters():
        start, direction, ends = parameter.detach().clone(), torch.randn_like(parameter), []
        with torch.no_grad():
            for step in (1e-7, -1e-7):
                parameter.copy_(start + step * direction)
                ends.append(function().item())
            parameter.copy_(start)
        slope = 0.0 if parameter.grad is None else (parameter.grad * direction).sum().item()
        assert slope == pytest.approx((ends[0] - ends[1]) / 2e-7, rel=1e-4, abs=1e-7 * abs(ends[0])), name
