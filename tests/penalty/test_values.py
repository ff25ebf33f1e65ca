"""The penalty is the phi of the analysis, and its gradient is that of phi."""

import math

import pytest

import netcap

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")

from tests.support.torch_modules import (  # noqa: E402
    Function,
    analyzed,
    assert_agrees,
    assert_gradient_is_the_slope,
    random_module,
    train,
)

nn, functional = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def check_through_training(module, x, p=1, with_bias=True, batch=1):
    shape = (batch, *x.shape[1:])
    penalty = netcap.PathNorm(module, input_shape=shape, p=p, with_bias=with_bias)
    assert_agrees(penalty, module, shape, p, with_bias)
    before = penalty().item()
    train(module, x, penalty)
    assert penalty().item() != before
    assert_agrees(penalty, module, shape, p, with_bias)
    assert_gradient_is_the_slope(penalty, module.double())


@pytest.mark.usefixtures("older_exporter")
@pytest.mark.parametrize("seed", range(24))
def test_random_modules(seed):
    check_through_training(*random_module(seed), p=(1, 2, 1.5)[seed % 3], with_bias=seed % 4 > 0, batch=1 + seed % 2)


@pytest.mark.parametrize(("seed", "p"), [(31, 1), (32, 1.5)])
def test_random_modules_through_the_newer_exporter(seed, p):
    check_through_training(*random_module(seed), p)


def test_the_closed_form_of_a_network_with_a_skip():
    weights = {"hidden": torch.tensor([3.0, -1.0]), "bias": torch.tensor(1.0), "out": torch.tensor(2.0)}
    model = Function(lambda own, x: own.out * (x @ own.hidden + own.bias).relu() + 0.5 * x[:, 0], **weights)
    assert netcap.PathNorm(model, (1, 2), with_bias=False)().item() == pytest.approx(8.5)
    value = netcap.PathNorm(model, (1, 2))()
    value.backward()
    assert value.item() == pytest.approx(10.5)
    assert [*model.hidden.grad, model.bias.grad, model.out.grad] == pytest.approx([2, -2, 2, 5])


def test_a_dense_chain_is_its_absolute_weights_run_on_ones():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 7), nn.ReLU(), nn.Linear(7, 6), nn.ReLU(), nn.Linear(6, 2))
    absolute = {name: each.abs() for name, each in model.named_parameters()}
    expected, value = torch.func.functional_call(model, absolute, torch.ones(5)).sum(), netcap.PathNorm(model, (1, 5))()
    torch.testing.assert_close(value, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, [*model.parameters()]) for each in (value, expected)))


# Each factor of a gate, and the most that its size can be while own.a is 3.
FACTORS = {
    "sigmoid": (lambda own, z: z.sigmoid(), 1),
    "complement": (lambda own, z: 1 - z.sigmoid(), 1),
    "spelled out": (lambda own, z: functional.relu6(z + 3) / 6, 1),
    "signed": (lambda own, z: 2 * z.sigmoid() - 5, 5),
    "learned scale": (lambda own, z: own.a * z.sigmoid(), 3),
    "learned shift": (lambda own, z: functional.hardsigmoid(z) / 2 + own.a.square(), 9.5),
    "learned temperature": (lambda own, z: (own.a * z).sigmoid(), 1),
}


@pytest.mark.usefixtures("older_exporter")
@pytest.mark.parametrize("name", FACTORS)
def test_a_gate_counts_as_wide_open(name):
    factor, widest = FACTORS[name]
    parts = {"u": nn.Linear(2, 3), "g": nn.Linear(2, 3), "a": torch.tensor([0.25])}
    model = Function(lambda own, x: own.u(x) * factor(own, own.g(x)), **parts)
    penalty = netcap.PathNorm(model, (1, 2), p=2)
    nn.init.constant_(model.a, 3)
    assert penalty().item() == pytest.approx(widest * torch.cat([model.u.weight.ravel(), model.u.bias]).norm().item())
    assert_agrees(penalty, model, (1, 2), p=2)
    assert_gradient_is_the_slope(penalty, model.double())
    assert model.g.weight.grad is None


