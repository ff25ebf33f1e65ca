"""μ, γ, φ and their kin, which every report has. All come from one walk over the weights."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from netcap.analyzers.flow import Flow
from netcap.analyzers.measures.entry import Measure, add, measure

if TYPE_CHECKING:
    from netcap.analyzers.subject import Subject


def _mu(subject: Subject, with_bias: bool) -> float:
    return subject.survey.norm_of_all_units(with_bias)


def _gamma(subject: Subject, with_bias: bool) -> float:
    return sum(subject.survey.norms_of_levels(with_bias))


def _paths(subject: Subject, with_bias: bool) -> Flow:
    return Flow(subject.options.p, with_bias=with_bias)


def _phi(subject: Subject, with_bias: bool) -> float:
    return subject.survey.at_outputs[_paths(subject, with_bias)].total


def _phi_max(subject: Subject, with_bias: bool) -> float:
    return subject.survey.at_outputs[_paths(subject, with_bias)].largest


_TWINS: list[tuple[str, str, Callable[..., float], Callable[..., Flow] | None]] = [
    ("mu", "group norm: the q-norm of all units' norms", _mu, None),
    ("gamma", "product of the group norms at each depth", _gamma, None),
    ("phi", "path norm: p-norm of the paths' products", _phi, _paths),
    ("phi_max", "path norm of the largest single output", _phi_max, _paths),
]
for _with_bias in (False, True):
    for _key, _meaning, _compute, _flow in _TWINS:
        add(
            Measure(
                f"{_key}_with_bias" if _with_bias else _key,
                f"{_key}, with each bias as one more weight" if _with_bias else _meaning,
                partial(_compute, with_bias=_with_bias),
                reported="always",
                flow=_flow and partial(_flow, with_bias=_with_bias),
            )
        )

_SLOPES = Flow(1.0, gain=lambda function: function.largest_slope, pools_take_largest=True)


@measure(
    "Lipschitz bound, in the max norm",
    conditions=(lambda subject: subject.layering.why_no_bound,),
    reported="always",
    flow=lambda subject: _SLOPES,
)
def lipschitz(subject: Subject) -> float:
    return subject.survey.at_outputs[_SLOPES].largest


def _shallow_relu_chain(subject: Subject) -> str | None:
    functions = [layer.function for layer in subject.layering.computed]
    shallow = not subject.why_not_chain and len(functions) == 2 and functions[0]
    if shallow and all(function.is_relu for function in functions if function):
        return None
    return "it needs a ReLU chain of depth 2"


_FROM_NORMS = Flow(1.0, from_norms=True)


@measure(
    "convex neural network norm",
    conditions=(_shallow_relu_chain,),
    reported="always",
    flow=lambda subject: _FROM_NORMS,
)
def nu(subject: Subject) -> float:
    return subject.survey.at_outputs[_FROM_NORMS].largest
