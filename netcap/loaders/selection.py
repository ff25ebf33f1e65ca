"""Takes wrappers such as `module.` off the names of tensors, and selects tensors by --prefix and --ignore."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence

from netcap.errors import NetcapError, listed, suggestion
from netcap.options import is_ignored, plain_prefix

_WRAPPERS = ("module.", "_orig_mod.", "params.", "batch_stats.")
# torch.compile, FSDP and activation checkpointing also wrap single submodules.
_INNER_WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")


class NothingUnderPrefix(NetcapError):
    """No tensor's name starts with --prefix."""


def _spellings(stored: str) -> Iterator[str]:
    """The dotted name, then the name without each of its leading wrappers in turn, and then without any."""
    name = stored.replace("/", ".").removesuffix(":0")
    yield name
    while name.startswith(_WRAPPERS):
        name = name.partition(".")[2]
        yield name
    if _INNER_WRAPPERS.search(name):
        yield from _spellings(_INNER_WRAPPERS.sub("", name))


def plain(stored: str) -> str:
    """A stored name with dots, and without the wrappers that frameworks add."""
    return [*_spellings(stored)][-1]


def select(
    stored: Collection[str], prefix: str | None, ignore: Sequence[str], option: str = "--ignore"
) -> tuple[dict[str, str], list[str]]:
    """The plain name of each chosen tensor, by its stored name, and notes."""
    names, notes = {name: plain(name) for name in stored}, []
    if prefix:
        names = _under(prefix, stored)
        notes.append(f"--prefix {prefix} kept {len(names)} of the {len(stored)} tensors.")
    ignored = [name for name in names if is_ignored(name, ignore)]
    if ignore:
        notes.append(f"{option} {' '.join(ignore)} left out {listed(ignored) or 'nothing'}.")
    for name in ignored:
        del names[name]
    return names, notes


def _under(prefix: str, stored: Collection[str]) -> dict[str, str]:
    start = plain_prefix(prefix) + "."
    names = {
        name: plain(spelling.removeprefix(start))
        for name in stored
        for spelling in _spellings(name)
        if spelling.startswith(start)
    }
    if not names:
        tops = dict.fromkeys(plain(name).partition(".")[0] for name in stored)
        raise NothingUnderPrefix(f"no tensor lies under --prefix {prefix}", suggestion(prefix, tops))
    return names
