"""State dicts and architecture files for tests."""

import numpy as np
import pytest

import netcap
from tests.support.nets import values_of

NORM_LEAVES = ("weight", "bias", "running_mean", "running_var")


def state_of(names, layers):
    pairs = zip(names, layers, strict=True)
    return {f"{n}.{leaf}": np.float32(v) for n, (w, b) in pairs for leaf, v in (("weight", w), ("bias", b))}


def norm_state(name, width, leaves=NORM_LEAVES):
    values = np.random.default_rng(width).uniform(0.001, 0.1, (4, width)).astype(np.float32)
    return {f"{name}.{leaf}": row for leaf, row in zip(leaves, values, strict=True)}


def arch_file(folder, *steps, **keys):
    lines = [f"{key} = {value}" for key, value in keys.items()]
    path = folder / "arch.toml"
    path.write_text("\n".join([*lines, "layers = [", *(f"{{ {step} }}," for step in steps), "]"]))
    return path


def assert_same_network(model, reference, **options):
    for p, q in ((1, "inf"), (2, 3)):
        report, expected = netcap.analyze(model, p, q, **options), netcap.analyze(reference, p, q)
        assert values_of(report) == pytest.approx(values_of(expected), rel=1e-5)
    return report
