"""Lets one process at a time bring a file up to date. The system frees a lock whose process is killed."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def _lock_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


if sys.platform == "win32":

    @contextmanager
    def locked(path: Path) -> Iterator[None]:
        while True:
            try:
                handle = os.open(_lock_file(path), os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
                break
            except FileExistsError:
                time.sleep(0.05)
        try:
            yield
        finally:
            os.close(handle)

else:
    import fcntl

    @contextmanager
    def locked(path: Path) -> Iterator[None]:
        lock = _lock_file(path)
        while True:
            with lock.open("a") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                # While this process waited, the one before may have removed the file that it now holds.
                if _is_at(file.fileno(), lock):
                    try:
                        yield
                    finally:
                        lock.unlink()
                    return

    def _is_at(handle: int, path: Path) -> bool:
        try:
            return os.path.samestat(os.fstat(handle), path.stat())
        except FileNotFoundError:
            return False
