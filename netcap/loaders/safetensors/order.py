"""The order in which layers fit together by their shapes, given that names which differ only in numbers keep theirs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from netcap.errors import NetcapError, listed
from netcap.loaders.safetensors.names import numbering

_MOST_STATES = 200_000


@dataclass(frozen=True)
class _Start:
    """The first layers of an order, and whether another order of the same layers ends at the same width."""

    layer: str
    before: _Start | None
    ambiguous: bool


def only_order(widths: Mapping[str, tuple[int, int]]) -> list[str]:
    """Each layer has the widths (out, in)."""
    by_stem: dict[str, list[str]] = defaultdict(list)
    for layer in sorted(widths, key=numbering):
        by_stem[numbering(layer)[0]].append(layer)
    sequences = list(by_stem.values())
    ambiguity = NetcapError(f"neither names nor shapes give the order of the layers {listed(widths)}")
    if len(set(map(numbering, widths))) < len(widths):
        raise ambiguity

    # A state is how many layers of each sequence are placed, and the width at the end.
    states: dict[tuple[tuple[int, ...], int | None], _Start | None] = {((0,) * len(sequences), None): None}
    visited = 0
    for _ in widths:
        previous, states = states, {}
        for (placed, width), start in previous.items():
            visited += len(sequences)
            if visited > _MOST_STATES:
                raise ambiguity
            for i, sequence in enumerate(sequences):
                if placed[i] < len(sequence) and width in (None, widths[layer := sequence[placed[i]]][1]):
                    state = ((*placed[:i], placed[i] + 1, *placed[i + 1 :]), widths[layer][0])
                    states[state] = _Start(layer, start, state in states or bool(start and start.ambiguous))
    if not states:
        raise NetcapError(f"the shapes of the layers {listed(widths)} do not form one chain")
    end, *others = states.values()
    if others or (end and end.ambiguous):
        raise ambiguity
    order = []
    while end:
        order.append(end.layer)
        end = end.before
    return order[::-1]
