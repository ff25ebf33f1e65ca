"""μ, γ and φ, from a survey."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from netcap.analyzers.survey import NormSurvey
from netcap.engine.logs import log_norm
from netcap.quantity import Quantity


def log_mu(survey: NormSurvey, norms: Sequence[float]) -> float:
    return float(log_norm(np.array(norms), survey.options.q))


def _log_gamma(survey: NormSurvey, norms: Sequence[float]) -> float:
    q = survey.options.q
    # n carry units of norm 1 have the ℓq norm n^(1/q).
    levels = [[np.log(float(carried)) / q] if carried else [] for carried in survey.layering.carried]
    for each, norm in zip(survey.layers, norms, strict=True):
        levels[each.layer.level].append(norm)
    return sum(level[0] if len(level) == 1 else float(log_norm(np.array(level), q)) for level in levels[1:])


def measures(survey: NormSurvey) -> dict[str, Quantity | None]:
    logs: dict[str, float | None] = {}
    for suffix, norms, phi in (
        ("", [each.norm for each in survey.layers], survey.phi),
        ("_with_bias", [each.norm_with_bias for each in survey.layers], survey.phi_with_bias),
    ):
        logs["mu" + suffix] = log_mu(survey, norms)
        logs["gamma" + suffix] = _log_gamma(survey, norms)
        logs["phi" + suffix] = phi.total
        logs["phi_max" + suffix] = phi.largest
    logs |= {"lipschitz": survey.lipschitz, "nu": survey.nu}
    return {name: None if log is None else Quantity(float(log)) for name, log in logs.items()}
