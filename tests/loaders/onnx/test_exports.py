"""Layers that PyTorch's exporters spell in several ways, read live, from each export, and as a checkpoint's graph."""

import pytest

import netcap
from tests.support.nets import values_of

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
F = torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore")


class Sandwich(torch.nn.Module):
    """The middle takes 8 units to 4."""

    def __init__(self, middle):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last, self.middle = torch.nn.Linear(3, 8), torch.nn.Linear(4, 2), middle

    def forward(self, x):
        return self.last(self.middle(self.first(x)))


def chunked(x):
    u, z = x.chunk(2, dim=-1)
    return u * torch.sigmoid(z)


def split(x):
    a, b, z = x.split([1, 3, 4], dim=1)
    return torch.cat([a, b], 1) * (1 - F.hardsigmoid(z))


def unbound(x):
    u, z = x.unflatten(1, (2, 4)).unbind(1)
    return u * (F.relu6(z + 3) / 6)


@pytest.mark.parametrize("middle", [F.glu, chunked, split, unbound])
def test_a_gated_half_has_the_paths_of_the_other_half(tmp_path, middle):
    module, x = Sandwich(middle).eval(), torch.zeros(1, 3)
    expected = (module.last.weight.abs() @ module.first.weight[:4].abs()).sum().item()
    reports = [netcap.analyze(module, input_shape=x.shape)]
    for options in ({"dynamo": True, "optimize": False}, {"dynamo": True}, {"dynamo": False}):
        torch.onnx.export(module, (x,), tmp_path / "graph.onnx", verbose=False, **options)
        reports.append(netcap.analyze(module.state_dict(), arch=tmp_path / "graph.onnx"))
    assert [values_of(report)["phi"] for report in reports] == pytest.approx([expected] * 4)
    assert all("gate" in [layer.kind for layer in report.layers] for report in reports)