SINGLE_NUMBERS = {
    "after a relu": lambda own, z: own.a * z.relu() + own.b,
    "inside a tanh": lambda own, z: own.b * (own.a * z).tanh(),
    "swish": lambda own, z: z * (own.a * z).sigmoid(),
    "scaled silu": lambda own, z: own.a * (z * z.sigmoid()),
    "leak": lambda own, z: z.relu() - own.a * (-z).relu(),
    "larger of two": lambda own, z: torch.maximum(z, own.a * z),
    "limit": lambda own, z: torch.minimum(z.relu(), own.a),
    "softplus": lambda own, z: (1 + (own.a * z).exp()).log() / own.a,
    "elu": lambda own, z: own.b * torch.where(z > 0, z, own.a * (z.exp() - 1)),
}


@pytest.mark.usefixtures("older_exporter")
@pytest.mark.parametrize("name", SINGLE_NUMBERS)
def test_a_learned_number_beside_an_activation(name):
    torch.manual_seed(0)
    parts = {"first": nn.Linear(2, 3), "last": nn.Linear(3, 1), "a": torch.tensor(0.5), "b": torch.tensor([1.0])}
    model = Function(lambda own, x: own.last(SINGLE_NUMBERS[name](own, own.first(x))), **parts)
    check_through_training(model, torch.randn(8, 2))


def test_gated_units_and_learned_numbers_through_the_newer_exporter():
    def forward(own, x):
        functions = [*SINGLE_NUMBERS.values(), *(lambda own, z, g=g: own.u(x) * g(own, z) for g, _ in FACTORS.values())]
        return own.last(torch.cat([function(own, own.first(x)) for function in functions], 1))

    torch.manual_seed(0)
    layers = {"first": nn.Linear(2, 3), "u": nn.Linear(2, 3), "last": nn.Linear(48, 1)}
    check_through_training(Function(forward, **layers, a=torch.tensor(0.5), b=torch.tensor([1.0])), torch.randn(8, 2))


def standardized(w):
    return (w - w.mean(1, keepdim=True)) / (w.var(1, keepdim=True) + 1e-5).sqrt()


def scattered(w):
    result = torch.zeros(4, 4, dtype=w.dtype)
    result[1:3] = w[:2]
    return result + w.roll(1, 0)


WEIGHTS = {
    "standardized": standardized,
    "batch norm": lambda w: functional.batch_norm(w[None], None, None, w[0], training=True)[0],
    "einsum": lambda w: torch.einsum("ij,kj,k->ik", w, w, w[0]),
    "low rank": lambda w: w + 0.5 * w[:, :2] @ w[:2],
    "normalized": lambda w: functional.normalize(w) + w / w.abs().sum(0).clamp(min=1) - w.max(1, True).values,
    "positive": lambda w: functional.softplus(w) + w.softmax(0) + w.exp() * w.sigmoid() + w.square(),
    "moved": lambda w: torch.cat([w.triu()[2:], functional.pad(w.T[[1, 0], 1:], (1, 0), value=0.5)]).flip(1),
    "thresholded": lambda w: torch.where(w.abs() > 0.5, w, w.relu()),
    "scattered": scattered,
    "periodic": lambda w: w.sin() * w.cos(),
    "binary": lambda w: w.sign() * w.abs().mean() + w.round() + w.floor() - w.ceil(),
    "bounded": lambda w: torch.maximum(w, w.T) - torch.minimum(w, w.T).clamp(max=0.5) * w.norm(1, 1),
    "repeated": lambda w: w[0].expand(4, 4) + w[:2, :2].repeat(2, 2),
}


