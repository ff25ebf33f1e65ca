"""The one exception that netcap raises, and helpers that word its messages."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class NetcapError(Exception):
    """An error for the user, with its cause, its remedy, and the file that it concerns."""

    def __init__(self, cause: str, remedy: str = "", file: str | None = None) -> None:
        super().__init__(cause, remedy, file)
        self.cause, self.remedy, self.file = cause, remedy, file

    @property
    def explanation(self) -> str:
        return f"{self.cause.rstrip('.')}. {self.remedy}".strip()

    def __str__(self) -> str:
        return f"{self.file}: {self.explanation}" if self.file else self.explanation

    def within(self, place: str, remedy: str = "") -> NetcapError:
        """The same error, located in a node, step or budget."""
        return type(self)(f"{place}: {self.cause}", self.remedy or remedy, self.file)


class ShapeError(NetcapError):
    """Shapes or attributes that do not fit together."""


class NoGraph(NetcapError):
    """The model has no graph that netcap can measure. Its stored tensors and its outputs can still be used."""


# The last sentence of every refusal of a graph.
ARCH_NONE = "To measure and gate its stored tensors without a graph, give --arch none."


class Undefined(Exception):
    """Raised by a measure that has no value for this model. Its argument is the reason."""


def reason_of(error: OSError) -> str:
    return (error.strerror or str(error)).lower()


def as_netcap_error(error: BaseException, file: str | None = None) -> NetcapError:
    if isinstance(error, NetcapError):
        kind = NoGraph if isinstance(error, NoGraph) else NetcapError
        return kind(error.cause, error.remedy, error.file or file)
    # The second is how a library fails to load under a memory limit.
    if isinstance(error, MemoryError) or (isinstance(error, ImportError) and "failed to map segment" in str(error)):
        return NetcapError("out of memory", "Use a smaller --input-shape, or a machine with more memory.", file)
    if isinstance(error, OSError):
        other = f": {error.filename}" if error.filename and str(error.filename) != file else ""
        return NetcapError(f"{reason_of(error)}{other}", "Check the path and its rights.", file)
    return NetcapError(
        f"internal error: {type(error).__name__}: {error}",
        "This is a bug in netcap. Run again with --debug, and report the traceback.",
        file,
    )


@contextmanager
def concerning(file: str) -> Iterator[None]:
    """Turn any failure into a NetcapError that names the file."""
    try:
        yield
    except Exception as error:
        raise as_netcap_error(error, file) from error


def refuse_assumption(assumption: str | None, purpose: str) -> None:
    if assumption:
        raise NetcapError(
            f"{purpose} cannot rest on a graph that is only assumed. {assumption}",
            'Confirm a plain ReLU chain with --arch chain (in a budget: arch = "chain"), or give the graph with '
            f"--arch graph.onnx or --arch FILE.toml; `netcap arch` says how. {ARCH_NONE}",
        )


def listed(names: Iterable[object], most: int = 6) -> str:
    words = [str(name) for name in names]
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")


def suggestion(name: object, valid: Iterable[str]) -> str:
    """Suggests the valid name that is nearest to a misspelt one, or else lists the choices."""
    from difflib import get_close_matches

    choices = list(valid)
    nearest = get_close_matches(str(name).lower(), choices, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {listed(choices, 24)}." if choices else ""
