"""Blocks as HTML: a page that needs no other file and no script, or a part of a notebook."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from importlib.resources import files

from netcap.reporters.document import Block, Bullets, Folded, Heading, Paragraph, Picture, Table
from netcap.reporters.fitting import within
from netcap.reporters.svg import escaped

_MOST_BYTES = 1_900_000
_UNBROKEN = 26
_HEAD = (
    '<!DOCTYPE html><html lang="en"><meta charset="utf-8">',
    '<meta name="viewport" content="width=device-width, initial-scale=1">',
    '<meta name="color-scheme" content="light dark">',
)


def page(blocks: Iterable[Block]) -> Iterator[str]:
    def whole(blocks: list[Block]) -> Iterator[str]:
        title = next((f"netcap: {block.text}" for block in blocks if isinstance(block, Heading)), "netcap")
        yield from (*_HEAD, f"<title>{escaped(title)}</title>", '<body class="netcap-page">')
        yield from (*_styled(blocks), "</body></html>")

    return within(_MOST_BYTES, blocks, whole)


def fragment(blocks: Iterable[Block]) -> str:
    return "\n".join(within(_MOST_BYTES, blocks, _styled))


def _styled(blocks: Iterable[Block]) -> Iterator[str]:
    style = files("netcap.reporters").joinpath("style.css").read_text(encoding="utf-8")
    # The further classes keep Jupyter from reading a name with $ as a formula.
    yield f'<div class="netcap tex2jax_ignore mathjax_ignore"><style>{style}</style>'
    yield from (*_elements(blocks), "</div>")


def _elements(blocks: Iterable[Block]) -> Iterator[str]:
    for block in blocks:
        match block:
            case Heading(text, minor):
                yield f"<h2>{escaped(text)}</h2>" if minor else f"<h1>{escaped(text)}</h1>"
            case Paragraph(text, tone):
                yield f'<p class="{tone}">{escaped(text)}</p>'
            case Bullets(title, items):
                yield f"<h2>{escaped(title)}</h2><ul>" if title else "<ul>"
                yield from (*(f"<li>{escaped(item)}</li>" for item in items), "</ul>")
            case Table():
                yield from _table(block)
            case Folded(title, inner):
                yield from (f"<details><summary>{escaped(title)}</summary>", *_elements(inner), "</details>")
            case Picture(draw):
                if picture := draw():
                    yield f"<figure>{picture}</figure>"


def _table(table: Table) -> Iterator[str]:
    def row(tag: str, cells: Iterable[str]) -> str:
        classes = (' class="number"' if column.numeric else "" for column in table.columns)
        return "".join(f"<{tag}{kind}>{escaped(text)}</{tag}>" for kind, text in zip(classes, cells, strict=True))

    rows = list(table.rows)
    # Short names are never broken. On a narrow screen, a last column of words goes below the others.
    unbroken = min(_UNBROKEN, max((len(cells[0]) for cells in rows), default=0))
    layout = "wordy" if len(table.columns) > 2 and not table.columns[-1].numeric else ""
    yield f'<div class="wide"><table class="{layout}" style="--name:{unbroken + 0.5}ch">'
    yield f"<tr>{row('th', (column.title for column in table.columns))}</tr>".replace("_", "_<wbr>")
    yield from (f"<tr>{row('td', cells)}</tr>" for cells in rows)
    yield "</table></div>"
