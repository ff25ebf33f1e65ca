"""A live module is held against its export."""

import copy

import pytest

import netcap
from netcap.errors import ARCH_NONE, NoGraph

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
nn, functional = torch.nn, torch.nn.functional


class Around(nn.Module):
    """A function of the input and of a dense layer from 4 to 3 units."""

    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.function = nn.Linear(4, 3), function

    def forward(self, x):
        return self.function(self.layer, x)


def assert_refused(module, shape, words="differs from its export"):
    with pytest.raises(NoGraph, match=words) as refusal:
        netcap.analyze(module, input_shape=shape)
    assert str(refusal.value).endswith(ARCH_NONE)


def assert_compared(module, shape, **options):
    return netcap.analyze(module, input_shape=shape, **options).measures["phi"].value


@pytest.mark.usefixtures("each_exporter")
def test_a_dropped_divisor_is_found_however_little_it_moves_the_output():
    model = nn.Sequential(nn.AvgPool2d(2, divisor_override=1), nn.Flatten(), nn.Linear(1, 1))
    nn.init.constant_(model[2].weight, 1e-9)
    assert_refused(model, (1, 1, 2, 2), "divisor_override")


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: functional.avg_pool2d(input=x, kernel_size=2, divisor_override=1),
        lambda x: torch.ops.aten.avg_pool2d.default(x, [2, 2], [], [0, 0], False, True, 1),
        lambda x: functional.avg_pool3d(x[None], (1, 2, 2), None, 0, False, True, 1),
    ],
    ids=["keywords", "exported", "three axes"],
)
def test_a_dropped_divisor_is_found_in_any_spelling(pool):
    assert_refused(Around(lambda layer, x: 5 + 1e-9 * pool(x)), (1, 1, 2, 2), "divisor_override")


@pytest.mark.usefixtures("each_exporter")
@pytest.mark.parametrize("row", [0, 500])
def test_max_norm_is_found_where_one_row_exceeds_it(row):
    table = torch.zeros(1000, 2)
    table[row] = 5
    assert_refused(nn.Embedding.from_pretrained(table, max_norm=1.0), (1, 1), "max_norm")
    assert table[row].tolist() == [5, 5]


@pytest.mark.usefixtures("older_exporter")
def test_arguments_that_change_nothing_are_kept():
    assert assert_compared(nn.AvgPool2d(2, divisor_override=4), (1, 1, 2, 2)) == pytest.approx(1)
    assert assert_compared(nn.Embedding.from_pretrained(torch.ones(3, 2), max_norm=9.0), (1, 1)) == pytest.approx(6)


def exported_as(function, other):
    """A function that an export takes for another."""
    return lambda layer, x: (other if torch.onnx.is_in_onnx_export() else function)(layer, x)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(
    "function",
    [
        exported_as(lambda layer, x: layer(x).clamp(0, 6), lambda layer, x: layer(x).relu()),
        exported_as(lambda layer, x: (x, 2 * layer(x)), lambda layer, x: (x, layer(x))),
        exported_as(lambda layer, x: (9 * layer(x) - 50).sigmoid(), lambda layer, x: (9 * layer(x) - 40).sigmoid()),
        exported_as(lambda layer, x: layer(x).argmin(1), lambda layer, x: layer(x).argmax(1)),
    ],
    ids=["far out", "second output", "saturated", "labels"],
)
def test_a_module_that_differs_from_its_export_is_refused(function, batch):
    assert_refused(Around(function), (batch, 4))


@pytest.mark.usefixtures("each_exporter")
def test_a_threshold_of_softplus_is_refused_whether_or_not_the_export_keeps_it():
    module = Around(lambda layer, x: functional.softplus(layer(x), threshold=0.1))
    assert_refused(module, (1, 4), "differs from its export|unsupported operators")


@pytest.mark.usefixtures("each_exporter")
def test_a_module_whose_examples_interact_is_refused():
    assert_refused(Around(lambda layer, x: layer(x) - layer(x).mean(0)), (1, 4), "depends on the other examples")


@pytest.mark.parametrize(
    "function",
    [
        lambda layer, x: layer(x + x.amax(0)),
        lambda layer, x: layer(x + x.flip(0)),
        lambda layer, x: layer(x) / x.size(0),
    ],
    ids=["largest", "neighbour", "count"],
)
def test_other_ways_in_which_examples_interact(function):
    assert_refused(Around(function), (1, 4), "depends on the other examples")


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda layer, x: layer(functional.layer_norm(x, [4])), "layer norm"),
        (lambda layer, x: layer(functional.dropout(x, training=True)), "training mode"),
        (lambda layer, x: x.flatten(), "depth 0"),
        (lambda layer, x: torch.distributions.Categorical(logits=layer(x)), "returns no tensor"),
        (lambda layer, x: layer(x.pixels), "takes more than tensors"),
        (nn.ModuleList(), "takes more than tensors"),
    ],
)
def test_a_valid_module_without_a_graph_is_told_of_arch_none(function, words):
    assert_refused(Around(function), (1, 4), words)


