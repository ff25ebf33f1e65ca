"""The penalty in a training loop: what it leaves alone, what it follows, and what it refuses."""

import copy
import doctest
import pickle

import pytest

import netcap
from netcap import NetcapError

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")

from torch.nn.utils import parametrizations, prune  # noqa: E402

from tests.support.torch_modules import Function, assert_agrees, assert_gradient_is_the_slope, train  # noqa: E402

nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
SHAPE = (1, 4)


def small(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.PReLU(), nn.Dropout(), nn.Linear(4, 4))


@pytest.fixture
def model():
    return small()


def test_the_example_of_the_docstring():
    (example,) = (each for each in doctest.DocTestFinder().find(netcap.PathNorm) if each.examples)
    assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.usefixtures("older_exporter")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_the_result_is_a_scalar_in_float32_or_float64(model, dtype):
    penalty = netcap.PathNorm(model.to(dtype), SHAPE)
    for value in (penalty(), penalty.log()):
        assert (value.shape, value.dtype) == ((), torch.float64 if dtype == torch.float64 else torch.float32)
    assert penalty.log().item() == pytest.approx(penalty().log().item())
    assert_agrees(penalty, model, SHAPE)


def test_a_call_exports_nothing_and_copies_nothing_to_numpy(model, monkeypatch):
    penalty = netcap.PathNorm(model, SHAPE)
    expected = penalty().item()
    monkeypatch.delattr(torch.onnx, "export")
    for name in ("numpy", "__array__", "tolist"):
        monkeypatch.setattr(torch.Tensor, name, None)
    assert penalty().item() == expected


def test_a_call_changes_nothing_and_draws_no_random_numbers(model):
    parametrizations.spectral_norm(model[0])
    nn.utils.parametrize.register_parametrization(model[4], "weight", nn.Dropout())
    nn.init.normal_(model[0].parametrizations.weight.original)
    state, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    penalty = netcap.PathNorm(model, SHAPE)
    assert penalty().item() == penalty().item()
    assert all(torch.equal(values, state[name]) for name, values in model.state_dict().items())
    assert torch.equal(random_state, torch.get_rng_state())
    assert all(each.training for each in model.modules())
    assert all(each.grad is None for each in model.parameters())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_call_may_come_before_the_forward_pass(model, dtype):
    penalty = netcap.PathNorm(model.to(dtype), SHAPE)
    expected = torch.autograd.grad(penalty(), [model[1].weight, model[1].bias])
    value = penalty()
    model(torch.randn(8, 4, dtype=dtype) + 3)
    value.backward()
    assert torch.equal(model[1].weight.grad, expected[0])
    assert expected[0].all()
    assert expected[1].all()
    assert_agrees(penalty, model, SHAPE)


def test_parameters_that_phi_ignores_get_no_gradient(model):
    netcap.PathNorm(model, SHAPE, with_bias=False)().backward()
    unused = [name for name, each in model.named_parameters() if each.grad is None]
    assert unused == ["0.bias", "1.bias", "2.weight", "4.bias"]


def tie(model):
    model[4].weight = model[0].weight


def read_through_a_list(model):
    weights = [model[4].weight]
    model[3] = Function(lambda own, x: x @ weights[0])


def scale_by_an_unsaved_buffer(model):
    model[3] = Function(lambda own, x: x * own.sizes)
    model[3].register_buffer("sizes", torch.rand(4), persistent=False)


CHANGES = {
    "tied": tie,
    "weight norm": lambda model: parametrizations.weight_norm(model[0]),
    "older weight norm": lambda model: nn.utils.weight_norm(model[0]),
    "spectral norm": lambda model: parametrizations.spectral_norm(model[0]),
    "older spectral norm": lambda model: nn.utils.spectral_norm(model[0]),
    "orthogonal": lambda model: parametrizations.orthogonal(model[0]),
    "pruned": lambda model: prune.l1_unstructured(model[0], "weight", 0.5),
    "list": read_through_a_list,
    "unsaved buffer": scale_by_an_unsaved_buffer,
    "wrapped inside": lambda model: model.append(nn.DataParallel(torch.compile(nn.Linear(4, 2), backend="eager"))),
}


def check_derived_weights(model):
    penalty = netcap.PathNorm(model, SHAPE)
    train(model, torch.randn(8, 4), penalty)
    assert_agrees(penalty, model, SHAPE)
    assert_gradient_is_the_slope(penalty, model.double())


@pytest.mark.usefixtures("older_exporter")
@pytest.mark.parametrize("name", CHANGES)
def test_shared_and_derived_weights(model, name):
    CHANGES[name](model)
    check_derived_weights(model)


