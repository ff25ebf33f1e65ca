"""A live module runs examples itself."""

import numpy as np
import pytest

from netcap import NetcapError
from netcap.loaders.pytorch.running import running

torch = pytest.importorskip("torch")
nn = torch.nn

X = np.random.default_rng(0).normal(size=(6, 4))


class Wrapped(nn.Linear):
    """A dense layer inside a function of the layer and the input."""

    def __init__(self, function):
        super().__init__(4, 3)
        self.function = function

    def forward(self, x):
        return self.function(super().forward, x)


class LastState(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0][:, -1]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_it_runs_in_its_own_type_and_is_left_as_it_was(dtype):
    model = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Dropout()).to(dtype)
    x, state = X.copy(), torch.get_rng_state()
    with running(model) as run:
        outputs = run([x])
    assert (model.training, model[2].num_batches_tracked.item()) == (True, 0)
    assert torch.equal(state, torch.get_rng_state())
    np.testing.assert_array_equal(x, X)
    np.testing.assert_array_equal(outputs["0"], model.eval()(torch.tensor(X).to(dtype)).detach().double())


def test_outputs_are_named_by_key_and_position():
    with running(Wrapped(lambda layer, x: {"scores": layer(x), "more": (x, None, -x)})) as run:
        assert list(run([X])) == ["scores", "more.0", "more.2"]


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda layer, x: layer(x.view(1, 4)), None),
        (lambda layer, x: layer(x).squeeze(), None),
        (lambda layer, x: layer(x).T, None),
        (lambda layer, x: layer(x.view(5, 4)), {"x": (5, 4)}),
        (lambda layer, x: layer(x.view(4)), {"x": (4,)}),
    ],
)
def test_any_way_to_take_a_batch_gives_a_row_for_each_example(function, shapes):
    model = Wrapped(function)
    with running(model, shapes) as run:
        rows = [run([part])["0"].reshape(len(part), 3) for part in (X[:5], X[5:])]
    expected = X @ model.weight.detach().numpy().T + model.bias.detach().numpy()
    np.testing.assert_allclose(np.concatenate(rows), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "x", "words"),
    [
        (nn.Embedding(3, 2), np.array([[0], [7]]), "the module fails on the examples"),
        (nn.Embedding(3, 2), np.array([[0], [1.5]]), "fractions"),
        (Wrapped(lambda layer, x: layer(x - x.mean(0))), X, "depends on the other examples"),
        (LastState(2, 3), X.reshape(6, 2, 2), "depends on the other examples.*batch_first"),
        (Wrapped(lambda layer, x: layer(x.cumsum(0))), X, "depends on the other examples"),
        (Wrapped(lambda layer, x: None), X, "returns no tensor"),
    ],
)
def test_a_module_that_cannot_run_the_examples(model, x, words):
    with pytest.raises(NetcapError, match=words), running(model) as run:
        run([x])
