"""Embeddings, one-hot encodings and scikit-learn's pipelines."""

import warnings

import numpy as np
import pytest
import skl2onnx
from onnx import TensorProto, helper
from skl2onnx.common.data_types import FloatTensorType, Int64TensorType, StringTensorType
from sklearn import compose, impute, linear_model, neural_network, pipeline, preprocessing

import netcap
from netcap import NetcapError
from netcap.data.passes import scores_of
from netcap.data.sample import read_inputs
from netcap.graph.walk import run
from netcap.loaders import load
from netcap.options import InMemory, Options
from tests.support.nets import Net, chain, graph_of, ints, session, values_of

ML = {"domain": "ai.onnx.ml"}
RANDOM = np.random.default_rng(0)


def assert_runs_like_onnxruntime_on(model, **feeds):
    graph = graph_of(model)
    (expected,) = session(model).run(
        None, {k: v.astype(object) if v.dtype.kind == "U" else v for k, v in feeds.items()}
    )
    own = scores_of(graph, read_inputs(InMemory(feeds), graph))
    batch = graph.output_ports[0].batch
    assert np.allclose(own.reshape(len(own), batch.outer, -1).swapaxes(0, 1).reshape(batch.shape), expected, atol=1e-5)


def test_a_table_is_a_matrix_on_a_one_hot_input():
    net = Net()
    table, readout = net.weights(7, 3), net.weights(2, 3)
    model = net.model(net.dense(net.Relu(net.Flatten(net.Gather(table, net.input("n", 1, dtype=np.int64)))), readout))
    report = netcap.analyze(model, 2, 3)
    assert report.network.inputs == 7
    assert values_of(report) == pytest.approx(values_of(netcap.analyze(chain(table.T, readout), 2, 3)))


@pytest.mark.parametrize(("shape", "axis"), [((5,), 0), ((5, 3), 0), ((3, 5), -1), ((5, 2, 3), 0), ((2, 5, 3), 1)])
def test_gather_from_a_table(shape, axis):
    net = Net()
    model = net.model(net.Gather(net.weights(*shape), net.input("n", 2, dtype=np.int64), axis=axis))
    assert_runs_like_onnxruntime_on(model, x=RANDOM.integers(-5, 5, (20, 2)))


@pytest.mark.parametrize(("axis", "values"), [(-1, [0, 1]), (1, [-1, 2])])
def test_one_hot(axis, values):
    net = Net()
    encoded = net.OneHot(net.input("n", 2, dtype=np.int64), ints(4), values, axis=axis)
    model = net.model(net.dense(net.Flatten(encoded), net.weights(3, 8)))
    assert_runs_like_onnxruntime_on(model, x=RANDOM.integers(-6, 6, (40, 2)))


def test_a_column_of_floats_may_be_a_number_and_a_category():
    net = Net()
    x = net.input("n", 3)

    def looked_up():
        return net.Gather(net.weights(4, 3), net.Cast(net.Gather(x, np.array(2), axis=1), to=TensorProto.INT64))

    model = net.model(net.Relu(net.Sum(x, looked_up(), looked_up())))
    assert netcap.analyze(model).network.inputs == 3 + 4
    assert_runs_like_onnxruntime_on(model, x=RANDOM.uniform(-3.9, 3.9, (40, 3)).astype(np.float32))


def encoder(zeros, **categories):
    net = Net()
    net.inputs.append(helper.make_tensor_value_info("x", 8 if "cats_strings" in categories else 7, ["n", 2]))
    encoded = net.OneHotEncoder("x", zeros=zeros, **categories, **ML)
    return net.model(net.dense(net.Flatten(encoded), net.weights(2, 6)))


def test_one_hot_encoder():
    numbers = encoder(1, cats_int64s=[7, -2, 3])
    assert_runs_like_onnxruntime_on(numbers, x=RANDOM.integers(-3, 9, (40, 2)))
    assert graph_of(numbers).parameters()[0].tensor.whole().tolist() == [7, -2, 3]
    words = RANDOM.choice(["z", "é", "a", "other"], (40, 2))
    assert_runs_like_onnxruntime_on(encoder(1, cats_strings=["z", "é", "a"]), x=words)


