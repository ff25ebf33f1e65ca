"""What a worker process does with a seed."""

import signal
import tempfile
import warnings
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

from tests.fuzz import run_case

SECONDS_PER_CASE = 30


def hang(*_):
    raise AssertionError("no answer in time")


def outcome_and_fault(seed, compare=True):
    """One of the two is None."""
    warnings.filterwarnings("error", category=RuntimeWarning, module="netcap")
    signal.signal(signal.SIGALRM, hang)
    signal.alarm(SECONDS_PER_CASE)
    comparison = nullcontext() if compare else patch("tests.support.nets.session", side_effect=RuntimeError)
    try:
        with comparison, tempfile.TemporaryDirectory() as folder:
            return run_case(seed, Path(folder)), None
    except Exception as error:
        return None, f"{type(error).__name__}: {str(error)[:500]}"
    finally:
        signal.alarm(0)
