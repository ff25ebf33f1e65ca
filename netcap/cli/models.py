"""Analyzes the models of one command, in order, in this process or in several."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import partial

from netcap.api import Outcome, collected, outcome, submitted
from netcap.cli.output import Output
from netcap.errors import NetcapError
from netcap.files import matches
from netcap.options import Options

Jobs = Sequence[tuple[str, Options]]


def expanded(patterns: Sequence[str]) -> list[str]:
    """A pattern that matches nothing stays, and fails in its place like any missing file."""
    return [path for pattern in patterns for path in matches(pattern) or [pattern]]


def only_match(pattern: str) -> str:
    path, *others = expanded([pattern])
    if others:
        raise NetcapError(f"the pattern matches {len(others) + 1} files", "This command takes one model.", pattern)
    return path


@contextmanager
def analyses(jobs: Jobs, processes: int, output: Output) -> Iterator[Iterator[Outcome]]:
    def progress(done: int, share: float = 0.0) -> None:
        output.progress((done + share) / len(jobs))

    def counted(results: Iterator[Outcome]) -> Iterator[Outcome]:
        for done, result in enumerate(results, start=1):
            yield result
            progress(done)

    if min(processes, len(jobs)) <= 1:
        yield (outcome(*job, partial(progress, done)) for done, job in enumerate(jobs))
        return
    with _workers(min(processes, len(jobs))) as pool:
        yield counted(collected(submitted(jobs, pool)))


@contextmanager
def _workers(count: int) -> Iterator[Executor]:
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), initializer=_follow_parent)
    try:
        # Workers inherit this, so Ctrl-C reaches only this process, even while they start.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        for _ in range(count):
            pool.submit(int)
        signal.signal(signal.SIGINT, handler)
        yield pool
    finally:
        for worker in multiprocessing.active_children():
            worker.terminate()
        pool.shutdown()


def _follow_parent() -> None:
    """End with the parent, even if that is killed."""
    import multiprocessing

    def wait() -> None:
        parent = multiprocessing.parent_process()
        if parent:
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()
