"""Times whole processes, each beside its baseline, and prints the medians as ratios. Needs 13 GiB in .bench/.

Name some of the parts that `main` lists to run only those.
This process imports nothing large, because a child's peak memory starts from its parent's.
"""

import compileall
import subprocess
import sys
from statistics import median

from examples import copies
from timing import (
    FOLDER,
    HERE,
    NETCAP,
    NOISE,
    RELEASE,
    REPEATS,
    against_release,
    analyze,
    measure,
    medians,
    netcap,
    printed,
    released,
    reported,
    require_close,
    row,
)

# The report's seconds, in a process that has imported what it needs and has the command line's one BLAS thread.
AFTER_START_UP = """
import os, sys, time
os.environ["OPENBLAS_NUM_THREADS"] = "1"
from netcap import analyze
import netcap.loaders.safetensors
start = time.perf_counter()
analyze(sys.argv[1])
print(time.perf_counter() - start)
"""


def resnet():
    pytorch = [sys.executable, HERE / "torch_baseline.py", FOLDER / "resnet50" / "model.safetensors"]
    for name in ("resnet50", "resnet50.onnx"):
        require_close(name, reported(analyze(name), "phi_with_bias"), printed(pytorch)[0], rel_tol=1e-6)
    own, first, base, shares = medians(
        analyze("resnet50"), released(analyze("resnet50")), pytorch, netcap("explain", "resnet50")
    )
    yield row("ResNet-50 / 0.3.0", own[0], first[0], "s", NOISE)
    yield row("ResNet-50 / 0.3.0", own[1], first[1], "MiB", NOISE)
    yield row("ResNet-50 / PyTorch", own[0], base[0], "s", 1 / 3)
    yield row("ResNet-50 / PyTorch", own[1], base[1], "MiB", 1 / 3)
    started = [sys.executable, "-c", AFTER_START_UP, FOLDER / "resnet50"]
    seconds = [(printed(started)[0], printed(pytorch)[1]) for _ in range(REPEATS)]
    yield row("ResNet-50 / PyTorch, both after start-up", *map(median, zip(*seconds, strict=True)), "s")
    yield row("explain ResNet-50 / analyze", shares[0], own[0], "s", 3)

    yield against_release("ResNet-50 at p = inf", analyze("resnet50", "--p", "inf"))
    yield against_release("ResNet-50 from ONNX", analyze("resnet50.onnx"))
    int8, floats = medians(analyze("resnet50.int8.onnx"), analyze("resnet50.onnx"))
    yield row("ResNet-50 from ONNX, int8 / float", int8[0], floats[0], "s", 1.5)
    yield row("ResNet-50 from ONNX, int8 / float", int8[1], floats[1], "MiB", 1)
    (study,) = medians(analyze("resnet50", "--measure", "all"), repeats=3)
    yield row("ResNet-50, all measures / 15 s", study[0], 15, "s", 1)


def dense():
    name = "dense.safetensors"
    own, base, tenth = medians(analyze(name), ["cat", FOLDER / name], analyze("dense_tenth.safetensors"))
    yield row("4 GiB dense chain / cat", own[0], base[0], "s", 4)
    yield row("4 GiB dense chain / 150 MiB", own[1], 150, "MiB", 1)
    yield row("4 GiB dense chain / a tenth the size", own[0], tenth[0], "s", 12)


def tensors():
    name, baseline = "bfloat16.safetensors", FOLDER / "bfloat16.jsonl"
    listing, check = netcap("tensors", name), netcap("check", name, "--arch", "none", "--max", "drift=0.3")
    check += ["--baseline", baseline]
    measure([*check, "--update-baseline"])
    *own, cat = medians(listing, check, ["cat", FOLDER / name])
    yield against_release("2 GiB bfloat16, tensors", listing)
    pytorch = median(printed([sys.executable, HERE / "torch_norms.py", FOLDER / name])[0] for _ in range(3))
    for work, (seconds, memory) in zip(("tensors", "check drift"), own, strict=True):
        yield row(f"2 GiB bfloat16, {work} / 150 MiB", memory, 150, "MiB", 1)
        yield row(f"2 GiB bfloat16, {work} / cat", seconds, cat[0], "s")
        yield row(f"2 GiB bfloat16, {work} / PyTorch's loop", seconds, pytorch, "s")


