"""Trains a small CNN on Fashion-MNIST from a fixed seed, and certifies it from its training images. It needs PyTorch.

    python benchmarks/fashion.py FOLDER OUT [--plain]

FOLDER holds the four .gz files of Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), as Debian's package
dataset-fashion-mnist installs them. OUT gets fashion.onnx, train.npz and test.npz.

The weights are trained to be multiples of 1/4, so that a few bits give each of them exactly. --plain leaves that out.
"""

import argparse
import gzip
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.func import functional_call

STEP = 0.25
UPDATES, BATCH = 4000, 128


def read_images(folder, part):
    def read(name, header):
        return np.frombuffer(
            gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header
        )

    return read("images-idx3", 16).reshape(-1, 1, 28, 28).astype(np.float32) / 255, read("labels-idx1", 8)


def network():
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 8, 3), nn.ReLU(), nn.MaxPool2d(3)),
        *(nn.Flatten(), nn.Linear(72, 10)),
    )


def rounded(model):
    """The parameters on the grid. The gradient passes as if they were not."""
    return {name: w + ((w / STEP).round() * STEP - w).detach() for name, w in model.named_parameters()}


def train(x, y, on_grid):
    torch.manual_seed(0)
    model, x, y = network(), torch.tensor(x), torch.tensor(y).long()
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=UPDATES)
    for update in range(UPDATES):
        batch = torch.randint(len(x), (BATCH,))
        parameters = rounded(model) if on_grid and update > UPDATES // 4 else {}
        optimizer.zero_grad()
        nn.functional.cross_entropy(functional_call(model, parameters, x[batch]), y[batch]).backward()
        optimizer.step()
        schedule.step()
    if on_grid:
        model.load_state_dict({name: (w / STEP).round() * STEP for name, w in model.state_dict().items()})
    return model.eval()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--plain", action="store_true")
    arguments = parser.parse_args()
    # One thread, so that the order of the sums is always the same.
    torch.set_num_threads(1)

    arguments.out.mkdir(parents=True, exist_ok=True)
    path, training, test = (arguments.out / name for name in ("fashion.onnx", "train.npz", "test.npz"))
    x, y = read_images(arguments.folder, "train")
    np.savez(training, x=x, y=y)
    np.savez(test, **dict(zip("xy", read_images(arguments.folder, "t10k"), strict=True)))
    torch.onnx.export(train(x, y, not arguments.plain), (torch.tensor(x[:1]),), path, dynamo=False)

    for data in (["--data", training], ["--data", test, "--held-out"]):
        subprocess.run([sys.executable, "-m", "netcap", "certify", path, *data], check=True)


if __name__ == "__main__":
    main()
