"""python -m tests.fuzz CASES [FIRST_SEED]

The cases run in another process, because onnxruntime crashes on some invalid graphs.
"""

import sys
from collections import Counter

from netcap.commands.workers import in_processes
from tests.fuzz.in_worker import outcome_and_fault


def after_a_crash(seed):
    """If it crashes without the comparison too, the fault is netcap's."""
    (result,) = in_processes(outcome_and_fault, [(seed, False)], 1)
    return result or (None, "the process crashed")


count, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
outcomes, faults, seeds = Counter(), 0, range(first, first + count)
for seed, result in zip(seeds, in_processes(outcome_and_fault, [(seed,) for seed in seeds], 1), strict=True):
    outcome, fault = result or after_a_crash(seed)
    if fault:
        faults += 1
        print(f"seed {seed}: {fault}", flush=True)
    else:
        outcomes[outcome] += 1
for (kind, outcome), times in sorted(outcomes.items()):
    print(f"{kind:20}{outcome:32}{times:6}")
print(f"{count - faults} passed, {faults} failed")
sys.exit(faults > 0)