@pytest.mark.usefixtures("older_exporter")
@pytest.mark.parametrize("name", WEIGHTS)
def test_a_weight_that_forward_computes(name):
    torch.manual_seed(0)
    model = Function(lambda own, x: (x @ WEIGHTS[name](own.w)).relu() @ own.w[0], w=torch.randn(4, 4))
    check_through_training(model, torch.randn(8, 4), p=1.5)


def test_weights_that_forward_computes_through_the_newer_exporter():
    torch.manual_seed(0)
    model = Function(lambda own, x: sum(x @ each(own.w) for each in WEIGHTS.values()), w=torch.randn(4, 4))
    check_through_training(model, torch.randn(8, 4))


@pytest.mark.usefixtures("each_exporter")
def test_chunk_split_and_unbind_of_activations_and_of_weights():
    def forward(own, x):
        u, g = own.layer(x).chunk(2, 1)
        narrow, wide = own.w.split([1, 3])
        first, second = (u * g.sigmoid()).split([1, 3], 1)
        return (first @ narrow + second @ wide).relu() * own.w.unbind(1)[1]

    torch.manual_seed(0)
    check_through_training(Function(forward, layer=nn.Linear(3, 8), w=torch.randn(4, 4)), torch.randn(8, 3))


@pytest.mark.usefixtures("each_exporter")
def test_a_weight_that_goes_through_another_operator_is_refused():
    model = Function(lambda own, x: x @ own.w.cumsum(1), w=torch.randn(4, 4))
    with pytest.raises(netcap.NetcapError, match=r"'w' changed, and the penalty cannot follow that through CumSum"):
        netcap.PathNorm(model, (1, 4))


USES = {
    "a token": lambda own, x: own.layer(torch.cat([own.w[:1].expand(x.shape[0], 1, 4), x], 1)),
    "a token for each example": lambda own, x: own.layer(torch.cat([x, own.w[:1].repeat(x.shape[0], 1, 1)], 1)),
    "padding": lambda own, x: own.layer(functional.pad(x, (0, 0, 1, 1), value=2.0)),
    "positions": lambda own, x: own.layer(own.w[:3] - x * own.w[3, 0]) - own.w[3],
    "on the left": lambda own, x: own.w[:, :3] @ own.layer(x),
    "stacked": lambda own, x: (x.transpose(0, 1) @ own.w[:3].reshape(3, 4, 1)).transpose(0, 1),
    "scaled product": lambda own, x: torch.addmm(own.w[0], x[:, 0], own.w, beta=3, alpha=-2),
    "constant product": lambda own, x: torch.addmm(own.layer(x[:, 0]), own.w[:1].expand(x.shape[0], 4), own.w),
    "einsum": lambda own, x: torch.einsum("bti,ijk->btkj", x, own.w.view(4, 2, 2)),
    "einsum by groups": lambda own, x: torch.einsum("bti,ti->bi", x, own.w[:3]),
    "least": lambda own, x: own.layer(x).amin(1) @ own.w,
    "two outputs": lambda own, x: (own.layer(x), own.layer(x @ own.w).tanh().amax(1) @ own.w),
}


@pytest.mark.usefixtures("older_exporter")
@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("name", USES)
def test_the_ways_to_use_a_parameter(name, batch):
    torch.manual_seed(0)
    model, shape = Function(USES[name], layer=nn.Linear(4, 4), w=torch.randn(4, 4)), (batch, 3, 4)
    penalty = netcap.PathNorm(model, shape, p=2)
    with torch.no_grad():
        model.w.normal_()
    assert_agrees(penalty, model, shape, p=2)
    assert_gradient_is_the_slope(penalty.log, model.double())


@pytest.mark.parametrize("batch", [1, 2])
def test_the_ways_to_use_a_parameter_through_the_newer_exporter(batch):
    torch.manual_seed(0)
    parts = {"layer": nn.Linear(4, 4), "w": torch.randn(4, 4)}
    model, shape = Function(lambda own, x: [use(own, x) for use in USES.values()], **parts), (batch, 3, 4)
    penalty = netcap.PathNorm(model, shape, p=2)
    with torch.no_grad():
        model.w.normal_()
    assert_agrees(penalty, model, shape, p=2)


