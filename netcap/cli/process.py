"""The process around a command: its settings, its signals and its streams."""

from __future__ import annotations

import atexit
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Terminated(BaseException):
    pass


def prepare() -> None:
    # netcap has threads of its own, and those of the BLAS would only compete with them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and graphs make many objects and few cycles, so collecting often, or at exit, only costs time.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.stderr is None:
        # Otherwise `print` would send errors to standard output.
        sys.stderr = io.StringIO()


@contextmanager
def cleanup_on_termination() -> Iterator[None]:
    """Lets every `finally` run before SIGTERM or SIGHUP ends the process."""

    def unwind(number: int, frame: object) -> None:
        raise _Terminated(number)

    ending = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
    in_main_thread = threading.current_thread() is threading.main_thread()
    caught = [each for each in ending if in_main_thread and signal.getsignal(each) == signal.SIG_DFL]
    for each in caught:
        signal.signal(each, unwind)
    try:
        yield
    except _Terminated as termination:
        (number,) = termination.args
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        # A container's first process survives that.
        os._exit(128 + number)
    finally:
        for each in caught:
            signal.signal(each, signal.SIG_DFL)


def flush_streams() -> bool:
    """Flushes both streams, and says whether that worked. The rest is dropped, or Python would exit with 120."""
    written = True
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            written = False
    return written


def pin_exit_status(status: int) -> None:
    """Under a memory limit, make C's exit() end with this status. The last call counts.

    OpenBLAS calls exit(1) when it gets no memory, and 1 means that a budget is exceeded.
    """
    if sys.platform != "linux":
        return
    import resource

    if any(
        resource.getrlimit(kind)[0] != resource.RLIM_INFINITY for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)
    ):
        import ctypes

        libc = ctypes.CDLL(None)
        libc.__cxa_atexit(libc._exit, ctypes.c_void_p(status), None)
