"""python -m tests.fuzz CASES [FIRST_SEED]"""

import signal
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

from tests.fuzz import run_case

SECONDS_PER_CASE = 30


def hang(*_):
    raise AssertionError("no answer in time")


count, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
outcomes, faults = Counter(), 0
signal.signal(signal.SIGALRM, hang)
warnings.filterwarnings("error", category=RuntimeWarning, module="netcap")
for seed in range(first, first + count):
    signal.alarm(SECONDS_PER_CASE)
    try:
        with tempfile.TemporaryDirectory() as folder:
            outcomes[run_case(seed, Path(folder))] += 1
    except Exception as error:
        faults += 1
        print(f"seed {seed}: {type(error).__name__}: {str(error)[:500]}", flush=True)
for (kind, outcome), times in sorted(outcomes.items()):
    print(f"{kind:20}{outcome:32}{times:6}")
print(f"{count - faults} passed, {faults} failed")
sys.exit(faults > 0)