def gate():
    def recorded(name, limits, run=lambda command: command):
        baseline = FOLDER / f"{name}.{len(limits)}.jsonl"
        baseline.unlink(missing_ok=True)
        options = ["--arch", "none", "--baseline", baseline, *(f"--max={limit}" for limit in limits)]
        measure(run(netcap("check", name, *options, "--update-baseline")))
        return options

    whole, large = ["changes=0", "drift=0.3", "median_drift=0.15", "dead_units=0"], "bfloat16.safetensors"
    own, old = medians(
        netcap("check", large, *recorded(large, whole), "--max-ratio=tensors=1.5"),
        released(netcap("check", large, *recorded(large, ["drift=0.3"], released))),
    )
    yield row("2 GiB bfloat16, whole model / 0.3.0's drift", own[0], old[0], "s", 1.5)
    yield row("2 GiB bfloat16, whole model / 150 MiB", own[1], 150, "MiB", 1)

    few, many = (recorded(f"{count}.safetensors", whole) for count in (10_000, 100_000))
    refused = ["bash", "-c", '"$@" 2>/dev/null; test $? = 2', "-", *netcap("check", "7500.safetensors", *few)]
    tenth, full, missing = medians(
        netcap("check", "10000.safetensors", *few), netcap("check", "100000.safetensors", *many), refused, repeats=3
    )
    yield row("check of 100,000 tensors / of 10,000", full[0], tenth[0], "s", 12)
    yield row("check of 100,000 tensors / of 10,000", full[1], tenth[1], "MiB", 12)
    yield row("10,000 tensors, a quarter missing / none", missing[0], tenth[0], "s", 1.5)


def deep():
    yield against_release("2,000 layers", analyze("deep_2000.onnx"))
    own, base = medians(analyze("deep_5000.onnx"), analyze("deep_500.onnx"), repeats=3)
    yield row("5,000 layers / 500 layers", own[0], base[0], "s", 12)


def data():
    for name, count, title in (("small_cnn", 60_000, "small CNN"), ("resnet20", 5000, "ResNet-20")):
        model, images, work = FOLDER / f"{name}.onnx", FOLDER / f"{name}_{count}.npz", f"{title}, {count:,} images"
        commands = analyze(model, "--data", images), [sys.executable, HERE / "onnxruntime_baseline.py", model, images]
        require_close(work, reported(commands[0], "sample_error"), *printed(commands[1]), abs_tol=1e-3)
        own, base = medians(*commands)
        yield row(f"{work} / onnxruntime", own[0], base[0], "s", 1.3)
    limited = ["bash", "-c", 'ulimit -v 2097152 && exec "$@"', "-", *analyze("classes.onnx")]
    memory = measure([*limited, "--data", FOLDER / "classes.npz"])[1]
    yield row("20,000 examples of 10,000 classes / 2 GiB", memory, 2048, "MiB", 1)
    # The norms take longer for a larger table, so only what the data adds is compared.
    added = []
    for name in ("lookup_100000.onnx", "lookup_1000.onnx"):
        with_data, without = medians(analyze(name, "--data", FOLDER / "tokens.npz"), analyze(name))
        added.append(with_data[0] - without[0])
    yield row("--data with a table of 100,000 / of 1,000", *added, "s", 2)


def paths():
    negated = "resnet50_negated"
    command = analyze(negated, "--init", FOLDER / "resnet50", "--measure", "path_distance")
    require_close("path_distance", reported(command, "path_distance"), 2, rel_tol=1e-9)
    own, default = medians(command, analyze(negated))
    yield row("ResNet-50, path_distance / default report", own[0], default[0], "s", 3)
    yield row("ResNet-50, path_distance / default report", own[1], default[1], "MiB")


def slopes():
    for name, work, most in (("mlp.onnx", "784-256-256-10", 30), ("resnet18", "ResNet-18", 60)):
        yield row(f"lipschitz {work} / {most} s", measure(netcap("lipschitz", name))[0], most, "s", 1)
    # The network and its property belong to another project, and lie beside the clone if at all.
    acas_xu = [
        HERE.parents[1] / "shared/models/real/vnncomp2021" / name
        for name in ("acasxu_1_1.onnx", "acasxu_prop_3.vnnlib")
    ]
    if all(path.exists() for path in acas_xu):
        yield subprocess.run([sys.executable, HERE / "box.py", *acas_xu], check=False).returncode == 0
    else:
        print("ACAS Xu on a box is left out. benchmarks/box.py says where to get its files.")


def penalty():
    yield subprocess.run([sys.executable, HERE / "penalty.py"], check=False).returncode == 0


def start():
    own, base = medians([NETCAP, "--help"], [sys.executable, "-c", "import click"])
    yield row("netcap --help / import click", own[0], base[0], "s", 3)


def main(names):
    parts = {
        part.__name__: part
        for part in (resnet, dense, tensors, gate, deep, data, copies, paths, slopes, penalty, start)
    }
    subprocess.run([sys.executable, HERE / "models.py", FOLDER], check=True)
    (FOLDER / RELEASE).mkdir(exist_ok=True)
    sources = subprocess.check_output(["git", "archive", RELEASE, "netcap"], cwd=HERE.parent)
    subprocess.run(["tar", "-x"], input=sources, cwd=FOLDER / RELEASE, check=True)
    # An installed package has its bytecode; an editable one may not.
    for package in (HERE.parent / "netcap", FOLDER / RELEASE):
        compileall.compile_dir(package, quiet=1)
    print(f"{'work / baseline':<52}{'netcap':>8}{'base':>8}{'ratio':>11}")
    met = [verdict for name in names or parts for verdict in parts[name]()]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
