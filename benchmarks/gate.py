"""Trains good and broken classifiers from fixed seeds, and counts those that each kind of budget stops.

    python benchmarks/gate.py [FOLDER]      keeps the models in FOLDER, if one is given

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
    for norm in (each for each in reset if isinstance(each, nn.BatchNorm2d)):
        norm.reset_running_stats()
        models["batch norm reset"] = reset
    return models


def exported(models, folder):
    folder.mkdir(parents=True, exist_ok=True)
    paths = {name: folder / f"{name.replace(' ', '_')}.onnx" for name in models}
    with warnings.catch_warnings(action="ignore"):
        for name, model in models.items():
            torch.onnx.export(model, (X[:1],), paths[name], dynamo=False)
    return paths


def starter(folder, good, name, *options):
    arguments = [sys.executable, "-m", "netcap", "budget", *good, "--models", folder / "*" / "*.onnx", *options]
    (folder / name).write_bytes(subprocess.run(arguments, stdout=subprocess.PIPE, check=True).stdout)
    return {"config": folder / name}


def budgets(folder, good):
    """Keywords for `netcap.check`. The baseline is the first good model."""
    np.savez(folder / "validation.npz", x=VALIDATION_X, y=VALIDATION_Y)
    baseline = folder / "baseline.json"
    baseline.unlink(missing_ok=True)
    upper = {"baseline": baseline, "max_ratio": {"phi_with_bias": 1.2}}
    netcap.check(good[:1], update_baseline=True, **upper)
    return {
        "ratio 1.2": upper,
        "starter": starter(folder, good, "norms.toml"),
        "with data": starter(folder, good, "data.toml", "--data", folder / "validation.npz"),
    }


def stopped(path, budget):
    try:
        return not netcap.check([path], **budget)[0].passed
    except netcap.NetcapError:
        return True


def describe(path, base_phi):
    try:
        measures = netcap.analyze(path, data=(VALIDATION_X, VALIDATION_Y)).measures
    except netcap.NetcapError:
        return ["-", "-"]
    return [f"{measures['sample_error']:.3f}", f"{float(measures['phi_with_bias']) / base_phi:.3g}"]


def print_row(name, cells):
    print(f"{name:32}" + "".join(f"{cell:>11}" for cell in cells))


def run_family(build, folder):
    models = good_models(build)
    groups = {
        "good": exported(models, folder / "good"),
        "broken": exported(broken_models(build, models["seed 0"]), folder / "broken"),
    }
    known = list(groups["good"].values())[:STARTER_SEEDS]
    gates, base_phi = budgets(folder, known), float(netcap.analyze(known[0]).measures["phi_with_bias"])
    for group, paths in groups.items():
        print_row(f"{build.__name__}, {group}", ["error", "phi ratio", *gates])
        stops = {name: [stopped(path, budget) for budget in gates.values()] for name, path in paths.items()}
        for name, path in paths.items():
            print_row(f"  {name}", [*describe(path, base_phi), *("stopped" if each else "" for each in stops[name])])
        print_row(f"  stopped, of {len(paths)}", ["", "", *map(sum, zip(*stops.values(), strict=True))])
        print()


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(sys.argv[1] if sys.argv[1:] else scratch).absolute()
        for family in (dense, convolutional):
            run_family(family, root / family.__name__)