def test_a_value_that_the_file_cannot_look_up_is_an_error():
    net = Net()
    table = net.model(net.Gather(net.weights(4, 2), net.input("n", 1, dtype=np.int64)))
    for model, x, words in [
        (table, [[4]], "the index 4 that is none of the 4 categories of the table 'w0'"),
        (table, [[-5]], "the index -5"),
        (encoder(0, cats_strings=["a", "b", "c"]), [["a", "d"]], "a string that is none of the 3 categories"),
    ]:
        with pytest.raises(NetcapError, match=words):
            netcap.analyze(model, data=(np.array(x), [0]), runtime="netcap")
        with pytest.raises(NetcapError, match=r"onnxruntime .* cannot run it"):
            netcap.analyze(model, data=(np.array(x), [0]))


@pytest.mark.parametrize(
    ("add", "words"),
    [
        (lambda net, x: net.Gather(net.weights(4, 2), net.Cast(net.Relu(x), to=7)), "not entries of an input"),
        (lambda net, x: net.Gather(net.weights(4, 2), net.Cast(net.Cast(x, to=3), to=7)), "float32 to int8"),
        (lambda net, x: net.Cast(net.Cast(x, to=7), to=1), "float32 to int64"),
        (lambda net, x: net.Imputer(x, imputed_value_floats=[1.0], replaced_value_float=-1.0, **ML), "number -1"),
        (lambda net, x: net.LinearRegressor(x, coefficients=[1.0, 2.0], post_transform="PROBIT", **ML), "PROBIT"),
    ],
)
def test_what_is_no_lookup_or_no_view_is_refused(add, words):
    net = Net()
    with pytest.raises(NetcapError, match=words):
        graph_of(net.model(net.Relu(add(net, net.input("n", 2)))))


def test_imputer_columns_and_regressor():
    net = Net()
    filled = net.Imputer(net.input("n", 3), imputed_value_floats=[1.0, 2.0, 3.0], replaced_value_float=np.nan, **ML)
    chosen = net.ArrayFeatureExtractor(filled, ints(2, 0), **ML)
    model = net.model(net.LinearRegressor(chosen, coefficients=[1.0, -2, 3, 4], intercepts=[1.0, 2], targets=2, **ML))
    x = RANDOM.normal(size=(30, 3)).astype(np.float32)
    assert_runs_like_onnxruntime_on(model, x=np.where(x > 0.5, np.nan, x))
    assert values_of(netcap.analyze(model))["phi_with_bias"] == pytest.approx(13)
    assert graph_of(model).parameters()[0].tensor.whole().tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(("rows", "labels"), [(1, [2, 5]), (2, [0, 1]), (3, [1, 2, 7])])
