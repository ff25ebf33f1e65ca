"""Spreads array work over the cores. numpy releases the interpreter's lock while it computes."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each thread holds a few blocks of weights, so this bounds the memory on a large machine.
MOST_THREADS = 16
_ENTRIES_FOR_THREADS = 2**15
_NAME = "netcap-arrays"


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, because a forked child inherits none of the threads."""
    # Once glibc has freed a block this large, it reuses smaller ones instead of faulting in fresh pages for each.
    np.empty(2**24, np.uint8)
    return ThreadPoolExecutor(_cores(), thread_name_prefix=f"{_NAME}-{process}")


@cache
def _cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(MOST_THREADS, allowed or 1)


def in_turn(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """The results in order, as they come. What is not yet started is dropped if one fails."""
    function = np.errstate(all="ignore")(function)
    # A thread of the pool that waited for the pool could wait forever.
    if len(items) == 1 or threading.current_thread().name.startswith(_NAME):
        return map(function, items)
    return _pool(os.getpid()).map(function, items)


def each(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    return [function(items[0])] if len(items) == 1 else list(in_turn(function, items))


def in_parts(function: Callable[[slice], object], length: int, entries: int) -> None:
    """Call the function on slices that cover a length, several at once if there are enough entries to repay that."""
    step = -(-length // min(_cores(), 1 + entries // _ENTRIES_FOR_THREADS))
    each(function, [slice(start, start + step) for start in range(0, length, step)])
