"""Einsum, ReduceMin, split sequences and standardized weights have the numbers of their plainer spellings."""

import numpy as np
import pytest

import netcap
from netcap import NetcapError
from tests.support.nets import Net, assert_runs_like_onnxruntime, ints, session, values_of


def model_of(block, *shape):
    net = Net()
    return net.model(block(net, net.input(*shape)))


def numbers(model, *measures):
    report = netcap.analyze(model, 1.5, 3, measure=measures)
    return values_of(report) | {f"{i} {layer.kind}": layer.units for i, layer in enumerate(report.layers)}


@pytest.mark.parametrize("batch", [1, "n"])
@pytest.mark.parametrize(
    ("equation", "shape", "stored"),
    [
        ("bi,oi->bo", (4,), (3, 4)),
        ("bi,io->ob", (4,), (4, 3)),
        ("...i, io", (2, 4), (4, 3)),
        ("bgi,goi->bgo", (2, 4), (2, 3, 4)),
        ("bij,jkil->blk", (2, 4), (4, 3, 2, 2)),
        ("bi,i->b", (4,), (4,)),
        ("bi,i->bi", (4,), (4,)),
        ("bi,o->bio", (4,), (3,)),
        ("bij,io->bo", (2, 4), (2, 3)),
        ("bi,iko->bo", (4,), (4, 2, 3)),
        ("bi,iio->bo", (4,), (4, 4, 3)),
        ("b...i,...io->b...o", (2, 4), (1, 4, 3)),
        ("b...i,...io->b...o", (1, 4), (2, 4, 3)),
        ("bi,oi->bo", (1,), (1, 1)),
    ],
)
def test_an_einsum_is_the_matrix_that_it_applies(equation, shape, stored, batch):
    weight = Net().weights(*stored)
    model = model_of(lambda net, x: net.Einsum(x, weight, equation=equation), batch, *shape)
    assert_runs_like_onnxruntime(model)
    columns = [np.einsum(equation, x.reshape(1, *shape), weight) for x in np.eye(np.prod(shape))]
    assert values_of(netcap.analyze(model, 3))["phi"] == pytest.approx(np.linalg.norm(np.ravel(columns), 3), rel=1e-5)


def test_an_einsum_has_the_matrix_measures_of_a_matmul():
    weight = Net().weights(4, 3)
    plain = model_of(lambda net, x: net.MatMul(x, weight), "n", 2, 4)
    einsum = model_of(lambda net, x: net.Einsum(weight, x, equation="io,bti->bto"), "n", 2, 4)
    assert numbers(einsum, "spectral_product") == pytest.approx(numbers(plain, "spectral_product"))


@pytest.mark.parametrize("equation", ["", "bi", "bi,o->bo", "bi,io->bo", "bi,oi->bb", "bi,oi->z", "b.i,oi", "é,->->"])
@pytest.mark.parametrize("of_constants", [False, True])
def test_an_equation_that_does_not_fit_is_refused(equation, of_constants):
    def block(net, x):
        product = net.Einsum(net.weights(2, 4) if of_constants else x, net.weights(3, 4), equation=equation)
        return net.Add(net.ReduceSum(product), x)

    with pytest.raises(NetcapError, match=r"not fit"):
        netcap.analyze(model_of(block, 2, 4))


def test_an_einsum_of_computed_tensors_is_refused():
    with pytest.raises(NetcapError, match="Einsum of computed tensors"):
        netcap.analyze(model_of(lambda net, x: net.Einsum(x, x, equation="bi,bj->bij"), "n", 4))


@pytest.mark.parametrize("before", ["Identity", "Relu"])
@pytest.mark.parametrize(("axes", "keepdims"), [((-1,), 0), ((1,), 1), ((1, 3), 0)])
def test_reduce_min_has_the_units_and_edges_of_reduce_max(before, axes, keepdims):
    def pooled(operator):
        def block(net, x):
            x = net.add(before, net.Conv(x, net.weights(3, 2, 1, 1), net.weights(3)))
            return net.Neg(net.add(operator, x, ints(*axes), keepdims=keepdims))

        return model_of(block, "n", 2, 2, 4)

    assert numbers(pooled("ReduceMin")) == pytest.approx(numbers(pooled("ReduceMax")))
    assert_runs_like_onnxruntime(pooled("ReduceMin"))


@pytest.mark.parametrize(
    ("split", "attributes", "position", "kept"),
    [
        ([np.array(2)], {}, 1, (2, 4)),
        ([np.array(2)], {}, -1, (4, 5)),
        ([np.array(9)], {"keepdims": 0}, 0, (0, 5)),
        ([ints(1, 0, 4)], {}, 2, (1, 5)),
        ([ints(5)], {}, -1, (0, 5)),
        ([], {}, -2, (3, 4)),
        ([], {"keepdims": 0}, 1, (1, 2)),
    ],
)
@pytest.mark.parametrize("axis", [1, -1])
def test_an_item_of_a_split_sequence_is_a_slice(split, attributes, position, kept, axis):
    def model(part):
        return model_of(lambda net, x: part(net, net.Relu(net.dense(x, net.weights(5, 3)))), "n", 3)

    def item(net, x):
        return net.SequenceAt(net.SplitToSequence(x, *split, axis=axis, **attributes), np.array(position))

    sliced = model(lambda net, x: net.Slice(x, ints(kept[0]), ints(kept[1]), ints(1)))
    assert numbers(model(item)) == pytest.approx(numbers(sliced))
    if attributes != {"keepdims": 0} or not split:
        assert_runs_like_onnxruntime(model(item))


@pytest.mark.parametrize(("split", "position"), [(np.array(2), 3), (np.array(0), 0), (ints(2, 2), 0)])
def test_an_item_that_does_not_exist_is_refused(split, position):
    model = model_of(
        lambda net, x: net.Relu(net.SequenceAt(net.SplitToSequence(x, split, axis=1), ints(position))), 1, 5
    )
    with pytest.raises(NetcapError, match=r"does not fit|has no position"):
        netcap.analyze(model)


def test_a_standardized_weight_is_a_constant():
    def block(net, x):
        ones, zeros = np.ones(3, np.float32), np.zeros(3, np.float32)
        weight = net.BatchNormalization(net.weights(1, 3, 4), ones, zeros, zeros, ones, training_mode=1, outputs=3)[0]
        return net.dense(x, net.Squeeze(weight))

    model = model_of(block, "n", 4)
    (columns,) = session(model).run(None, {"x": np.eye(4, dtype=np.float32)})
    assert values_of(netcap.analyze(model))["phi"] == pytest.approx(np.abs(columns).sum(), rel=1e-5)
