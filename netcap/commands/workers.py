"""Runs jobs in processes. Unlike the standard pool, it loses only one job when a worker is killed."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

Result = TypeVar("Result")

_MOST_ON_WINDOWS = 61


def in_processes(work: Callable[..., Result], jobs: Sequence[tuple[Any, ...]], count: int) -> Iterator[Result | None]:
    """`work(*job)` for each job, in order, or None for a job whose worker died."""
    count = min(count, _MOST_ON_WINDOWS) if sys.platform == "win32" else count
    waiting = deque(enumerate(jobs))
    workers: list[_Worker] = []
    results: dict[int, Result | None] = {}
    try:
        for number in range(len(jobs)):
            while number not in results:
                while waiting and (worker := _free_worker(workers, count, work)):
                    worker.begin(*waiting.popleft())
                ready = wait([worker.connection for worker in workers if worker.job is not None])
                results.update(worker.finish() for worker in workers if worker.connection in ready)
            yield results.pop(number)
    finally:
        for worker in workers:
            worker.stop()


def _free_worker(workers: list[_Worker], most: int, work: Callable[..., Any]) -> _Worker | None:
    workers[:] = [worker for worker in workers if worker.job is not None or worker.process.is_alive()]
    idle = next((worker for worker in workers if worker.job is None), None)
    if idle is None and len(workers) < most:
        idle = _Worker(work)
        workers.append(idle)
    return idle


class _Worker:
    def __init__(self, work: Callable[..., Any]) -> None:
        # The number of the job that it is working on.
        self.job: int | None = None
        self.connection, other_end = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("spawn").Process(target=_serve, args=(work, other_end), daemon=True)
        with other_end, _interrupts_ignored():
            self.process.start()

    def begin(self, number: int, job: tuple[Any, ...]) -> None:
        self.job = number
        # If the process has died, `finish` says so.
        with suppress(OSError):
            self.connection.send(job)

    def finish(self) -> tuple[int, Any]:
        number, self.job = self.job, None
        assert number is not None
        try:
            return number, self.connection.recv()
        except (EOFError, OSError):
            self.stop()
            return number, None

    def stop(self) -> None:
        self.process.kill()
        self.process.join()


@contextmanager
def _interrupts_ignored() -> Iterator[None]:
    """A new process inherits this, so Ctrl-C reaches only its parent, even while it starts."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _serve(work: Callable[..., Any], connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send(work(*connection.recv()))


def _end_with_parent() -> None:
    """Even if that is killed in the middle of a long job."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
