"""Times whole processes, and prints each result as a ratio to its baseline."""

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
# Version 0.3.0. Nothing may be slower than it by more than noise.
RELEASE, NOISE = "5cfa17a", 1.15
REPEATS = 7


def measure(command):
    """Seconds, and peak resident memory in MiB."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def medians(*commands, repeats=REPEATS):
    """The commands take turns, after one round that fills the page cache."""
    rounds = [[measure(command) for command in commands] for _ in range(repeats + 1)][1:]
    return [[median(values) for values in zip(*own, strict=True)] for own in zip(*rounds, strict=True)]


def netcap(command, name, *options):
    return [sys.executable, "-m", "netcap", command, FOLDER / name, *options]


def analyze(name, *options):
    return netcap("analyze", name, *options)


def released(command):
    """The same command in the last release."""
    return ["env", f"PYTHONPATH={FOLDER / RELEASE}", sys.executable, "-P", *command[1:]]


def printed(command):
    return [float(word) for word in subprocess.check_output(command).split()]


def reported(command, key):
    return json.loads(subprocess.check_output([*command, "--format", "json"]))["measures"][key]["value"]


def require_close(work, own, expected, **tolerance):
    if not math.isclose(own, expected, **tolerance):
        raise SystemExit(f"{work}: netcap gives {own}, and its baseline {expected}")


def row(work, own, baseline, unit, most=None):
    verdict = "" if most is None else f"at most {most:.3g}: {'met' if own / baseline <= most else 'MISSED'}"
    print(f"{work:<52}{own:8.2f}{baseline:8.2f} {unit:<4}{own / baseline:6.2f}  {verdict}", flush=True)
    return most is None or own / baseline <= most


def against_release(work, command):
    own, old = medians(command, released(command))
    return row(f"{work} / 0.3.0", own[0], old[0], "s", NOISE)
