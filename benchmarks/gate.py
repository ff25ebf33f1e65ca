"""Trains good and broken classifiers from fixed seeds, and counts those that each kind of budget stops.

    python benchmarks/gate.py [FOLDER [FAMILY...]]      keeps the models in FOLDER, if one is given

It needs PyTorch and scikit-learn. The data is scikit-learn's copy of the 8 x 8 digits of Alpaydin and Kaynak (1998).
"""

import copy
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

import netcap

EPOCHS, RATE, VALIDATION = 15, 3e-3, 500
STARTER_SEEDS = 5

_digits = load_digits()
_order = np.random.default_rng(0).permutation(len(_digits.target))
_images = torch.tensor(_digits.images[_order, None] / 16, dtype=torch.float32)
_labels = torch.tensor(_digits.target[_order])
X, Y = _images[VALIDATION:], _labels[VALIDATION:]
VALIDATION_X, VALIDATION_Y = _images[:VALIDATION], _labels[:VALIDATION]


def dense():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))


def convolutional():
    def block(inputs, outputs):
        return nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)

    return nn.Sequential(*block(1, 8), *block(8, 16), nn.Flatten(), nn.Linear(64, 10))


class Residual(nn.Sequential):
    def forward(self, x):
        return torch.relu(x + super().forward(x))


def deep():
    """Fourteen convolutions with batch norm, twelve of them in residual blocks."""

    def normalized(inputs, outputs, stride=1):
        return nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)

    def stage(inputs, width, stride):
        blocks = (Residual(*normalized(width, width), nn.ReLU(), *normalized(width, width)) for _ in range(3))
        return *normalized(inputs, width, stride), nn.ReLU(), *blocks

    return nn.Sequential(*stage(1, 8, 1), *stage(8, 16, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10))


class Encoder(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.positions = nn.Parameter(0.1 * torch.randn(8, width))
        self.layers = nn.Sequential(
            *(nn.TransformerEncoderLayer(width, 2, 64, 0.0, batch_first=True) for _ in range(2))
        )

    def forward(self, x):
        return self.layers(x + self.positions).mean(dim=1)


def transformer():
    """Each row of an image is a token."""
    return nn.Sequential(
        nn.Flatten(1, 2), nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 32), Encoder(32), nn.Linear(32, 10)
    )


def train(model, x=X, y=Y, epochs=EPOCHS, rate=RATE, batch=64, decay=0.0):
    optimizer = torch.optim.AdamW(model.train().parameters(), rate, weight_decay=decay)
    for _ in range(epochs):
        for rows in torch.randperm(len(y)).split(batch):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
    return model.eval()


def good_models(build):
    def fresh(seed):
        torch.manual_seed(seed)
        return build()

    models = {f"seed {seed}": train(fresh(seed)) for seed in range(11)}
    return models | {
        "twice the epochs": train(fresh(0), epochs=2 * EPOCHS),
        "twice the rate": train(fresh(0), rate=2 * RATE),
        "half the batch": train(fresh(0), batch=32),
        "weight decay": train(fresh(0), decay=0.05),
        "fine-tuned": train(copy.deepcopy(models["seed 0"]), epochs=5),
    }


def descendants(base):
    """The good models that a budget with a reference is meant for. The starter sees the first."""
    models = {}
    for name, epochs, share in (("fine-tuned gently", 3, 0.1), ("for one epoch", 1, 0.1), ("for longer", 8, 0.1)):
        models[name] = train(copy.deepcopy(base), epochs=epochs, rate=share * RATE)
    models["on a third of the data"] = train(copy.deepcopy(base), X[:400], Y[:400], epochs=5, rate=0.1 * RATE)
    models["rounded to bfloat16"] = copy.deepcopy(base).bfloat16().float()
    models["a fifth pruned"] = pruned = copy.deepcopy(base)
    for weight in (each.data for each in pruned.parameters() if each.ndim > 1):
        weight[weight.abs() < weight.abs().quantile(0.2)] = 0
    return models


def broken_models(build, base):
    def edited(index, change):
        model = copy.deepcopy(base)
        layer = [each for each in model if isinstance(each, nn.Linear | nn.Conv2d)][index]
        layer.weight.data = change(layer.weight.data)
        return model

    torch.manual_seed(100)
    models = {
        "untrained": build().eval(),
        "saved after one step": train(build(), X[:64], Y[:64], epochs=1),
        "zeroed head": edited(-1, torch.zeros_like),
        "zeroed hidden layer": edited(1, torch.zeros_like),
        "hidden layer drawn anew": edited(1, lambda w: (2 * torch.rand_like(w) - 1) / w[0].numel() ** 0.5),
        "noise on a hidden layer": edited(1, lambda w: w + 2 * w.std() * torch.randn_like(w)),
        "NaN in a weight": edited(1, lambda w: w * torch.nan),
        "rate 100 times too high": train(copy.deepcopy(base), X[:256], Y[:256], epochs=1, rate=100 * RATE),
        "trained on shuffled labels": train(build(), y=Y[torch.randperm(len(Y))]),
        "trained on unscaled inputs": train(build(), x=255 * X),
        "trained on shifted labels": train(build(), y=(Y + 1) % 10),
        "fine-tuned on half the classes": train(copy.deepcopy(base), X[Y < 5], Y[Y < 5], epochs=30, rate=3 * RATE),
        "flipped signs": edited(1, torch.neg),
        "permuted units": edited(1, lambda w: w.roll(1, 0)),
        "classes in another order": edited(-1, lambda w: w.roll(1, 0)),
    }
    reset = copy.deepcopy(base)
    for norm in (each for each in reset.modules() if isinstance(each, nn.BatchNorm2d)):
        norm.reset_running_stats()
        models["batch norm reset"] = reset
    return models


