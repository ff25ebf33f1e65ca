"""A file that is read in many pieces, all of which must come from one version of it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader, FileIO
from pathlib import Path

from netcap.errors import NetcapError


def _version(status: os.stat_result) -> tuple[int, ...]:
    # A program can set the time of modification back, but not the time of change.
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class StoredFile:
    """A model's file, which must not change once it is seen. It keeps no handle, as a model may have thousands."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._absolute = path.absolute()
        with self._absolute.open("rb", buffering=0) as file:
            status = os.fstat(file.fileno())
        self.size, self._version = status.st_size, _version(status)

    @contextmanager
    def opened(self, buffered: bool = True) -> Iterator[BufferedReader | FileIO]:
        """Opens the file. Afterwards, even after a failure, it raises if the file is no longer the one first seen."""
        try:
            file = self._absolute.open("rb") if buffered else FileIO(self._absolute)
        except FileNotFoundError:
            raise self._changed() from None
        with file:
            try:
                yield file
            finally:
                if _version(os.fstat(file.fileno())) != self._version:
                    raise self._changed()

    def read_into(self, target: memoryview, offset: int) -> bool:
        """Fills the target from an offset, unbuffered, and returns whether the file was long enough."""
        with self.opened(buffered=False) as file:
            file.seek(offset)
            while target and (count := file.readinto(target)):
                target = target[count:]
        return not target

    def require_unchanged(self) -> None:
        with self.opened():
            pass

    def _changed(self) -> NetcapError:
        return NetcapError(
            f"{self.path.name} changed while it was read", "Wait until it is saved, or measure a copy, and run again."
        )
