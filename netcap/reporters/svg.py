"""The elements of the pictures in HTML. Widths are percentages, so a picture fits any screen with text of one size."""

from __future__ import annotations

import html
from collections.abc import Callable, Iterable

from netcap.reporters.document import abridged, printable

Cut = Callable[[str, int], str]

_LONGEST_TIP = 120


def escaped(text: str) -> str:
    """Text for HTML, in ASCII, so that the page is right whatever encoding the shell gives it."""
    plain = html.escape(printable(text), quote=False).replace("##", "#&#35;")
    return plain.encode("ascii", "xmlcharrefreplace").decode()


def figure(caption: str, height: float, parts: Iterable[str], widest: float, narrowest: float = 0) -> str:
    size = f'width="100%" height="{height:g}" style="max-width:{widest:g}px;min-width:{narrowest:g}px"'
    return f"<figcaption>{escaped(caption)}</figcaption><svg {size}>{''.join(parts)}</svg>"


def text(x: str, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y:g}" class="{style}">{escaped(words)}</text>'


def name(x: str, y: float, words: str, narrow: int, wide: int, style: str = "", cut: Cut = abridged) -> str:
    """A name from a user's file, cut to the number of characters that a narrow or a wide screen has room for."""
    words = printable(words)
    if len(words) <= narrow:
        return text(x, y, words, f"name {style}")
    sizes = (("if-narrow", narrow), ("if-wide", wide))
    return "".join(text(x, y, cut(words, most), f"name {screen} {style}") for screen, most in sizes)


def bar(left: float, y: float, width: float, height: float, style: str, tip: str = "", opacity: float = 1) -> str:
    """A rectangle whose `left` and `width` are percentages."""
    place = f'x="{left:.4g}%" y="{y:g}" width="{width:.4g}%" height="{height:g}"'
    title = f"<title>{escaped(abridged(tip, _LONGEST_TIP))}</title>" if tip else ""
    return f'<rect {place} class="{style}" opacity="{opacity:g}">{title}</rect>'
