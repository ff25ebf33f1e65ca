"""A live module runs the examples itself."""

import numpy as np
import pytest

import netcap
from netcap.data.sample import read_sample
from netcap.options import Options
from netcap.runtimes.module import ModuleRuntime
from tests.support.copies import compared

torch = pytest.importorskip("torch")
nn = torch.nn


def test_a_half_precision_module_overflows_as_it_does_in_pytorch():
    module = nn.Sequential(nn.Linear(1, 1, bias=False), nn.ReLU(), nn.Linear(1, 1))
    module.load_state_dict({"0.weight": torch.tensor([[1e3]]), "2.weight": torch.ones(1, 1), "2.bias": -torch.ones(1)})
    x = np.float32([[-1], [1], [100], [200]])
    report = netcap.analyze(module.half(), data=(x, x[:, 0] > 0))
    assert (report.measures["sample_error"], report.data.runtime) == (0.5, "torch")
    assert module.training


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 2), nn.Linear(3, 4)

    def forward(self, x):
        return self.first(x), self.second(x).softmax(dim=1)


def test_output_picks_one_of_the_modules_outputs():
    torch.manual_seed(0)
    module, x = TwoHeads(), torch.randn(50, 3)
    with pytest.raises(netcap.NetcapError, match="--output") as error:
        netcap.analyze(module, data=(x, torch.zeros(50)))
    offer = error.value.remedy.partition("--output ")[2].rstrip(".")
    report = netcap.analyze(module, data=(x, module(x)[0].argmax(dim=1)), output=offer)
    assert (report.measures["sample_error"], report.data.runtime, report.warnings) == (0, "torch", ())


def test_the_margin_is_that_of_the_scores_before_a_softmax():
    torch.manual_seed(0)
    scores, x = nn.Linear(3, 4), torch.randn(50, 3)
    data = x, scores(x).argmax(dim=1)
    plain, headed = (netcap.analyze(each, data=data) for each in (scores, nn.Sequential(scores, nn.Softmax(dim=1))))
    assert headed.measures["margin"].value == pytest.approx(plain.measures["margin"].value, rel=1e-4)


def test_without_a_graph_a_module_with_attention_runs_itself():
    torch.manual_seed(0)
    encoder = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    module, x = torch.nn.Sequential(encoder, torch.nn.Flatten(), torch.nn.Linear(32, 3)).eval(), torch.randn(50, 4, 8)
    y = module(x).argmax(dim=1)
    y[:5] = (y[:5] + 1) % 3
    report = netcap.analyze(module, arch="none", data=(x, y))
    entries = sum(each.numel() for each in module.parameters() if each.ndim == 2)
    assert (report.measures["sample_error"], report.measures["parameters"], report.data.runtime) == (
        0.1,
        entries,
        "torch",
    )


@pytest.mark.parametrize("build", [lambda: torch.nn.LazyLinear(2), lambda: torch.nn.Linear(2, 2, device="meta")])
def test_without_a_graph_weights_that_hold_no_values_are_refused(build):
    with pytest.raises(netcap.NetcapError, match="cannot read tensor"):
        netcap.analyze(build(), arch="none")


def test_time_is_never_taken_for_the_batch():
    class Recurrent(torch.nn.GRU):
        def forward(self, x):
            return super().forward(x)[0][-1]

    torch.manual_seed(0)
    module, x = Recurrent(4, 3), torch.randn(40, 5, 4)
    data = x, module(x.transpose(0, 1)).argmax(dim=1)
    with pytest.raises(netcap.NetcapError, match="is no batch"):
        netcap.analyze(module, arch="none", data=data)
    assert netcap.analyze(module, arch="none", data=data, input_shape=(5, 1, 4)).measures["sample_error"] == 0


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_probabilities_from_torchscript_have_no_margin():
    module = torch.jit.script(torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Softmax(1)))
    assert netcap.analyze(module, arch="none", data=(torch.ones(4, 2), [0, 1, 2, 0])).measures["margin"] is None


X = np.random.default_rng(0).normal(size=(6, 4))


def outputs_of(module, x, **options):
    options = Options.parse(data={"x": x}, **options)
    runtime = ModuleRuntime(module, options, None)
    with runtime.started(read_sample(options.data, runtime.input_forms(), False, True)) as run:
        return run(slice(0, len(x)))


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
    outputs = outputs_of(model, x)
    assert (model.training, model[2].num_batches_tracked.item()) == (True, 0)
    assert torch.equal(state, torch.get_rng_state())
    np.testing.assert_array_equal(x, X)
    np.testing.assert_array_equal(outputs["0"], model.eval()(torch.tensor(X).to(dtype)).detach().double())


def test_outputs_are_named_by_key_and_position():
    module = Wrapped(lambda layer, x: {"scores": layer(x), "more": (x, None, -x)})
    assert list(outputs_of(module, X)) == ["scores", "more.0", "more.2"]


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
    rows = outputs_of(model, X, input_shape=shapes and shapes["x"])["0"]
    expected = X @ model.weight.detach().numpy().T + model.bias.detach().numpy()
    np.testing.assert_allclose(rows, expected, atol=1e-5)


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
    with pytest.raises(netcap.NetcapError, match=words):
        outputs_of(model, x)


def test_without_a_graph_a_percentage_has_no_threshold_but_a_score_has():
    module, x = nn.Linear(1, 1), np.float32([[-1], [1]])
    module.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.full((1,), 9.0)})
    assert netcap.analyze(module, arch="none", data=(x, [0, 1])).measures["sample_error"] == 0.5
    module.register_forward_hook(lambda module, inputs, score: 100 * score.sigmoid())
    with pytest.raises(netcap.NetcapError, match="ambiguous"):
        netcap.analyze(module, arch="none", data=(x, [0, 1]))


def test_without_a_graph_a_head_is_seen():
    module, x = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Sigmoid()), np.float32([[-1], [1]])
    nn.init.ones_(module[0].weight)
    measures = netcap.analyze(module, arch="none", data=(x, [0, 1])).measures
    assert (measures["sample_error"], measures["margin"]) == (0, None)


def test_a_module_with_a_lookup_gets_indices_as_probes():
    module, changed = nn.Embedding(9, 3), nn.Embedding(9, 3)
    changed.weight.data = module.weight.data.clone()
    assert compared(changed, module, input_shape=(1, 5)).drift == 0
    changed.weight.data[8] += 1
    assert compared(changed, module, input_shape=(1, 5)).drift.value > 0.1
