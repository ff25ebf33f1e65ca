"""The recipe of docs/training.md: trains with a penalty on the path norm, from a fixed seed, and certifies the result.

    python benchmarks/training.py OUT [--fashion FOLDER]

It needs PyTorch and matplotlib. OUT gets training.png, and for each task its sample and a network for each strength.
FOLDER holds the four .gz files of Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), and adds two tasks on its images.
"""

import argparse
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from fashion import read_images
from matplotlib.figure import Figure
from safetensors.torch import save_file
from torch import nn

import netcap
from netcap.certificates.result import Certificate

UPDATES, BATCH = 3000, 256
TOPS = [0, 2, 4, 6]


@dataclass(frozen=True)
class Task:
    name: str
    title: str
    widths: tuple
    strengths: tuple
    sample: tuple
    test: tuple


def signs_task():
    """The label is the product of two of 20 random signs, flipped 5% of the time."""
    random = np.random.default_rng(0)

    def draw(count):
        x = random.choice(np.float32([-1, 1]), (count, 20))
        return x, ((x[:, 0] == x[:, 1]) ^ (random.random(count) < 0.05)).astype(np.int64)

    strengths = (0, 0.001, 0.005, 0.02, 0.2)
    return Task("signs", "Product of two signs", (20, 1024, 1), strengths, draw(20_000), draw(20_000))


def fashion_tasks(folder):
    def examples(part):
        """Images of 14 by 14 pixels. They fill the box [-1, 1], since the certificate pays for all of it."""
        x, y = read_images(folder, part)
        return 2 * x.reshape(-1, 14, 2, 14, 2).mean((2, 4)).reshape(-1, 196) - 1, y.astype(np.int64)

    classes = [examples("train"), examples("t10k")]
    tops = [(x, np.isin(y, TOPS).astype(np.int64)) for x, y in classes]
    yield Task("tops", "Fashion-MNIST, tops or not", (196, 64, 64, 1), (0, 0.001, 0.005, 0.02, 0.05), *tops)
    yield Task("classes", "Fashion-MNIST, ten classes", (196, 64, 64, 10), (0, 0.005, 0.02), *classes)


def network(widths):
    torch.manual_seed(0)
    layers = [part for sizes in pairwise(widths) for part in (nn.Linear(*sizes), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def task_loss(scores, y):
    if scores.shape[1] == 1:
        return nn.functional.binary_cross_entropy_with_logits(scores[:, 0], y.float())
    return nn.functional.cross_entropy(scores, y)


def train(task, strength):
    model, (x, y) = network(task.widths), map(torch.tensor, task.sample)
    penalty = netcap.PathNorm(model, input_shape=(1, task.widths[0]))
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, UPDATES)
    for update in range(UPDATES):
        batch = torch.randint(len(x), (BATCH,))
        loss = task_loss(model(x[batch]), y[batch]) + strength * min(1, 3 * update / UPDATES) * penalty()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return model


class Result(NamedTuple):
    test_error: float
    phi: float
    # The certificates from the training sample, by the method path_norm and by the default one.
    path_norm: Certificate
    default: Certificate


def results(task, out):
    """Trains, saves and prints a network for each strength."""
    np.savez(out / f"{task.name}.npz", x=task.sample[0], y=task.sample[1])
    print(f"{task.title}\n  lambda  test error      phi  path_norm  margin loss  complexity  default")
    for strength in task.strengths:
        path = out / f"{task.name}_{strength:g}.safetensors"
        save_file(train(task, strength).state_dict(), path)
        test = netcap.analyze(path, arch="chain", data=task.test).measures
        error, phi = test["sample_error"].value, test["phi_with_bias"].value
        bound, default = (
            netcap.certify(path, task.sample, arch="chain", method=method).certificate
            for method in ("path_norm", "best")
        )
        terms = f"{bound.error_bound:11.3f}{bound.margin_loss:13.3f}{bound.complexity:12.3f}"
        print(f"{strength:8g}{error:12.3f}{phi:9.3g}{terms}{default.error_bound:9.3f}", flush=True)
        yield Result(error, phi, bound, default)


def plot(tasks, all_results, path):
    figure = Figure(figsize=(3.6 * len(tasks) + 1.4, 4.8), layout="constrained")
    panels = figure.subplots(2, len(tasks), sharex="col", squeeze=False, height_ratios=(3, 2))
    for task, rows, (upper, lower) in zip(tasks, all_results, panels.T, strict=True):
        strengths = [f"{each:g}" for each in task.strengths]
        upper.plot(strengths, [row.path_norm.error_bound for row in rows], "o-", label="certificate: path_norm")
        upper.plot(strengths, [row.default.error_bound for row in rows], "x--", label="certificate: default")
        upper.plot(strengths, [row.test_error for row in rows], "s-", label="test error")
        upper.axhline(rows[0].default.constant_error, color="gray", linestyle=":", label="best constant")
        upper.set(title=task.title, ylim=(0, 1.08))
        lower.plot(strengths, [row.phi for row in rows], "o-", color="black")
        lower.set(xlabel="λ", yscale="log")
    panels[0, 0].set_ylabel("error")
    panels[1, 0].set_ylabel("φ, with biases")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=1 + len(tasks))
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--fashion", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    # One thread, so that the order of the sums is always the same.
    torch.set_num_threads(1)
    # The penalty drives most weights toward 0, where subnormal numbers would slow the processor down.
    torch.set_flush_denormal(True)

    arguments.out.mkdir(parents=True, exist_ok=True)
    tasks = [signs_task(), *(fashion_tasks(arguments.fashion) if arguments.fashion else ())]
    plot(tasks, [list(results(task, arguments.out)) for task in tasks], arguments.out / "training.png")


if __name__ == "__main__":
    main()