@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC"])
def test_linear_classifier(rows, labels, transform):
    net = Net()
    weights = {"coefficients": net.weights(rows * 3).tolist(), "intercepts": net.weights(rows).tolist()}

    def classifier(labels):
        outputs = net.LinearClassifier(
            "x", classlabels_ints=labels, post_transform=transform, outputs=2, **weights, **ML
        )
        model = net.model(*outputs)
        net.nodes.clear()
        return model

    net.input("n", 3)
    x, y = RANDOM.normal(size=(50, 3)).astype(np.float32), RANDOM.integers(len(labels), size=50)
    predicted = session(classifier(labels)).run(None, {"x": x})[0]
    error = values_of(netcap.analyze(classifier(labels), data=(x, y)))["sample_error"]
    assert error == pytest.approx(np.mean(predicted != np.array(labels)[y]))
    assert load(classifier(labels), Options()).label_entries == (3 if rows == 3 else 0)
    assert load(classifier(labels[::-1]), Options()).prediction_fault


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", ["MLPClassifier", "LogisticRegression"])
def test_a_pipeline_of_scikit_learn_has_its_own_error(name, classes):
    x = RANDOM.normal(size=(80, 2)).astype(np.float32)
    inputs = {"u": np.where(x[:, :1] > 1, np.nan, x[:, :1]), "v": x[:, 1:], "code": RANDOM.choice([3, 8], (80, 1))}
    inputs["kind"] = RANDOM.choice(["a", "b", "c"], (80, 1)).astype(object)
    kinds = [FloatTensorType, FloatTensorType, Int64TensorType, StringTensorType]
    table = np.hstack([column.astype(object) for column in inputs.values()])
    y = RANDOM.integers(classes, size=80)
    numeric = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    columns = compose.make_column_transformer(
        (numeric, [0, 1]), (preprocessing.OneHotEncoder(), [3]), (preprocessing.OneHotEncoder(), [2])
    )
    last = (
        neural_network.MLPClassifier(5, max_iter=20, random_state=0)
        if "MLP" in name
        else linear_model.LogisticRegression()
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fitted = pipeline.make_pipeline(columns, last).fit(table, np.array(["no", "so-so", "yes"])[y])
        model = skl2onnx.to_onnx(
            fitted, initial_types=[(n, kind([None, 1])) for n, kind in zip(inputs, kinds, strict=True)]
        )
    report = netcap.analyze(model, data=(inputs, y))
    assert (report.network.inputs, report.warnings) == (2 + 3 + 2, ())
    assert values_of(report)["sample_error"] == pytest.approx(1 - fitted.score(table, fitted.classes_[y]))


def embedded(look_up, *shape):
    net = Net()
    return net.model(look_up(net, net.input(*shape, dtype=np.int64), np.arange(-7, 8, dtype=np.float32).reshape(5, 3)))


def gathered(net, x, table):
    return net.Gather(table, x)


def compared(net, x, table, categories=range(5)):
    equal = net.Equal(net.Unsqueeze(x, ints(-1)), ints(*categories))
    return net.MatMul(net.Cast(net.Cast(equal, to=7), to=1), table)


def compared_along_the_first_axis(net, x, table):
    return net.Gemm(net.Cast(net.Equal(ints(*range(5))[:, None], x), to=1), table, transA=1)


@pytest.mark.parametrize("look_up", [gathered, compared, compared_along_the_first_axis])
@pytest.mark.parametrize("options", [{}, {"input_shape": (9,)}])
def test_indices_with_one_free_axis_are_a_batch(look_up, options):
    report = netcap.analyze(embedded(look_up, "n"), data=(ints(0, 4, 2, 1), ints(2, 2, 0, 1)), **options)
    assert (report.network.inputs, report.warnings) == (5, ())
    assert [values_of(report)[key] for key in ("phi", "sample_error")] == pytest.approx([56, 0.5])


def test_indices_that_are_pooled_along_their_free_axis_need_its_size():
    model = embedded(lambda net, x, table: net.ReduceSum(net.Gather(table, x), ints(0)), "n")
    with pytest.raises(NetcapError, match="--input-shape"):
        netcap.analyze(model)
    assert values_of(netcap.analyze(model, input_shape=(4,)))["phi"] == pytest.approx(4 * 56)


def test_a_comparison_with_the_categories_is_a_one_hot_encoding():
    model, x = embedded(compared, "n", 2), ints(0, 4, -1, 5, 3, 3).reshape(3, 2)
    assert values_of(netcap.analyze(model)) == pytest.approx(values_of(netcap.analyze(embedded(gathered, "n", 2))))
    assert run(graph_of(model), [x])[0].ravel() == pytest.approx(session(model).run(None, {"x": x})[0].ravel())


@pytest.mark.parametrize(
    "look_up",
    [
        lambda net, x, table: compared(net, x, table, (0, 1, 2, 2, 4)),
        lambda net, x, table: net.MatMul(net.Cast(net.Equal(x, ints(*range(5))), to=1), table),
        lambda net, x, table: net.MatMul(
            net.Cast(net.Equal(net.Unsqueeze(net.Cast(x, to=1), ints(-1)), [0, 1, 2, 3, 4]), to=1), table
        ),
    ],
)
def test_any_other_comparison_is_refused(look_up):
    with pytest.raises(NetcapError, match="no one-hot encoding"):
        netcap.analyze(embedded(look_up, "n", 5))
