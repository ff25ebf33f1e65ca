"""python -m tests.fuzz CASES [FIRST_SEED]"""

import signal
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

from tests.fuzz import run_case

SECONDS_PER_CASE = 30


def hang(*_):
    raise AssertionError("no answer in time")


def outcome_of(seed):
    signal.signal(signal.SIGALRM, hang)
    signal.alarm(SECONDS_PER_CASE)
    with tempfile.TemporaryDirectory() as folder:
        return run_case(seed, Path(folder))


def outcome_without_comparing(seed):
    with patch("tests.support.nets.session", side_effect=RuntimeError("onnxruntime crashes on this graph")):
        return outcome_of(seed)


class Worker:
    """Runs the cases in another process, because onnxruntime crashes on some invalid graphs."""

    def __init__(self):
        self.pool = ProcessPoolExecutor(1, get_context("fork"))

    def run(self, function, seed):
        try:
            return self.pool.submit(function, seed).result()
        except BrokenProcessPool:
            self.pool = ProcessPoolExecutor(1, get_context("fork"))
            raise

    def outcome_of(self, seed):
        try:
            return self.run(outcome_of, seed)
        except BrokenProcessPool:
            # If this crashes too, the fault is netcap's.
            return self.run(outcome_without_comparing, seed)


count, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
outcomes, faults, worker = Counter(), 0, Worker()
warnings.filterwarnings("error", category=RuntimeWarning, module="netcap")
for seed in range(first, first + count):
    try:
        outcomes[worker.outcome_of(seed)] += 1
    except Exception as error:
        faults += 1
        print(f"seed {seed}: {type(error).__name__}: {str(error)[:500]}", flush=True)
for (kind, outcome), times in sorted(outcomes.items()):
    print(f"{kind:20}{outcome:32}{times:6}")
print(f"{count - faults} passed, {faults} failed")
sys.exit(faults > 0)
