import doctest
import inspect

import pytest

import netcap
from tests.support.commands import ROOT

# PathNorm needs PyTorch, and is tested with the penalty.
FUNCTIONS = [getattr(netcap, name) for name in netcap.__all__ if name[0].islower()]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_a_public_function_documents_itself_with_an_example_that_runs(function, monkeypatch):
    monkeypatch.chdir(ROOT)
    named = inspect.signature(function).parameters
    assert [part for part in (*named, "Returns", "Raises") if f"{part}:" not in function.__doc__] == []
    (example,) = doctest.DocTestFinder().find(function)
    assert doctest.DocTestRunner().run(example) == (0, max(len(example.examples), 1))
