"""Reads the boxes of inputs from a VNN-LIB property. What it says of the outputs is left out."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from netcap.errors import NetcapError
from netcap.limits import SizeLimit
from netcap.weights.tensors import Array

NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"

_BOXES = SizeLimit(256, "boxes", "Split the property into several files, or give one box around all of them.")
_LIMITS = SizeLimit(2**22, "limits in all its boxes", _BOXES.remedy)
_TOKENS = SizeLimit(2**21, "words or more in one command", "Give each limit an `assert` of its own.")
_NESTING = SizeLimit(64, "levels of nesting", "List the conditions of an `and` or an `or` side by side.")
_TOKEN = re.compile(r';.*|[()]|"[^"]*"|\|[^|]*\||[^\s();]+')
_VARIABLE = re.compile(r"([XY])_([0-9]{1,9})")
_WITHOUT_EFFECT = ("set-logic", "set-info", "set-option", "check-sat", "get-model", "exit")
# A strict comparison has the same bound on the slope as the closed one.
_COMPARISONS = {"<=": (True,), "<": (True,), ">=": (False,), ">": (False,), "=": (True, False)}
_FORM = "Limit each input by numbers, as in (assert (<= X_0 0.5)), and join such limits with `and` and `or`."

# The limits of one box, by the input's index and by whether it is the upper one.
_Limits = dict[tuple[int, bool], float]


class _Expression(NamedTuple):
    """A word, or a list in parentheses."""

    line: int
    word: str
    items: list[_Expression]

    @property
    def head(self) -> str:
        return self.items[0].word if self.items else ""

    def words(self) -> Iterator[_Expression]:
        if self.word:
            yield self
        for item in self.items:
            yield from item.words()

    def mentions(self, letter: str) -> bool:
        return any(each.word.startswith(f"{letter}_") for each in self.words())

    def fault(self, cause: str, remedy: str = _FORM) -> NetcapError:
        return NetcapError(f"line {self.line}: {cause}", remedy)


def parse_vnnlib(text: str, inputs: int) -> tuple[Array, Array, bool]:
    """The lower and the upper limits, with a row for each box, and whether the property speaks of outputs too.

    A limit that it does not give is infinite.
    """
    boxes: list[_Limits] = [{}]
    declared, has_outputs = set(), False
    for command in _commands(text):
        if command.head in ("declare-const", "declare-fun") and len(command.items) > 2:
            if (index := _input_index(command.items[1], inputs)) is not None:
                declared.add(index)
        elif command.head == "assert" and len(command.items) == 2:
            boxes = _intersections(boxes, _boxes(command.items[1], inputs), command)
            has_outputs = has_outputs or command.mentions("Y")
        elif command.head not in _WITHOUT_EFFECT:
            raise command.fault(
                f"this is no declaration of a variable and no assertion of one condition: ({command.head[:40]} ...)",
                "netcap reads VNN-LIB 1.0, with (declare-const X_0 Real) and (assert (<= X_0 0.5)).",
            )
    if declared and max(declared) < inputs - 1:
        raise NetcapError(
            f"it declares the inputs up to X_{max(declared)}, but the model's are X_0 to X_{inputs - 1}",
            "Check that the property belongs to this model.",
        )
    lower, upper = np.full((len(boxes), inputs), -np.inf), np.full((len(boxes), inputs), np.inf)
    for row, box in enumerate(boxes):
        for (index, is_upper), limit in box.items():
            (upper if is_upper else lower)[row, index] = limit
    return lower, upper, has_outputs


def _commands(text: str) -> Iterator[_Expression]:
    unclosed: list[_Expression] = []
    tokens = 0
    for number, line in enumerate(text.split("\n"), start=1):
        for match in _TOKEN.finditer(line):
            token, tokens = match[0], tokens + 1 if unclosed else 0
            _TOKENS.check(tokens, "the property")
            if token == "(":
                unclosed.append(_Expression(number, "", []))
                _NESTING.check(len(unclosed), f"line {number}")
            elif token.startswith(";"):
                continue
            elif not unclosed:
                cause = f"line {number}: {token[:40]!r} stands outside any parentheses"
                raise NetcapError(cause, "Remove it, or begin a comment with a semicolon.")
            elif token != ")":
                unclosed[-1].items.append(_Expression(number, token, []))
            elif len(unclosed) > 1:
                unclosed[-2].items.append(unclosed.pop())
            else:
                yield unclosed.pop()
    if unclosed:
        raise unclosed[0].fault("a parenthesis is never closed", "Close it, or check that the file is whole.")


def _input_index(name: _Expression, inputs: int) -> int | None:
    """None for an output."""
    match = _VARIABLE.fullmatch(name.word)
    if not match:
        raise name.fault(f"{name.word[:40]!r} is no input or output", "Name them X_0, X_1, ... and Y_0, Y_1, ...")
    if match[1] == "X" and int(match[2]) >= inputs:
        cause = f"there is an input {name.word}, but the model's are X_0 to X_{inputs - 1}"
        raise name.fault(cause, "Check that the property belongs to this model.")
    return int(match[2]) if match[1] == "X" else None


def _boxes(condition: _Expression, inputs: int) -> list[_Limits]:
    """The condition holds only within one of them."""
    operands = condition.items[1:]
    if condition.head == "and":
        boxes: list[_Limits] = [{}]
        for operand in operands:
            boxes = _intersections(boxes, _boxes(operand, inputs), condition)
        return boxes
    if condition.head == "or" and operands:
        # Branches that differ only in their outputs are one box.
        distinct = {frozenset(box.items()): box for operand in operands for box in _boxes(operand, inputs)}
        return list(distinct.values())
    if condition.mentions("Y") and not condition.mentions("X"):
        return [{}]
    if condition.head not in _COMPARISONS or len(operands) < 2:
        raise condition.fault("this condition is no box")
    boxes = [{}]
    for left, right in pairwise(operands):
        input_is_left = left.mentions("X")
        name, number = (left, right) if input_is_left else (right, left)
        if not name.word or number.mentions("X") or number.mentions("Y"):
            raise condition.fault("this condition is no box: it does not compare one input with a number")
        if not name.mentions("X"):
            raise condition.fault(f"neither {left.word[:40]!r} nor {right.word[:40]!r} is an input such as X_0")
        index = _input_index(name, inputs)
        assert index is not None
        limits = {(index, rises == input_is_left): _number(number) for rises in _COMPARISONS[condition.head]}
        boxes = _intersections(boxes, [limits], condition)
    return boxes


def _number(term: _Expression) -> float:
    if re.fullmatch(NUMBER, term.word):
        return float(term.word)
    match term.head, [_number(item) for item in term.items[1:]]:
        case "-", [value]:
            return -value
        case "/", [numerator, denominator] if 0 < abs(denominator) < math.inf:
            return numerator / denominator
    shown = repr(term.word[:40]) if term.word else f"({term.head[:40]} ...)"
    raise term.fault(f"{shown} is no number", "Write it like 0.5, -0.5, 5e-1, (- 0.5) or (/ 1 2).")


def _intersections(firsts: list[_Limits], seconds: list[_Limits], condition: _Expression) -> list[_Limits]:
    """Of each first box with each second one. It may change the first boxes."""
    count, subject = len(firsts) * len(seconds), f"the property, at line {condition.line},"
    _BOXES.check(count, subject)
    _LIMITS.check(count * (max(map(len, firsts)) + max(map(len, seconds))), subject)
    boxes = []
    for first in firsts:
        for second in seconds:
            boxes.append(box := first if len(seconds) == 1 else dict(first))
            for (index, is_upper), limit in second.items():
                box[index, is_upper] = (min if is_upper else max)(limit, box.get((index, is_upper), limit))
    return boxes