def test_parameters_that_start_at_zero_count_once_they_move():
    model = Function(
        lambda own, x: functional.max_pool1d(torch.cat([own.token, own.norm(x).relu()], 2), 2),
        norm=nn.BatchNorm1d(2),
        token=torch.zeros(1, 2, 1),
    )
    nn.init.zeros_(model.norm.weight)
    penalty = netcap.PathNorm(model, (1, 2, 3))
    for parameter in model.parameters():
        nn.init.constant_(parameter, 2.0)
    assert penalty().item() == pytest.approx(2 * 2 + 6 * (2 + 2), rel=1e-4)


def deep_chain(factor, dtype, depth=12):
    layers = [nn.Linear(2, 2, bias=False, dtype=dtype) for _ in range(depth)]
    for layer in layers:
        nn.init.constant_(layer.weight, factor / 2)
    return nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU())))


@pytest.mark.usefixtures("older_exporter")
@pytest.mark.parametrize(
    ("dtype", "factor"),
    [*((torch.float32, each) for each in (1e6, 3e-4, 1e-4, 1e-30)), (torch.float64, 1e60), (torch.float64, 1e-60)],
)
def test_the_logarithm_and_its_gradient_are_finite_beyond_the_range_of_the_type(dtype, factor):
    model = deep_chain(factor, dtype)
    penalty = netcap.PathNorm(model, (1, 2))
    value = penalty.log()
    value.backward()
    assert value.item() == pytest.approx(math.log(2) + 12 * math.log(factor))
    assert all(each.grad.flatten().tolist() == pytest.approx([0.5 / factor] * 4) for each in model.parameters())
    with pytest.raises(netcap.NetcapError, match=rf"too {'large' if factor > 1 else 'small'} for .* log\(\)"):
        penalty()


@pytest.mark.usefixtures("older_exporter")
@pytest.mark.parametrize("p", [1, 2, 40])
def test_units_of_very_different_sizes_change_nothing(p):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv1d(1, 3, 2), nn.ReLU(), nn.Conv1d(3, 2, 2, padding=1))
    penalty, expected = netcap.PathNorm(model, (1, 1, 4), p), analyzed(model, (1, 1, 4), p).value
    sizes = torch.tensor([2.0**50, 1, 2.0**-50])
    with torch.no_grad():
        model[0].weight *= sizes[:, None, None]
        model[0].bias *= sizes
        model[2].weight /= sizes[:, None]
    assert penalty().item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.usefixtures("older_exporter")
@pytest.mark.parametrize("p", [1, 1.5, 2])
def test_zeros_and_dead_units_give_no_nan(p):
    torch.manual_seed(0)
    convolutions = [nn.Conv1d(2, 2, 3, padding=1) for _ in range(2)]
    norm = nn.BatchNorm1d(2)
    model = nn.Sequential(convolutions[0], nn.ReLU(), nn.MaxPool1d(2), convolutions[1], norm, nn.AvgPool1d(2))
    penalty = netcap.PathNorm(model, (1, 2, 4), p)
    with torch.no_grad():
        convolutions[0].weight[0] = convolutions[0].bias[0] = convolutions[1].weight[1, 1, 0] = norm.weight[0] = 0
    penalty.log().backward()
    assert all(each.grad.isfinite().all() for each in model.parameters())
    assert_agrees(penalty, model, (1, 2, 4), p)

    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    for zero in (penalty, netcap.PathNorm(model, (1, 2, 4), p)):
        model.zero_grad()
        value = zero()
        value.backward()
        assert value.item() == 0
        assert all((each.grad == 0).all() for each in model.parameters())
        with pytest.raises(netcap.NetcapError, match="phi is 0"):
            zero.log()
