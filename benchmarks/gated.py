"""Reads torchvision's gated networks from both exporters, and holds φ against PyTorch and the time against ResNet-50.

With the argument `table`, it says instead which common architectures are read whole.
It needs torchvision and onnxscript, the table also timm, and keeps about 2 GiB of exports in .bench/.
"""

import copy
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

import torch
import torchvision
from torch import nn

FOLDER = Path(__file__).parents[1] / ".bench" / "architectures"
GATED = ["mobilenet_v3_small", "efficientnet_b0", "regnet_y_400mf"]
COMMON = [
    *("resnet50", "resnext50_32x4d", "alexnet", "squeezenet1_1", "googlenet", "densenet121", "mobilenet_v2"),
    *("mnasnet0_5", "shufflenet_v2_x0_5", "regnet_x_400mf", *GATED, "efficientnet_v2_s", "convnext_tiny"),
    *("timm/seresnet18", "timm/ecaresnet26t", "timm/ghostnet_050", "timm/lcnet_050", "timm/rexnet_100"),
    *("timm/mobilenetv4_conv_small", "timm/repvgg_a0", "timm/nf_resnet26", "timm/resnest14d"),
    *("timm/vit_tiny_patch16_224", "timm/mobilevit_xxs", "timm/mixer_s32_224"),
]
SHAPE = (1, 3, 224, 224)
REPEATS = 5


def built(name):
    """With seeded weights, and batch norms that are not the identity."""
    torch.manual_seed(0)
    if name.startswith("timm/"):
        import timm

        model = timm.create_model(name.removeprefix("timm/"))
    else:
        model = torchvision.models.get_model(name)
    for norm in (module for module in model.modules() if isinstance(module, nn.BatchNorm2d)):
        for tensor in (norm.weight, norm.bias, norm.running_mean):
            nn.init.normal_(tensor)
        nn.init.uniform_(norm.running_var, 0.5, 2.0)
    return model.eval()


def exported(name, dynamo=True):
    path = FOLDER / f"{name.removeprefix('timm/')}.{'dynamo' if dynamo else 'legacy'}.onnx"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        torch.onnx.export(built(name), (torch.zeros(SHAPE),), path, dynamo=dynamo, verbose=False)
    return path


@torch.no_grad()
def phi_with_open_gates(model):
    """At p = 1: the sum of the outputs at an input of ones, with absolute weights, no biases and no activations."""
    model = copy.deepcopy(model).double()
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, torchvision.ops.SqueezeExcitation | nn.ReLU | nn.Hardswish | nn.SiLU):
                setattr(parent, name, nn.Identity())
    for name, tensor in model.state_dict().items():
        tensor.zero_() if name.endswith(("bias", "running_mean")) else tensor.abs_()
    return model(torch.ones(SHAPE, dtype=torch.float64)).sum().item()


def analyzed(path):
    """The finished process, and the processor time that it took."""
    before = os.times()
    command = [sys.executable, "-m", "netcap", "analyze", path, "--format", "json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    after = os.times()
    return result, after.children_user + after.children_system - before.children_user - before.children_system


def compare():
    print("network, exporter: phi, its relative difference from PyTorch's, processor time over ResNet-50's")
    for name in GATED:
        expected = phi_with_open_gates(built(name))
        for dynamo in (True, False):
            paths = exported(name, dynamo), exported("resnet50", dynamo)
            own, baseline = zip(*([analyzed(path) for path in paths] for _ in range(REPEATS)), strict=True)
            phi = json.loads(own[0][0].stdout)["measures"]["phi"]["value"]
            seconds = [median(time for _, time in runs) for runs in (own, baseline)]
            print(
                f"{paths[0].stem}: {phi:.6g}, {abs(phi / expected - 1):.1e}, "
                f"{seconds[0]:.2f} s / {seconds[1]:.2f} s = {seconds[0] / seconds[1]:.2f}",
                flush=True,
            )


def table():
    for name in COMMON:
        result, _ = analyzed(exported(name))
        if result.returncode:
            outcome = " ".join(result.stderr.partition(".onnx: ")[2].split())
        else:
            gates = sum(layer["kind"] == "gate" for layer in json.loads(result.stdout)["layers"])
            outcome = f"read whole, with {gates} gates"
        print(f"{name}: {outcome}", flush=True)


if __name__ == "__main__":
    table() if sys.argv[1:] == ["table"] else compare()
