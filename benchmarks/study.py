"""The study of docs/studies.md: trains small CNNs on Fashion-MNIST, measures them, and ranks the measures.

Fashion-MNIST is by Xiao, Rasul and Vollgraf (2017). Give the folder with its four .gz files.
"""

import argparse
import gzip
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from safetensors.torch import save_file
from torch import nn

WIDTHS, LABEL_NOISES, WEIGHT_DECAYS = (6, 12, 24), (0, 0.1, 0.2, 0.3), (0, 0.1, 0.3)
EXAMPLES, BATCH, FINAL_LOSS, MOST_EPOCHS = 1000, 50, 0.05, 200
NETCAP = Path(sys.executable).with_name("netcap")
MEASURES = {
    "p1": [],
    "p2": ["--p", "2", "--measure", "all", "--measure", "spectral_product_over_margin"],
}
PLOTTED = {
    "phi_with_bias at p = 1": ("p1", "phi_with_bias"),
    "phi_with_bias at p = 2": ("p2", "phi_with_bias"),
    "spectral_product": ("p2", "spectral_product"),
    "pac_bayes": ("p2", "pac_bayes"),
    "path_distance": ("p2", "path_distance"),
    "alpha": ("p2", "alpha"),
}


def read(folder, part, count):
    """Images of 14 by 14 pixels in [0, 1], and their labels."""
    images, labels = (
        np.frombuffer(gzip.decompress((folder / f"{part}-{kind}-ubyte.gz").read_bytes()), np.uint8, offset=header)
        for kind, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    x = torch.tensor(images.reshape(-1, 1, 28, 28)[:count]) / 255
    return nn.functional.avg_pool2d(x, 2), torch.tensor(labels[:count]).long()


def network(width):
    torch.manual_seed(width)
    return nn.Sequential(
        *(nn.Conv2d(1, width, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(width, 2 * width, 3), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(32 * width, 8 * width), nn.ReLU(), nn.Linear(8 * width, 10)),
    )


def with_noise(labels, share):
    """That share of the labels is moved to another class."""
    shifts = torch.randint(1, 10, labels.shape, generator=torch.Generator().manual_seed(0))
    return torch.where(torch.arange(len(labels)) < share * len(labels), (labels + shifts) % 10, labels)


def train(model, x, y, decay):
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, weight_decay=decay)
    for _ in range(MOST_EPOCHS):
        total = 0.0
        for batch in torch.randperm(len(x)).split(BATCH):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x[batch]), y[batch])
            loss.backward()
            optimizer.step()
            total += loss.item() * len(batch)
        if total / len(x) < FINAL_LOSS:
            break


def train_all(images, folder):
    """The checkpoints in one folder share their graph, their initial weights and their training data."""
    (x, clean), (test_x, test_y) = read(images, "train", EXAMPLES), read(images, "t10k", 10_000)
    rows = []
    for width, noise in product(WIDTHS, LABEL_NOISES):
        run, y = folder / f"width{width}-noise{noise}", with_noise(clean, noise)
        run.mkdir(parents=True, exist_ok=True)
        np.savez(run / "train.npz", x=x.numpy(), y=y.numpy())
        save_file(network(width).state_dict(), run / "init.safetensors")
        keep_names = {"dynamo": False, "do_constant_folding": False, "keep_initializers_as_inputs": True}
        torch.onnx.export(network(width).eval(), (x[:1],), run / "graph.onnx", **keep_names)
        for decay in WEIGHT_DECAYS:
            model, path = network(width), run / f"decay{decay}.safetensors"
            train(model, x, y, decay)
            save_file(model.state_dict(), path)
            with torch.no_grad():
                test_error = (model(test_x).argmax(1) != test_y).double().mean().item()
            rows.append((path.relative_to(folder).as_posix(), width, noise, decay, test_error))
            print(*rows[-1], flush=True)
    pd.DataFrame(rows, columns=["path", "width", "noise", "decay", "test_error"]).to_csv(
        folder / "runs.csv", index=False
    )


def measure_all(folder):
    for run, (name, options) in product(
        sorted(path.parent.name for path in folder.glob("*/graph.onnx")), MEASURES.items()
    ):
        inputs = ["--arch", f"{run}/graph.onnx", "--init", f"{run}/init.safetensors", "--data", f"{run}/train.npz"]
        command = [NETCAP, "analyze", f"{run}/decay*.safetensors", *inputs, *options, "--format", "csv"]
        (folder / run / f"{name}.csv").write_bytes(subprocess.check_output(command, cwd=folder))


def table_of(folder, name):
    measures = pd.concat(map(pd.read_csv, sorted(folder.glob(f"*/{name}.csv"))))
    table = pd.read_csv(folder / "runs.csv").merge(measures, left_on="path", right_on="model")
    return table.assign(gap=table.test_error - table.sample_error)


def taus(table):
    """Kendall's tau with the gap: over all networks, and the mean over those with the same label noise."""
    measures = table.loc[:, "mu":].select_dtypes("number").drop(columns="gap")
    measures = measures.loc[:, (measures.nunique() > 1) & ~measures.columns.str.endswith("_log10")]
    alike = [part.corrwith(table.gap, method="kendall") for _, part in measures.groupby(table.noise)]
    return pd.DataFrame(
        {"all": measures.corrwith(table.gap, method="kendall"), "same noise": pd.DataFrame(alike).mean()}
    )


def lead_of_p1(tables, key):
    """A 95% interval for how much larger tau is at p = 1 than at p = 2, from resampling the networks."""
    both = pd.DataFrame({name: table[key] for name, table in tables.items()}).assign(gap=tables["p1"].gap)
    resampled = (both.sample(frac=1, replace=True, random_state=seed) for seed in range(1000))
    leads = [tau.p1 - tau.p2 for tau in (each.corr("kendall").gap for each in resampled)]
    return np.quantile(leads, [0.025, 0.975]).round(2)


def plot(tables, path):
    figure = Figure(figsize=(9, 5.6), layout="constrained")
    panels = figure.subplots(2, len(PLOTTED) // 2, sharey=True).ravel()
    for panel, (title, (name, key)) in zip(panels, PLOTTED.items(), strict=True):
        table = tables[name]
        for marker, (width, part) in zip("os^", table.groupby("width"), strict=True):
            panel.scatter(part[key], part.gap, marker=marker, alpha=0.8, label=f"width {width}")
        panel.set(xscale="log", xlabel=title, title=f"τ = {table[key].corr(table.gap, method='kendall'):.2f}")
        ticks = [float(f"{tick:.1e}") for tick in np.geomspace(table[key].min(), table[key].max(), 9)[1::3]]
        panel.set_xticks(ticks, [f"{tick:,.10g}" for tick in ticks])
        panel.minorticks_off()
    figure.supylabel("test error − training error")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path, dpi=100)


def report(folder):
    tables = {name: table_of(folder, name) for name in MEASURES}
    print(pd.concat({name: taus(table) for name, table in tables.items()}, axis=1).round(2).to_string())
    for key in ("phi_with_bias", "phi_with_bias_over_margin"):
        print(f"{key}: tau at p = 1 less tau at p = 2 lies in {lead_of_p1(tables, key)}")
    plot(tables, folder / "study.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="the folder of Fashion-MNIST")
    parser.add_argument("folder", type=Path, help="where the checkpoints, the tables and study.png go")
    arguments = parser.parse_args()
    # Sums in another order would train other networks.
    torch.set_num_threads(1)
    train_all(arguments.images, arguments.folder)
    measure_all(arguments.folder)
    report(arguments.folder)
