"""A list of steps that gives a checkpoint its graph, and the TOML file that holds one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from netcap import limits
from netcap.errors import NetcapError, suggestion
from netcap.files import read_toml
from netcap.options import Shape
from netcap.values import parse_shape, texts
from netcap.weights.stored import StoredFile

Step = dict[str, Any]

UNDECIDED = "?"
_KEYS = ("input_shape", "layers", "outputs", "ignore")


@dataclass(frozen=True)
class Architecture:
    # What an error in a step is said to be in.
    origin: str
    steps: Sequence[Step]
    input_shape: Shape | None = None
    outputs: Sequence[str] = ()
    ignore: Sequence[str] = ()
    notes: Sequence[str] = ()
    # What was guessed, if anything was.
    assumption: str | None = None
    files: Sequence[StoredFile] = ()


def refuse_undecided(table: Step) -> None:
    for key, value in table.items():
        if key != "layers" and UNDECIDED in (value if isinstance(value, list) else [value]):
            raise NetcapError(
                f'{key} is still "{UNDECIDED}"',
                "The tensors do not decide it; fill it in from the model's source code.",
            )


def read_architecture(path: Path) -> Architecture:
    file = StoredFile(path)
    with file.opened():
        content = read_toml(path)
    try:
        if unknown := [key for key in content if key not in _KEYS]:
            raise NetcapError(f"unknown key {unknown[0]!r}", suggestion(unknown[0], _KEYS))
        refuse_undecided(content)
        steps = content.get("layers")
        if not steps or not isinstance(steps, list) or not all(isinstance(step, dict) for step in steps):
            raise NetcapError("it has no list of layers", 'Write layers = [{ op = "linear", weights = "fc" }, ...].')
        limits.NODES.check(len(steps), "it")
        return Architecture(
            str(path),
            steps,
            parse_shape(content["input_shape"]) if "input_shape" in content else None,
            texts("outputs", content.get("outputs", [])),
            texts("ignore", content.get("ignore", [])),
            [f"The graph is the one that {path.name} describes."],
            files=[file],
        )
    except NetcapError as error:
        raise error.within(str(path)) from None
