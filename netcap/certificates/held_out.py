"""The method `held_out`: Clopper and Pearson's limit, for examples that had no part in making the network."""

from __future__ import annotations

from dataclasses import replace

from netcap.certificates.binomial import clopper_pearson_limit
from netcap.certificates.problem import Problem
from netcap.certificates.result import Certificate

_ASSUMPTION = (
    "You stated that these examples had no part in training or choosing the network (--held-out). netcap cannot check "
    "that, and on training data the result is wrong."
)


def certificate(problem: Problem) -> Certificate:
    errors = int(problem.wrong.sum())
    share, limit = errors / problem.examples, clopper_pearson_limit(errors, problem.examples, problem.delta)
    return replace(problem.certificate("held_out", share, 0.0, limit - share), assumptions=(_ASSUMPTION,))
