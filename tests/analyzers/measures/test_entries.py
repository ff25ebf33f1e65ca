"""A measure is one entry, and its value acts as a number."""

import csv
import math
import os

import numpy as np
import pytest

import netcap
from netcap.analyzers.analysis import new_subject
from netcap.analyzers.flow import Flow
from netcap.analyzers.measures import ENTRIES
from netcap.analyzers.measures.entry import measure
from netcap.cli.options import measures_help
from netcap.engine import threads
from netcap.loaders import load
from netcap.options import Options
from tests.support.commands import FIXTURES, command, json_of, refusal
from tests.support.nets import Net, chain

CHAIN = FIXTURES / "chain.onnx"


@pytest.fixture
def calls_of_a_new_measure():
    calls = []

    @measure("phi with bias at p = 3", flow=lambda subject: Flow(3, with_bias=True))
    def phi_3(subject):
        calls.append(subject)
        return subject.survey.at_outputs[Flow(3, with_bias=True)].total

    yield calls
    del ENTRIES["phi_3"]


def test_a_new_entry_reaches_every_command_and_costs_nothing_unasked(calls_of_a_new_measure):
    expected = netcap.analyze(CHAIN, 3).measures["phi_with_bias"]
    assert calls_of_a_new_measure == []
    assert "phi_3" in measures_help()
    assert f"{expected}  phi with bias at p = 3" in command("analyze", CHAIN, "--measure", "phi_3").stdout
    (row,) = csv.DictReader(command("analyze", CHAIN, "--measure", "all", "--format", "csv").stdout.splitlines())
    assert float(row["phi_3"]) == pytest.approx(expected.value)
    assert json_of("compare", CHAIN, CHAIN, "--measure", "phi_3")[1]["ratios"]["phi_3"]["value"] == 1
    statuses = [command("check", CHAIN, "--max", f"phi_3={expected.value * k}").exit_code for k in (1.01, 0.99)]
    assert statuses == [0, 1]


def test_a_measure_computes_only_what_it_rests_on():
    subject = new_subject(load(CHAIN, Options()), Options())
    assert ENTRIES["frobenius"](subject) == netcap.analyze(CHAIN, measure="frobenius").measures["frobenius"].ln
    assert not {"layering", "survey", "sample"} & vars(subject).keys()


def test_a_measure_without_what_it_needs_is_refused():
    assert "needs --data" in refusal("analyze", CHAIN, "--measure", "mu_over_margin")
    assert "Did you mean 'margin'" in refusal("analyze", CHAIN, "--measure", "margn")


def test_a_quantity_acts_as_a_number():
    phi = netcap.analyze(chain([[4.0]], [[0.625]])).measures["phi"]
    assert (float(phi), f"{phi:.2f}", f"{phi:>6}", f"{phi}") == (2.5, "2.50", "   2.5", "2.5")
    assert phi == 2.5 == np.float32(2.5)
    assert 2 < phi <= 2.5 < 3
    assert phi >= np.int64(2)
    assert [phi < math.nan, phi >= math.nan, phi == "2.5"] == [False] * 3
    assert sorted([3, phi, 1.0]) == [1.0, 2.5, 3]


def test_also_beyond_the_range_of_float64():
    huge, tiny = netcap.Quantity.from_log10(400.5), netcap.Quantity.from_log10(-400)
    assert 1.7e308 < 10**400 < huge < 10**401
    assert huge < math.inf
    assert 0 < tiny < 5e-324
    assert (f"{huge:.2e}", f"{tiny:.1e}") == ("3.16e+400", "1.0e-400")


def test_the_flat_dict_holds_plain_numbers_and_no_nulls():
    flat = netcap.analyze(chain([[2.0]], [[0.0]], [[1.0]])).to_flat_dict()
    assert {type(value) for value in flat.values()} == {float}
    assert (flat["mu"], flat["layers/t1/norm"], flat["phi"], flat["path_norm"]) == (2, 2, 0, 0)
    assert not {"nu", "phi_log10", "nts_theorem_12"} & flat.keys()


def test_an_input_of_bytes_is_told_about_the_box():
    net = Net()
    net.dense(net.Cast(net.input(1, 2, dtype=np.uint8), to=1), [[1, 1]])
    assert "--input-bound 255" in netcap.analyze(net.model()).input_box_warning
    assert netcap.analyze(net.model(), input_bound=255).input_box_warning is None


def test_data_from_a_pipe_is_not_called_damaged(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "a pipe" in refusal("analyze", CHAIN, "--data", tmp_path / "pipe")


def test_the_threads_follow_the_cores_that_are_allowed(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 12)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0, 5, 7}, raising=False)
    assert threads._cores.__wrapped__() == 3
