"""μ, γ and φ, from a profile."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from netcap.analyzers.profile import Profile
from netcap.graph.logs import log_norm
from netcap.quantity import Quantity


def log_mu(profile: Profile, norms: Sequence[float]) -> float:
    return float(log_norm(np.array(norms), profile.options.q))


def _log_gamma(profile: Profile, norms: Sequence[float]) -> float:
    q = profile.options.q
    # n carry units of norm 1 have the ℓq norm n^(1/q).
    levels = [[np.log(float(carried)) / q] if carried else [] for carried in profile.layering.carried]
    for each, norm in zip(profile.layers, norms, strict=True):
        levels[each.layer.level].append(norm)
    return sum(level[0] if len(level) == 1 else float(log_norm(np.array(level), q)) for level in levels[1:])


def measures(profile: Profile) -> dict[str, Quantity | None]:
    logs: dict[str, float | None] = {}
    for suffix, norms, phi in (
        ("", [each.norm for each in profile.layers], profile.phi),
        ("_with_bias", [each.norm_with_bias for each in profile.layers], profile.phi_with_bias),
    ):
        logs["mu" + suffix] = log_mu(profile, norms)
        logs["gamma" + suffix] = _log_gamma(profile, norms)
        logs["phi" + suffix] = phi.total
        logs["phi_max" + suffix] = phi.largest
    logs |= {"lipschitz": profile.lipschitz, "nu": profile.nu}
    return {name: None if log is None else Quantity(float(log)) for name, log in logs.items()}