def test_shared_and_derived_weights_through_the_newer_exporter():
    parts = [small(seed) for seed in range(len(CHANGES))]
    for part, change in zip(parts, CHANGES.values(), strict=True):
        change(part)
    check_derived_weights(nn.Sequential(*parts))


@pytest.mark.usefixtures("older_exporter")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bool])
def test_a_mask_may_change(dtype):
    model = Function(lambda own, x: x @ (own.weight * own.mask), weight=torch.ones(4, 2))
    model.register_buffer("mask", torch.ones(4, 2, dtype=dtype))
    penalty = netcap.PathNorm(model, SHAPE)
    model.mask[0] = 0
    assert penalty().item() == pytest.approx(6)


def test_a_script(model):
    script = torch.jit.script(model)
    penalty = netcap.PathNorm(script, SHAPE)
    train(script, torch.randn(8, 4), penalty)
    assert_agrees(penalty, script, SHAPE)


def test_it_follows_load_state_dict_and_a_change_of_type(model):
    nn.utils.weight_norm(model[0])
    penalty = netcap.PathNorm(model, SHAPE)
    for assign in (False, True):
        model.load_state_dict({name: 2 * values for name, values in model.state_dict().items()}, assign=assign)
        assert_agrees(penalty, model, SHAPE)
    model.double()
    assert penalty().dtype == torch.float64
    assert_agrees(penalty, model, SHAPE)


def test_every_tensor_of_a_call_is_on_the_modules_device(model, monkeypatch):
    """The meta device stands in for a GPU: it refuses a tensor from the CPU too, but it has no values."""
    model[3] = Function(lambda own, x: nn.functional.avg_pool1d(2 * x[:, None], 3, 1, 1)[:, 0])
    penalty = netcap.PathNorm(model, SHAPE)
    model.to("meta")
    monkeypatch.setattr(torch.Tensor, "item", lambda tensor: 0.0)
    assert penalty.log().device.type == "meta"


def test_autocast_and_inference_mode_change_nothing(model):
    parametrizations.spectral_norm(model[0])
    with torch.inference_mode(), torch.autocast("cpu"):
        penalty = netcap.PathNorm(model, SHAPE)
        first = penalty().item()
    with torch.autocast("cpu"):
        value = penalty()
    value.backward()
    assert value.item() == first
    assert_agrees(penalty, model, SHAPE)


def test_a_module_that_is_wrapped_for_distributed_training(model, tmp_path):
    torch.distributed.init_process_group("gloo", (tmp_path / "store").as_uri(), rank=0, world_size=1)
    try:
        wrapped = nn.parallel.DistributedDataParallel(model)
        penalty = netcap.PathNorm(wrapped, SHAPE)
        train(wrapped, torch.randn(8, 4), penalty)
        assert_agrees(penalty, model, SHAPE)
    finally:
        torch.distributed.destroy_process_group()


def test_a_copy_of_a_module_and_its_penalty_belong_together(model):
    pair = model, netcap.PathNorm(model, SHAPE)
    for other, penalty in (copy.deepcopy(pair), pickle.loads(pickle.dumps(pair))):
        nn.init.normal_(other[0].weight)
        assert_agrees(penalty, other, SHAPE)


def with_nan():
    model = small()
    nn.init.constant_(model[4].weight, torch.nan)
    return model


@pytest.mark.usefixtures("older_exporter")
@pytest.mark.parametrize(
    "module",
    [
        nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 1)),
        nn.Sequential(nn.Identity()),
        nn.Linear(3, 1),
        Function(lambda own, x: own.layer(x - x.mean(0)), layer=nn.Linear(4, 1)),
        with_nan(),
    ],
    ids=["layer norm", "depth 0", "shape", "batch", "nan"],
)
def test_what_analyze_refuses_is_refused_in_the_same_words(module):
    with pytest.raises(NetcapError) as expected:
        netcap.analyze(module, input_shape=SHAPE)
    with pytest.raises(NetcapError) as refusal:
        netcap.PathNorm(module, SHAPE)
    assert str(refusal.value) == str(expected.value)


def test_a_weight_that_is_not_registered_is_refused_by_name(model):
    model[3] = Function(lambda own, x: x @ own.loose)
    model[3].loose = torch.randn(4, 4)
    with pytest.raises(NetcapError, match=r"'3\.loose' that is no registered parameter or buffer"):
        netcap.PathNorm(model, SHAPE)


