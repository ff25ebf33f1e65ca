"""A quantity acts as the number that it stands for."""

import math
import operator
import pickle
from dataclasses import asdict

import numpy as np
import pytest

import netcap
from netcap.quantity import Quantity, ln
from tests.support.commands import FIXTURES

HUGE, TINY, ZERO = Quantity.from_log10(400), Quantity.from_log10(-400), Quantity(-math.inf)
OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow]


def outcome(function, *arguments):
    try:
        return complex(function(*arguments))
    except ZeroDivisionError:
        return None


@pytest.mark.parametrize("function", OPERATORS)
@pytest.mark.parametrize("own", [0.0, 0.213, 1.0, 7.0])
@pytest.mark.parametrize("other", [0, 2, -3, 0.5, math.inf])
def test_arithmetic_is_that_of_floats(function, own, other):
    quantity = Quantity(ln(own))
    pairs = [((quantity, other), (own, other)), ((other, quantity), (other, own))]
    if 0 <= other < math.inf:
        pairs.append(((quantity, Quantity(ln(other))), (own, other)))
    for given, plain in pairs:
        assert outcome(function, *given) == pytest.approx(outcome(function, *plain), nan_ok=True)


def test_it_stays_exact_beyond_float64():
    results = [HUGE * HUGE, HUGE / TINY, 1 / TINY, HUGE**-2, np.sqrt(HUGE), np.float32(100) * TINY, sum([HUGE] * 10)]
    assert [each.log10 for each in results] == pytest.approx([800, 800, 400, -800, 200, -398, 401])
    assert HUGE / 10**399 == 10
    assert (np.log10(HUGE), np.log(TINY), np.log2(ZERO)) == pytest.approx((400, -400 * math.log(10), -math.inf))
    assert np.log([Quantity(0.0), HUGE]).tolist() == [0, HUGE.ln]
    assert [each.log10 for each in np.array([1, 100]) * TINY] == [-400, -398]
    assert np.float64(0) < TINY


def test_what_must_be_a_float_overflows_as_one():
    assert (-HUGE, 1 - HUGE, -2 * HUGE, np.floor(HUGE)) == (-math.inf, -math.inf, -math.inf, math.inf)


def test_numpys_other_functions_get_floats():
    three = Quantity(ln(3))
    assert np.isfinite(three)
    assert np.isclose(three, 3)
    assert (np.exp(three), np.mean([three, ZERO]), round(three / 7, 2)) == pytest.approx((math.exp(3), 1.5, 0.43))
    assert (np.arange(3) * three).tolist() == [0, 3, 6]
    with pytest.raises(TypeError):
        three * "text"


def test_it_shows_its_value_and_is_true_even_at_0():
    assert [repr(each) for each in (Quantity(ln(0.213)), HUGE)] == ["<Quantity 0.213>", "<Quantity 1e+400>"]
    assert ZERO
    assert pickle.loads(pickle.dumps(HUGE)) == HUGE


def test_a_layer_keeps_its_quantities_as_a_row():
    layer = netcap.analyze(FIXTURES / "cnn.onnx").layers[0]
    assert float(asdict(layer)["norm"]) == layer.norm.value


def test_layers_make_a_data_frame():
    pandas = pytest.importorskip("pandas")
    layers = netcap.analyze(FIXTURES / "cnn.onnx").layers
    norms, values = pandas.DataFrame(layers).norm, [layer.norm.value for layer in layers]
    assert norms.astype(float).tolist() == values
    assert np.log(norms).tolist() == pytest.approx(np.log(values))


def test_numpy_compares_exactly_beyond_float64():
    huge, tiny = Quantity.from_log10(400), Quantity.from_log10(-400)
    assert (np.equal(huge, huge * 10), np.float64(0) == tiny, np.not_equal(tiny, 0)) == (False, False, True)
    results = np.maximum(huge, 1), np.minimum(1, tiny), np.abs(huge), np.reciprocal(huge)
    assert [each.log10 for each in results] == [400, -400, 400, -400]


def test_a_column_has_logarithms():
    column = pytest.importorskip("pandas").Series([Quantity.from_log10(400), Quantity(ln(8))])
    assert (column.map(np.log10)[0], np.log2(column)[1]) == pytest.approx((400, 3))
