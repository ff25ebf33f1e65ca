"""The one rule for which tensor of a model is which of another.

Tensors are paired by their plain names. In a graph, the place decides instead where an exporter numbered a tensor, or
where the two graphs have different names.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from netcap.weights.names import is_numbered

# Older checkpoints name a normalization's parameters so.
_OLD_LEAVES = {"gamma": "weight", "beta": "bias"}

Pair = tuple[int, int]


@dataclass(frozen=True)
class Candidate:
    """What pairing knows of a tensor."""

    # Its plain name, and those of the weights that are tied to it. A subfolder's name comes first, with a slash.
    keys: tuple[str, ...]
    # Its rank in a graph. Only tensors of one `kind`, such as a shape, are paired by that.
    place: int | None = None
    kind: Hashable = None

    @property
    def is_numbered(self) -> bool:
        return self.place is not None and is_numbered(self.keys[0].rpartition("/")[2])


@dataclass(frozen=True)
class Pairing:
    """Pairs of positions in the two lists. A tied weight may be in several, and an unmatched one is in none."""

    pairs: list[Pair]
    # The groups of pairs within which only the order decided.
    by_order: list[list[Pair]]


def pair(own: Sequence[Candidate], old: Sequence[Candidate]) -> Pairing:
    ours, theirs = _without_prefix(_by_key(own), _by_key(old))
    by_order = list(_by_place(own, old, ours, theirs))
    placed = [each for group in by_order for each in group]
    own_placed, old_placed = {i for i, _ in placed}, {j for _, j in placed}
    named = [
        (i, theirs[key])
        for key, i in ours.items()
        if key in theirs and i not in own_placed and theirs[key] not in old_placed
    ]
    return Pairing(sorted({*placed, *named}), by_order)


def _by_key(tensors: Sequence[Candidate]) -> dict[str, int]:
    named = {key: position for position, tensor in enumerate(tensors) for key in tensor.keys}
    result = {}
    for key, position in named.items():
        module, dot, leaf = key.rpartition(".")
        usual = module + dot + _OLD_LEAVES.get(leaf, leaf)
        result[key if usual in named else usual] = position
    return result


def _without_prefix(ours: dict[str, int], theirs: dict[str, int]) -> tuple[dict[str, int], dict[str, int]]:
    """Removes a prefix under which one model holds most of the other's tensors, as after a head was put around it."""
    stripped = _stripped(ours, theirs)
    return stripped, _stripped(theirs, stripped)


def _stripped(keys: dict[str, int], others: dict[str, int]) -> dict[str, int]:
    lacking = others.keys() - keys.keys()
    under: dict[str, Counter[str]] = defaultdict(Counter)
    for key in keys.keys() - others.keys():
        folder, name = _split(key)
        starts = (name[: i + 1] for i, character in enumerate(name) if character == ".")
        under[folder].update(start for start in starts if folder + name.removeprefix(start) in lacking)
    sizes, prefixes = Counter(_split(key)[0] for key in others), {}
    for folder, counts in under.items():
        # Sorted, so that a tie is decided in the same way in every run.
        best = max(sorted(counts), key=counts.__getitem__, default="")
        if 2 * counts[best] > sizes[folder]:
            prefixes[folder] = best

    def plain(key: str) -> str:
        folder, name = _split(key)
        shorter = folder + name.removeprefix(prefixes.get(folder, ""))
        return shorter if shorter in lacking else key

    return {plain(key): position for key, position in keys.items()}


def _split(key: str) -> tuple[str, str]:
    folder, slash, name = key.rpartition("/")
    return folder + slash, name


def _by_place(
    own: Sequence[Candidate], old: Sequence[Candidate], ours: dict[str, int], theirs: dict[str, int]
) -> Iterator[list[Pair]]:
    """For each kind of which both graphs have equally many tensors, and whose names do not say which is which."""
    names = [
        {i: key for key, i in keys.items() if tensors[i].place is not None and not tensors[i].is_numbered}
        for tensors, keys in ((own, ours), (old, theirs))
    ]
    same_names = set(names[0].values()) == set(names[1].values())
    groups: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, tensors in enumerate((own, old)):
        for _, i in sorted((each.place, i) for i, each in enumerate(tensors) if each.place is not None):
            if not (same_names and i in names[side]):
                groups[_split(tensors[i].keys[0])[0], tensors[i].kind][side].append(i)
    for first, second in groups.values():
        own_names, old_names = {names[0].get(i) for i in first}, {names[1].get(j) for j in second}
        if len(first) == len(second) and (None in own_names or own_names != old_names):
            yield list(zip(first, second, strict=True))