def test_a_weight_in_a_numpy_array_is_refused():
    model = Function(lambda own, x: x @ torch.from_numpy(own.loose), loose=torch.randn(4, 2).numpy())
    with pytest.raises(NetcapError, match=r"of shape \[4, 2\] that is no registered"):
        netcap.PathNorm(model, SHAPE)


def test_an_einsum_that_sums_its_weight_is_refused():
    with pytest.raises(NetcapError, match="only its weight 'w'"):
        netcap.PathNorm(Function(lambda own, x: torch.einsum("bi,ijk->bj", x, own.w), w=torch.randn(4, 2, 3)), SHAPE)


def test_a_layer_in_a_plain_list_is_refused_by_name():
    model = Function(lambda own, x: own.layers[0](x), layers=[nn.Linear(4, 1)])
    with pytest.raises(NetcapError, match=r"'layers\[0\]\.weight' that is no registered"):
        netcap.PathNorm(model, SHAPE)


def test_python_numbers_are_fixed():
    model = Function(lambda own, x: own.factor * x @ own.weight, weight=torch.ones(4), factor=2.0)
    penalty = netcap.PathNorm(model, SHAPE)
    model.factor = 5.0
    assert penalty().item() == pytest.approx(8)


def test_a_parameter_that_the_export_took_for_a_number_is_found(model):
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.factor = nn.Parameter(torch.tensor(2.0))

        def train(self, mode=True):
            self.number = self.factor.item()

        def forward(self, x):
            return self.number * x

    with pytest.raises(NetcapError, match="lost track of a tensor"):
        netcap.PathNorm(model.append(Scaled()), SHAPE)


def test_a_parameter_that_became_part_of_an_activation_is_found(model):
    model[2] = Function(lambda own, x: own.a * x * x.sigmoid(), a=torch.tensor(1.0))
    with pytest.raises(NetcapError, match=r"lost track of a tensor.* a \* silu\(x\)"):
        netcap.PathNorm(model, SHAPE)
    model[2].function = lambda own, x: own.a * nn.functional.silu(x)
    check_derived_weights(model)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda model: prune.random_unstructured(model[4], "weight", 0.5), r"changed at '4\.weight'.* new PathNorm"),
        (lambda model: model.__setitem__(2, nn.MaxPool1d(1)), "changed at '2'"),
        (lambda model: nn.init.constant_(model[0].weight, torch.nan), "NaN or infinite"),
        (lambda model: nn.init.constant_(model[4].bias, torch.inf), "NaN or infinite"),
    ],
)
def test_a_change_that_it_cannot_follow_is_an_error(model, change, words):
    penalty = netcap.PathNorm(model, SHAPE)
    change(model)
    with pytest.raises(NetcapError, match=words):
        penalty()


@pytest.mark.usefixtures("older_exporter")
def test_indices_that_change_are_an_error():
    model = Function(lambda own, x: x[:, own.order] @ own.weight, weight=torch.ones(4))
    model.register_buffer("order", torch.arange(4))
    penalty = netcap.PathNorm(model, SHAPE)
    assert penalty().item() == pytest.approx(4)
    model.order[0] = 1
    with pytest.raises(NetcapError, match="'order' changed"):
        penalty()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((small(), SHAPE, "inf"), "finite p"),
        ((small(), SHAPE, 0.5), "p"),
        ((small(),), "Give input_shape"),
        ((small(), SHAPE, 1, "no"), "True or False"),
        ((small().state_dict(), SHAPE), "needs a torch.nn.Module"),
    ],
)
def test_wrong_arguments(arguments, words):
    with pytest.raises(NetcapError, match=words):
        netcap.PathNorm(*arguments)


@pytest.mark.parametrize("change", ["a broken tie", "another pool"])
def test_a_change_that_keeps_all_shapes_is_noticed(older_exporter, change):
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4), nn.MaxPool1d(2))
    model[2].weight = model[0].weight
    penalty = netcap.PathNorm(model, (1, 1, 4))
    if change == "another pool":
        model[3] = nn.MaxPool1d(3, 2, 1)
    else:
        model.load_state_dict({name: w.clone() for name, w in model.state_dict().items()}, assign=True)
    with pytest.raises(NetcapError, match="new"):
        penalty()


def test_a_gate_whose_scales_could_part_is_refused():
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b, self.scales = nn.Linear(4, 4), nn.Linear(4, 4), nn.Parameter(torch.ones(4))

        def forward(self, x):
            return self.a(x) * (self.scales * self.b(x).sigmoid())

    with pytest.raises(NetcapError) as refusal:
        netcap.PathNorm(Gated(), SHAPE)
    assert "internal error" not in str(refusal.value)
