"""Times whole processes, each beside its baseline, and prints the medians as ratios. Needs 5 GiB in .bench/.

This process imports nothing large, because a child's peak memory starts from its parent's.
"""

import compileall
import json
import math
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

HERE = Path(__file__).parent
FOLDER = HERE.parent / ".bench"
NETCAP = str(Path(sys.executable).with_name("netcap"))
REPEATS = 7


def measure(command):
    """Seconds, and peak resident memory in MiB."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def medians(*commands):
    """The commands take turns, after one round that fills the page cache."""
    rounds = [[measure(command) for command in commands] for _ in range(REPEATS + 1)][1:]
    return [[median(values) for values in zip(*own, strict=True)] for own in zip(*rounds, strict=True)]


def analyze(name, *options):
    return [NETCAP, "analyze", FOLDER / name, *options]


def row(work, own, baseline, unit, most=None):
    verdict = "" if most is None else f"at most {most:.3g}: {'met' if own / baseline <= most else 'MISSED'}"
    print(f"{work:<46}{own:8.2f}{baseline:8.2f} {unit:<4}{own / baseline:6.2f}  {verdict}", flush=True)
    return most is None or own / baseline <= most


def require_same_answer(pytorch):
    expected = float(subprocess.check_output(pytorch))
    for name in ("resnet50", "resnet50.onnx"):
        found = json.loads(subprocess.check_output(analyze(name, "--format", "json")))["measures"]["phi_with_bias"]
        if not math.isclose(found["value"], expected, rel_tol=1e-6):
            raise SystemExit(f"{name}: netcap gives {found['value']}, and PyTorch {expected}")


def main():
    subprocess.run([sys.executable, HERE / "models.py", FOLDER], check=True)
    # An installed package has its bytecode; an editable one may not.
    compileall.compile_dir(HERE.parent / "netcap", quiet=1)
    pytorch = [sys.executable, HERE / "torch_baseline.py", FOLDER / "resnet50" / "model.safetensors"]
    require_same_answer(pytorch)
    print(f"{'work / baseline':<46}{'netcap':>8}{'base':>8}{'ratio':>11}")

    own, base, from_onnx, power = medians(
        analyze("resnet50"), pytorch, analyze("resnet50.onnx"), analyze("resnet50", "--p", "1.5")
    )
    met = [
        row("ResNet-50 / PyTorch", own[0], base[0], "s", 1 / 3),
        row("ResNet-50 / PyTorch", own[1], base[1], "MiB", 1 / 3),
        row("ResNet-50 from ONNX / PyTorch", from_onnx[0], base[0], "s"),
        row("ResNet-50 from ONNX / PyTorch", from_onnx[1], base[1], "MiB"),
        row("ResNet-50 at p = 1.5 / at p = 1", power[0], own[0], "s"),
    ]
    dense = "dense.safetensors"
    own, base, tenth = medians(analyze(dense), ["cat", FOLDER / dense], analyze("dense_tenth.safetensors"))
    met += [
        row("4 GiB dense chain / cat", own[0], base[0], "s", 4),
        row("4 GiB dense chain / 150 MiB", own[1], 150, "MiB", 1),
        row("4 GiB dense chain / a tenth the size", own[0], tenth[0], "s", 12),
        row("4 GiB dense chain at p = 1.5 / at p = 1", measure(analyze(dense, "--p", "1.5"))[0], own[0], "s"),
    ]
    own, base = medians(analyze("deep_5000.onnx"), analyze("deep_500.onnx"))
    met.append(row("5,000 layers / 500 layers", own[0], base[0], "s", 12))
    own, base = medians([NETCAP, "--help"], [sys.executable, "-c", "import click"])
    met.append(row("netcap --help / import click", own[0], base[0], "s", 3))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
