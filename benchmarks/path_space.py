"""Times path_distance for ResNet-50 beside the default report."""

import shutil
import subprocess
import sys

from timing import FOLDER, analyze, medians, reported, require_close, row

NEGATED = "resnet50_negated"


def write_negated():
    """With the last layer negated, which is at the distance 2."""
    from safetensors.numpy import load_file, save_file

    draft = shutil.copytree(FOLDER / "resnet50", FOLDER / f"{NEGATED}.draft", dirs_exist_ok=True)
    state = load_file(draft / "model.safetensors")
    save_file(state | {name: -state[name] for name in ("fc.weight", "fc.bias")}, draft / "model.safetensors")
    draft.rename(FOLDER / NEGATED)


def rows():
    if not (FOLDER / NEGATED).exists():
        subprocess.run([sys.executable, __file__], check=True)
    command = analyze(NEGATED, "--init", FOLDER / "resnet50", "--measure", "path_distance")
    require_close("path_distance", reported(command, "path_distance"), 2, rel_tol=1e-9)
    own, default = medians(command, analyze(NEGATED))
    yield row("ResNet-50, path_distance / default report", own[0], default[0], "s", 3)
    yield row("ResNet-50, path_distance / default report", own[1], default[1], "MiB")


if __name__ == "__main__":
    write_negated()