def test_a_wrong_shape_is_no_want_of_a_graph():
    with pytest.raises(netcap.NetcapError, match="does not run") as refusal:
        netcap.analyze(nn.Linear(4, 1), input_shape=(1, 5))
    assert not isinstance(refusal.value, NoGraph)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("batch", [1, 5])
@pytest.mark.parametrize(
    "function",
    [
        lambda layer, x: layer(x).T,
        lambda layer, x: layer(x).squeeze(),
        lambda layer, x: {"scores": layer(x), "constant": layer.bias},
        lambda layer, x: layer(x).softmax(1),
        lambda layer, x: layer(x).log_softmax(1),
        lambda layer, x: layer(x).argmax(1),
        lambda layer, x: (layer(x).sigmoid() > 0.5).float(),
        lambda layer, x: 2 * layer(x).float().tanh(),
    ],
)
def test_a_module_that_agrees_is_measured(function, batch, dtype):
    model = Around(function).to(dtype)
    assert assert_compared(model, (batch, 4)) == pytest.approx(model.layer.weight.double().abs().sum().item())


def test_a_module_that_takes_one_example_only_is_measured():
    assert assert_compared(Around(lambda layer, x: layer(x.view(1, -1))), (1, 4)) > 0


def test_an_overflow_in_the_modules_own_type_is_no_difference():
    model = nn.Sequential(nn.Linear(4, 2), nn.ReLU(), nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 1)).half()
    nn.init.constant_(model[0].weight, 30_000)
    nn.init.constant_(model[2].weight, 1e-6)
    assert assert_compared(model, (1, 4)) > 0


def test_an_inner_tensor_is_compared_through_what_follows_it():
    assert assert_compared(Around(lambda layer, x: functional.layer_norm(layer(x), [3])), (1, 4), output="linear") > 0


def test_a_tensor_that_only_random_outputs_follow_from_is_refused():
    model = Around(lambda layer, x: ((x @ layer.weight.T).relu(), layer(x) + torch.randn(1, 3)))
    for output in ("linear", ["relu", "linear"]):
        with pytest.raises(NoGraph, match=r"cannot be compared with its export.* 'linear' without random numbers"):
            netcap.analyze(model, input_shape=(1, 4), output=output)
    assert assert_compared(model, (1, 4), output="relu") > 0


def test_a_module_that_fails_on_other_inputs_than_zeros_is_refused():
    def checked(layer, x):
        if not torch.onnx.is_in_onnx_export() and x.min() < 0:
            raise ValueError("a pixel is negative")
        return layer(x)

    assert_refused(Around(checked), (1, 4), "cannot be compared with its export.* a pixel is negative")


def scaled_through_a_view(hidden):
    hidden.view(-1, 3, 1)[:, :] *= 5
    return hidden


@pytest.mark.usefixtures("older_exporter")
@pytest.mark.parametrize("step", [scaled_through_a_view, lambda hidden: hidden - hidden.mean(0)])
def test_a_large_bias_hides_no_difference(step):
    assert_refused(Around(lambda layer, x: step(layer(x).relu().clone()) + 101_325), (1, 4))


def test_the_newer_exporter_follows_a_write_through_a_view():
    module = Around(lambda layer, x: scaled_through_a_view(layer(x).relu().clone()) + 101_325)
    assert assert_compared(module, (1, 4)) == pytest.approx(5 * module.layer.weight.abs().sum().item())


def test_a_large_bias_alone_is_no_difference():
    module = Around(lambda layer, x: layer(x) + 101_325)
    assert netcap.analyze(module, input_shape=(1, 4)).measures["phi"].value == pytest.approx(
        module.layer.weight.abs().sum().item()
    )


def test_a_softmax_that_is_written_for_one_example_gets_one():
    module, x = Around(lambda layer, x: layer(x).squeeze().softmax(0)), torch.randn(20, 4)
    assert netcap.analyze(module, data=(x, module.layer(x).argmax(dim=1))).measures["sample_error"] == 0


def test_a_tensor_that_is_returned_four_times_counts_four_times(each_exporter):
    once, often = (Around(lambda layer, x, n=n: (layer(x),) * n) for n in (1, 4))
    slopes = [
        netcap.analyze(each, input_shape=(1, 4), measure="lipschitz_2").measures["lipschitz_2"]
        for each in (once, often)
    ]
    assert slopes[1].value == pytest.approx(2 * slopes[0].value, rel=1e-4)


def test_a_numpy_alias_of_a_weight_is_not_taken_for_a_constant():
    module = Around(lambda layer, x: layer(x) + x @ torch.from_numpy(2 * module.alias).T)
    module.alias = module.layer.weight.detach().numpy()
    with pytest.raises(netcap.NetcapError, match="'alias'"):
        netcap.analyze(module, input_shape=(1, 4), init=copy.deepcopy(module.state_dict()))
    with pytest.raises(netcap.NetcapError, match="'alias'"):
        netcap.PathNorm(module, (1, 4))
