"""Embeddings, one-hot encodings and scikit-learn's pipelines."""

import warnings

import numpy as np
import pytest
from onnx import TensorProto, helper

import netcap
from netcap import NetcapError
from netcap.data.passes import scores_of
from netcap.data.sample import read_inputs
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
    skl2onnx, pandas = pytest.importorskip("skl2onnx"), pytest.importorskip("pandas")
    from sklearn import compose, impute, linear_model, neural_network, pipeline, preprocessing

    x = RANDOM.normal(size=(80, 2)).astype(np.float32)
    table = pandas.DataFrame(
        {"u": np.where(x[:, 0] > 1, np.nan, x[:, 0]), "v": x[:, 1], "code": RANDOM.choice([3, 8], 80)}
    )
    table["kind"] = RANDOM.choice(["a", "b", "c"], 80).astype(object)
    y = RANDOM.integers(classes, size=80)
    numeric = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    columns = compose.make_column_transformer((numeric, ["u", "v"]), (preprocessing.OneHotEncoder(), ["kind", "code"]))
    last = (
        neural_network.MLPClassifier(5, max_iter=20, random_state=0)
        if "MLP" in name
        else linear_model.LogisticRegression()
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fitted = pipeline.make_pipeline(columns, last).fit(table, np.array(["no", "so-so", "yes"])[y])
        model = skl2onnx.to_onnx(fitted, table[:1])
    report = netcap.analyze(model, data=({column: table[column] for column in table}, y))
    assert (report.network.inputs, report.warnings) == (2 + 3 + 2, ())
    assert values_of(report)["sample_error"] == pytest.approx(1 - fitted.score(table, fitted.classes_[y]))
