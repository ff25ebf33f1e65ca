"""What all plots share: the file, axes for numbers beyond float64, and labels that fit. They use matplotlib."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from netcap.files import write_whole
from netcap.quantity import Quantity
from netcap.reporters.document import abridged, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

# In inches: the text's width on a page, and the height of a row that has a name.
WIDTH, ROW = 7.0, 0.14
MOST_NAMED = 60
# These leave out the date, so that the same reports give the same bytes.
METADATA = {".png": {"Software": None}, ".svg": {"Date": None}, ".pdf": {"CreationDate": None}}
_STYLE: Any = {
    # Names are text, not formulas.
    "text.parse_math": False,
    "text.usetex": False,
    "svg.hashsalt": "netcap",
    "svg.fonttype": "none",
    # Publishers refuse the default, Type 3.
    "pdf.fonttype": 42,
    "font.size": 8,
    "axes.titlesize": 9,
    "figure.titlesize": 9,
    "figure.labelsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "figure.constrained_layout.w_pad": 0.08,
}


@contextmanager
def figure_for(path: Path, height: float, title: str) -> Iterator[Figure]:
    """A figure to draw on, which is then written whole."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # A glyph that the font lacks is drawn as a box.
        warnings.simplefilter("ignore", UserWarning)
        figure = Figure(figsize=(WIDTH, height), layout="constrained")
        figure.suptitle(title)
        yield figure
        picture, suffix = io.BytesIO(), path.suffix.lower()
        figure.savefig(picture, format=suffix[1:], dpi=200, bbox_inches="tight", metadata=METADATA[suffix])
    write_whole(path, picture.getvalue())


def short_label(name: str, longest: int = 50) -> str:
    return abridged(printable(name), longest)


def model_labels(paths: Sequence[str]) -> list[str]:
    """Labels that tell models apart. Long paths keep the part in which they differ."""
    if max(map(len, paths)) > 40 and len(set(paths)) > 1:
        parts = [path.split("/") for path in paths]
        start, end = (_shared([each[::step] for each in parts]) for step in (1, -1))
        paths = ["/".join(each[start : len(each) - end]) or each[-1] for each in parts]
    return [short_label(path) for path in paths]


def _shared(parts: Sequence[Sequence[str]]) -> int:
    return next((place for place, texts in enumerate(zip(*parts, strict=False)) if len(set(texts)) > 1), 0)


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """Names every row, from the top down."""
    axes.set_yticks(range(len(names)), [short_label(name) for name in names], fontsize=7)
    axes.set_ylim(len(names) - 0.4, -0.6)


def logs_of(values: Sequence[Quantity | None]) -> list[float]:
    return [math.nan if value is None or value.log10 is None else value.log10 for value in values]


def label_logs(axis: Axis, quantity: str) -> None:
    """Labels an axis on which base-10 logarithms were drawn with the numbers that they stand for."""
    from matplotlib.ticker import FixedLocator, MaxNLocator

    low, high = axis.get_view_interval()
    if high - low > 2.5:
        axis.set_major_locator(MaxNLocator(6, integer=True))
    elif high - low > 0.5:
        decades, factors = (
            range(math.floor(low), math.ceil(high)),
            (1, 2, 5) if high - low > 1.2 else (1, 1.5, 2, 3, 5, 7),
        )
        axis.set_major_locator(FixedLocator([d + math.log10(m) for d in decades for m in factors]))
    else:
        round_numbers = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(10 ** (low % 1), 10 ** (low % 1 + high - low))
        axis.set_major_locator(FixedLocator([math.floor(low) + math.log10(m) for m in round_numbers if m > 0]))
    axis.set_major_formatter(lambda log10, _: Quantity.from_log10(log10).text(5 if high - low > 0.001 else 9))
    axis.set_label_text(f"{quantity} (log scale)")