def subtle_faults(base):
    """Faults that move no norm much, and often not the error on a few hundred examples either."""

    def edited(change):
        model = copy.deepcopy(base)
        with torch.no_grad():
            change(model, [each.weight for each in model if isinstance(each, nn.Linear | nn.Conv2d)])
        return model

    def add_noise(model, _):
        for weight in (each for each in model.parameters() if each.ndim > 1):
            weight += 0.25 * weight.square().mean().sqrt() * torch.randn_like(weight)

    def swap_activation(model, _):
        model[next(i for i, each in enumerate(model) if isinstance(each, nn.ReLU))] = nn.LeakyReLU(0.2)

    torch.manual_seed(200)
    return {
        "one unit zeroed": edited(lambda model, weights: weights[1][3].zero_()),
        "one class zeroed": edited(lambda model, weights: weights[-1][3].zero_()),
        "noise on every matrix": edited(add_noise),
        "another activation": edited(swap_activation),
        "the fine-tuning was not saved": copy.deepcopy(base),
    }


def exported(models, folder):
    folder.mkdir(parents=True, exist_ok=True)
    paths = {name: folder / f"{name.replace(' ', '_')}.onnx" for name in models}
    with warnings.catch_warnings(action="ignore"):
        for name, model in models.items():
            torch.onnx.export(model, (X[:1],), paths[name], dynamo=False)
    return paths


def starter(folder, good, name, *options):
    arguments = [sys.executable, "-m", "netcap", "budget", *good, "--models", folder / "*" / "*.onnx", *options]
    config = folder / name / "netcap.toml"
    config.parent.mkdir(exist_ok=True)
    config.write_bytes(subprocess.run(arguments, capture_output=True, check=True).stdout)
    return {"config": config}


def budgets(folder, good, descendant, options):
    """Keywords for `netcap.check`. The baseline and the reference are the first good model."""
    np.savez(folder / "validation.npz", x=VALIDATION_X, y=VALIDATION_Y)
    baseline = folder / "baseline.json"
    baseline.unlink(missing_ok=True)
    upper = {"baseline": baseline, "max_ratio": {"frobenius" if options else "phi_with_bias": 1.2}, **options}
    netcap.check(good[:1], update_baseline=True, **upper)
    return {
        "ratio 1.2": upper,
        "starter": starter(folder, good, "norms"),
        "with data": starter(folder, good, "data", "--data", folder / "validation.npz"),
        "reference": starter(folder, [descendant], "reference", "--reference", good[0]),
    }


def stopped(path, budget):
    try:
        return not netcap.check([path], **budget)[0].passed
    except netcap.NetcapError:
        return True


def describe(path, base, options):
    try:
        error = netcap.analyze(path, data=(VALIDATION_X, VALIDATION_Y), **options).measures["sample_error"]
        phi = netcap.compare([base, path], **options)[1].ratios["phi_with_bias"]
        drift = netcap.compare([base, path], arch="none")[1].drifts["drift"]
    except netcap.NetcapError:
        return ["-"] * 3
    return [f"{error:.3f}", "-" if phi is None else f"{phi:.3g}", f"{drift:.3g}"]


def print_row(name, cells):
    print(f"{name:32}" + "".join(f"{cell:>11}" for cell in cells))


def run_family(build, folder):
    models = good_models(build)
    groups = {
        "good": exported(models, folder / "good"),
        "descendant": exported(descendants(models["seed 0"]), folder / "descendant"),
        "broken": exported(broken_models(build, models["seed 0"]), folder / "broken"),
        "subtle": exported(subtle_faults(models["seed 0"]), folder / "subtle"),
    }
    known = list(groups["good"].values())[:STARTER_SEEDS]
    options = {"arch": "none"} if build is transformer else {}
    gates = budgets(folder, known, next(iter(groups["descendant"].values())), options)
    for group, paths in groups.items():
        print_row(f"{build.__name__}, {group}", ["error", "phi ratio", "drift", *gates])
        stops = {name: [stopped(path, budget) for budget in gates.values()] for name, path in paths.items()}
        for name, path in paths.items():
            print_row(
                f"  {name}", [*describe(path, known[0], options), *("stopped" if each else "" for each in stops[name])]
            )
        print_row(f"  stopped, of {len(paths)}", ["", "", "", *map(sum, zip(*stops.values(), strict=True))])
        print()


if __name__ == "__main__":
    torch.set_num_threads(1)
    # The fused kernel for attention cannot be exported.
    torch.backends.mha.set_fastpath_enabled(False)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(sys.argv[1] if sys.argv[1:] else scratch).absolute()
        families = {family.__name__: family for family in (dense, convolutional, deep, transformer)}
        for name in sys.argv[2:] or families:
            run_family(families[name], root / name)
