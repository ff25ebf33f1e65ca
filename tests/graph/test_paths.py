"""What a report says about the size of the output."""

import numpy as np
import pytest

import netcap
from tests.support.gated_dags import GatedDag
from tests.support.nets import chain


def says_phi_is_no_bound(model, **options):
    return any("phi does not bound the size of the output" in note for note in netcap.analyze(model, **options).notes)


@pytest.mark.parametrize(
    ("activation", "expected"),
    [("Sigmoid", True), ("Softplus", True), ("HardSigmoid", True), ("Relu", False), ("Tanh", False), ("Elu", False)],
)
def test_a_note_names_units_that_are_not_0_at_0(activation, expected):
    assert says_phi_is_no_bound(chain([[1e-3]], [[2]], activation=activation)) == expected


def test_the_sigmoid_of_a_gate_lies_on_no_path():
    assert not any(says_phi_is_no_bound(GatedDag(seed).model) for seed in range(5))


def test_a_checkpoint_gets_the_note_too(tmp_path):
    arch = tmp_path / "arch.toml"
    arch.write_text(
        "input_shape = [1, 1]\n"
        'layers = [{ op = "linear", weights = "a" }, { op = "sigmoid" }, { op = "linear", weights = "b" }]'
    )
    assert says_phi_is_no_bound({"a.weight": np.ones((1, 1)), "b.weight": np.ones((1, 1))}, arch=arch)
