"""The measures of a study on quantized files and on lookup tables."""

import numpy as np
import pytest

from tests.support.nets import Net, session
from tests.support.studies import assert_measures, measured


def test_a_quantized_weight_is_dequantized_and_a_scale_folds_through_a_rounding():
    random = np.random.default_rng(0)
    whole_numbers, steps = random.integers(-127, 128, (3, 8), np.int8), np.float32([0.01, 0.02, 0.005])
    gains = np.float32([2, -1, 3])

    def model(quantized):
        net = Net()
        weight = net.DequantizeLinear(whole_numbers, steps, axis=0) if quantized else whole_numbers * steps[:, None]
        y = net.dense(net.input("n", 8), weight)
        if quantized:
            step, zero = np.array(0.08, np.float32), np.array(0, np.int8)
            y = net.DequantizeLinear(net.QuantizeLinear(y, step, zero), step, zero)
        net.Mul(y, gains)
        return net.model()

    assert_measures(model(True), [whole_numbers * (steps * gains)[:, None]])
    x = np.float32(random.normal(size=(200, 8)))
    data = x, session(model(False)).run(None, {"x": x})[0].argmax(axis=1)
    rounding, plain = (measured(model(quantized), data=data) for quantized in (True, False))
    assert rounding["squared_pass"] == pytest.approx(plain["squared_pass"], rel=1e-5)
    assert rounding["flatness"] == pytest.approx(plain["flatness"], rel=0.1)


def test_a_lookup_table_is_a_matrix_with_a_column_for_each_category():
    net = Net()
    table, last = net.weights(7, 4), net.weights(3, 8)
    net.dense(net.Relu(net.Flatten(net.Gather(table, net.input("n", 2, dtype=np.int64)))), last)
    assert_measures(net.model(), [table.T, last])
    x = np.random.default_rng(0).integers(0, 7, (50, 2))
    labels = session(net.model()).run(None, {"x": x})[0].argmax(axis=1)

    one_hot = Net()
    one_hot.dense(one_hot.Relu(one_hot.Flatten(one_hot.MatMul(one_hot.input("n", 2, 7), table))), last)
    expected = measured(one_hot.model(), data=(np.eye(7)[x], labels))
    actual = measured(net.model(), data=(x, labels))
    # The matrices are too small for a tail.
    assert actual.pop("alpha") is expected.pop("alpha") is None
    assert actual == pytest.approx(expected, rel=1e-6)
