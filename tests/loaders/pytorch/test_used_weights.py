"""The weights that a module computes with."""

import pytest

from netcap.loaders.pytorch.used_weights import module_tensors

torch = pytest.importorskip("torch")

from torch.nn.utils import parametrizations, parametrize, prune  # noqa: E402

nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


class LowRank(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(4, 1), nn.Parameter(torch.randn(3, 1))
        prune.random_unstructured(self.a, "weight", 0.5)
        self.register_buffer("scale", torch.tensor(2.0), persistent=False)

    def forward(self, weight):
        return weight + self.scale * self.b @ self.a(torch.eye(4)).T


CHANGES = {
    "pruned": lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    "pruned twice": lambda layer: prune.l1_unstructured(prune.random_unstructured(layer, "weight", 3), "weight", 3),
    "pruned bias": lambda layer: prune.l1_unstructured(layer, "bias", 1),
    "older weight norm": nn.utils.weight_norm,
    "older spectral norm": nn.utils.spectral_norm,
    "pruned direction": lambda layer: prune.l1_unstructured(nn.utils.weight_norm(layer), "weight_v", 2),
    "weight norm": parametrizations.weight_norm,
    "spectral norm": parametrizations.spectral_norm,
    "orthogonal": parametrizations.orthogonal,
    "low rank": lambda layer: parametrize.register_parametrization(layer, "weight", LowRank()),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_computed_weight_takes_the_place_of_its_parts(name):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 3))
    CHANGES[name](model[0])
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter)
    before = {key: tensor.clone() for key, tensor in model.state_dict().items()}

    state, optional = module_tensors(model)
    assert (set(state), optional) == ({"0.weight", "0.bias"}, set())
    assert all(each.training for each in model.modules())
    assert torch.is_grad_enabled()
    torch.testing.assert_close(dict(model.state_dict()), before)
    x = torch.randn(8, 4)
    # With two hooks, the first pass still reads a stale direction.
    model.eval()(x)
    torch.testing.assert_close(x @ state["0.weight"].T + state["0.bias"], model(x))


def test_a_buffer_that_is_not_saved_is_optional():
    model = nn.Sequential(nn.BatchNorm1d(2))
    model[0].register_buffer("table", torch.ones(2), persistent=False)
    model.register_buffer("empty", None, persistent=False)
    state, optional = module_tensors(model)
    assert (set(state), optional) == ({*model.state_dict(), "0.table"}, {"0.table"})


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("wrap", [torch.jit.script, nn.DataParallel, lambda model: nn.Sequential(model, model)])
def test_any_other_module_gives_its_state_dict(wrap):
    model = wrap(nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)))
    torch.testing.assert_close(module_tensors(model)[0], dict(model.state_dict()))
