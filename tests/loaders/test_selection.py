"""Wrappers come off the names of tensors."""

import numpy as np
import pytest

import netcap
from netcap.loaders.selection import plain, select


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ("0._orig_mod.weight", "0.weight"),
        ("module._orig_mod.a._orig_mod._checkpoint_wrapped_module.b._fsdp_wrapped_module.bias", "a.b.bias"),
        ("_fsdp_wrapped_module.module.weight", "weight"),
        ("my_orig_mod.module.weight", "my_orig_mod.module.weight"),
    ],
)
def test_plain_names(stored, expected):
    assert plain(stored) == plain(expected) == expected


@pytest.mark.parametrize("prefix", ["0.actor", "0._orig_mod.actor"])
def test_a_prefix_may_leave_out_an_inner_wrapper(prefix):
    assert list(select(["0._orig_mod.actor.weight", "1.weight"], prefix, ())[0].values()) == ["weight"]


@pytest.mark.parametrize("arch", ["chain", "none"])
def test_a_compiled_submodule_matches_the_module_uncompiled(arch):
    first, second = np.ones((3, 2)), np.ones((2, 3))
    compiled = {"0._orig_mod.weight": first, "2.weight": second}
    report = netcap.analyze(compiled, init={"0.weight": first.copy(), "2.weight": second.copy()}, arch=arch)
    assert report.to_dict()["measures"]["distance"]["value"] == 0
