"""Finds, for each stored tensor of a model, the same one in another model, and says what to do if there is none."""

from __future__ import annotations

import glob
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import filter as matching_names

from netcap.errors import NetcapError, listed
from netcap.options import NO_GRAPH, Options, is_ignored, plain_prefix
from netcap.report import ComparableTensor

Tensors = Sequence[ComparableTensor]

# Older checkpoints name a normalization's parameters so.
_OLD_LEAVES = {"gamma": "weight", "beta": "bias"}
_BY_ORDER = "The tensors' names differ, so they were matched by order. All their shapes agree."
_CONVERTED = (
    "For a converted copy, whose tensors do not match, limit the ratio of `layers`, or `output_drift` with --data."
)


class Pairing:
    """By name, or for two ONNX files also by order. `formats` are those of the two models."""

    def __init__(self, own: Tensors, old: Tensors, formats: tuple[str, str]) -> None:
        self.own, self.old, self.formats = own, old, formats
        self.warning: str | None = None
        ours, theirs = _by_key(own), _by_key(old)
        self.pairs = list(dict.fromkeys((tensor, theirs[key]) for key, tensor in ours.items() if key in theirs))
        in_order = [each.shape for each in own] == [each.shape for each in old]
        if formats == ("onnx", "onnx") and in_order and self.faults():
            self.pairs, self.warning = list(zip(own, old, strict=True)), _BY_ORDER

    def faults(self) -> dict[str, list[ComparableTensor]]:
        """The tensors that cannot be compared, under the reason."""
        ours, theirs = {pair[0] for pair in self.pairs}, {pair[1] for pair in self.pairs}
        # A tied weight is not at fault for one of its names, if it has a partner under another.
        sound = {each for pair in self.pairs if pair[0].shape == pair[1].shape for each in pair}
        unlike = [pair for pair in self.pairs if pair[0].shape != pair[1].shape]
        found = {
            "new": [each for each in self.own if each not in ours],
            "missing": [each for each in self.old if each not in theirs],
            "of another shape": [each for pair in unlike for each in [t for t in pair if t not in sound] or pair],
        }
        return {reason: tensors for reason, tensors in found.items() if tensors}

    def require_complete(self, options: Options, other: str) -> None:
        """Raises unless every tensor has a partner, and some hold numbers. `other` names the other model."""
        if faults := self.faults():
            named = [f"{why}: {listed(dict.fromkeys(repr(t.name) for t in each))}" for why, each in faults.items()]
            raise NetcapError(f"its tensors do not match those of {other} ({'; '.join(named)})", self._remedy(options))
        if other_digest := [repr(own.name) for own, old in self.pairs if own.digest != old.digest]:
            raise NetcapError(
                f"the text, or the entries beyond ±1e30, of {listed(other_digest)} differ from those of {other}",
                "In a weight, such entries mean that training has diverged. If it is a mask or a table of labels, and "
                "the change is meant, record the model anew, or leave the tensor out with --ignore.",
            )
        if not any(own.sketch for own, _ in self.pairs):
            raise NetcapError(
                "the model has no stored tensor to compare", "Check --prefix and --ignore, or limit output_drift."
            )

    def is_another_model(self) -> bool:
        """Whether too little matches for --ignore to be a remedy."""
        faulty = {each for tensors in self.faults().values() for each in tensors}
        # A converted copy may share all its biases, so the matrices decide if there are any.
        own, old = ([each for each in tensors if each.is_matrix] or tensors for tensors in (self.own, self.old))
        return 2 * sum(each not in faulty for each in own) < min(len(own), len(old))

    def ignore_patterns(self) -> list[str]:
        """Few patterns that leave out the faulty tensors, and no others."""
        faulty = {each.name: None for tensors in self.faults().values() for each in tensors}
        kept = [each.name for each in (*self.own, *self.old) if each.name not in faulty]
        patterns: list[str] = []
        for name in faulty:
            if not is_ignored(name, patterns):
                patterns.append(next(each for each in _patterns_for(name) if not matching_names(kept, each)))
        return patterns

    def prefix(self) -> str | None:
        """Under which the model holds the other's tensors, as after a head was put around it."""
        theirs = _by_key(self.old)
        splits = [(key[:i], key[i + 1 :]) for key in _by_key(self.own) for i, c in enumerate(key) if c == "."]
        for prefix, count in Counter(start for start, rest in splits if rest in theirs).most_common(1):
            return prefix if 2 * count > len(self.old) else None
        return None

    def _remedy(self, options: Options) -> str:
        if self.is_another_model():
            if prefix := self.prefix():
                whole = json.dumps(f"{plain_prefix(options.prefix)}.{prefix}".lstrip("."))
                return f"They lie under a prefix here: set prefix = {whole} (--prefix). The others then go unchecked."
            return _CONVERTED
        line = ignore_line(options, self.formats[0], self.ignore_patterns())
        advice = (
            f"If that is meant, as where fine-tuning adds a head, set {line} (or --ignore for each). Those tensors "
            "then go unchecked, so make the first fine-tuning that you accept the reference."
        )
        return f"{advice} {_CONVERTED}" if "onnx" in self.formats else advice


def ignore_line(options: Options, model_format: str, patterns: Sequence[str]) -> str:
    """What a budget needs to leave these out as well."""
    line = f"ignore = {json.dumps([*options.ignore, *patterns], ensure_ascii=False)}"
    return f'arch = "{NO_GRAPH}" and {line}' if ignoring_breaks_graph(options, model_format) else line


def ignoring_breaks_graph(options: Options, model_format: str) -> bool:
    """A checkpoint's graph is built from the tensors that are not ignored."""
    return options.has_graph and model_format in ("safetensors", "state_dict")


def _by_key(tensors: Tensors) -> dict[str, ComparableTensor]:
    named = {key: tensor for tensor in tensors for key in (tensor.key, *tensor.tied)}
    result = {}
    for key, tensor in named.items():
        module, dot, leaf = key.rpartition(".")
        usual = module + dot + _OLD_LEAVES.get(leaf, leaf)
        result[key if usual in named else usual] = tensor
    return result


def _patterns_for(name: str) -> Iterator[str]:
    """From the widest to the name alone."""
    parts = glob.escape(name).split(".")
    for pattern in [".".join([*parts[:count], "*"]) for count in range(1, len(parts))] + [".".join(parts)]:
        yield re.sub(r"(?<=\.)[0-9]+(?=\.)", "*", pattern)
        yield pattern
