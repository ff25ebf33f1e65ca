"""One table gives each option its flag, its keyword and its key."""

import inspect

import pytest

import netcap
from netcap.cli import main
from netcap.options import OPTIONS
from tests.support.commands import refusal


@pytest.mark.parametrize("option", OPTIONS.values(), ids=list(OPTIONS))
def test_an_option_is_a_flag_and_a_keyword_of_its_commands(option):
    for name in option.commands:
        assert [option.flag] in [parameter.opts for parameter in main.commands[name].params]
        if name in netcap.__all__:
            assert option.name in inspect.signature(getattr(netcap, name)).parameters


@pytest.mark.parametrize("option", OPTIONS.values(), ids=list(OPTIONS))
def test_an_option_is_a_key_of_a_budget_unless_the_table_says_otherwise(option, tmp_path):
    config = tmp_path / "netcap.toml"
    config.write_text(f'[[budget]]\nmodels = "gone.onnx"\nmax.phi = 1\n{option.name} = true')
    assert ("unknown key" not in refusal("check", "--config", config)) == option.in_budgets
