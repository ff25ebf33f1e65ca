"""Live modules and PyTorch's exports."""

import copy
import random
import textwrap

import numpy as np
import pytest
from safetensors.numpy import save_file

import netcap
from netcap import NetcapError
from netcap.errors import ARCH_NONE, NoGraph
from netcap.graph.walk import run
from netcap.loaders import load_init
from netcap.loaders.safetensors.advice import EXPORT_LINES
from netcap.options import Options
from tests.support.nets import agree, graph_of, values_of

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

SHAPE = (1, 1, 6, 6)


class Residual(nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.stem = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
        self.branch = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.Dropout(0.3))
        self.head = nn.Linear(64, 3, bias=False)

    def forward(self, x):
        x = self.stem(x)
        return self.head((x + self.branch(x)).relu().view(x.data.size(0), -1))


def trained(after_backward=lambda model: None, seed=0):
    model = Residual(seed)
    model.stem[1].eval()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for _ in range(3):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(torch.randn(8, *SHAPE[1:])), torch.randint(3, (8,))).backward()
        after_backward(model)
        optimizer.step()
    return model


def assert_runs_like(module, graph, *inputs, tolerance=1e-5):
    inputs = inputs or [torch.randn(5, *graph.inputs[0].shape[1:])]
    expected = module.eval()(*inputs).detach().double().numpy()
    assert agree(run(graph, [x.double().numpy() for x in inputs])[0][:, 0], expected, tolerance)


@pytest.mark.usefixtures("each_exporter")
def test_logging_from_a_training_loop_changes_nothing(capfd, recwarn):
    log = []
    logged = trained(lambda model: log.append(netcap.analyze(model, input_shape=SHAPE).to_flat_dict()))
    plain = trained()
    assert all(torch.equal(values, plain.state_dict()[name]) for name, values in logged.state_dict().items())
    assert [each.training for each in logged.modules()] == [each.training for each in plain.modules()]
    assert len({entry["phi"] for entry in log}) == 3
    assert all(type(value) is float for value in log[0].values())
    assert (capfd.readouterr(), recwarn.list) == (("", ""), [])


@pytest.mark.usefixtures("each_exporter")
def test_a_forward_pass_with_side_effects_leaves_no_trace():
    class Restless(nn.Linear):
        def forward(self, x):
            self.calls += 1
            self.seen.append((random.random(), np.random.random(), torch.rand(1)))
            self.last = super().forward(x)
            return self.last

    model = Restless(3, 2)
    model.seen = []
    model.register_buffer("calls", torch.zeros(()))
    weight, pending = model.weight, nn.Linear.forward(model, torch.ones(1, 3, requires_grad=True)).sum()
    states = random.getstate(), np.random.get_state()[1:3], torch.get_rng_state()
    assert netcap.analyze(model, input_shape=(1, 3)).measures["phi"].value == pytest.approx(weight.abs().sum().item())
    np.testing.assert_equal((random.getstate(), np.random.get_state()[1:3]), states[:2])
    assert torch.equal(torch.get_rng_state(), states[2])
    assert (model.calls, model.seen, hasattr(model, "last"), model.weight is weight) == (0, [], False, True)
    pending.backward()
    assert torch.equal(weight.grad, torch.ones(2, 3))


@pytest.mark.parametrize(
    "line", textwrap.dedent(EXPORT_LINES).split("or, with the older exporter:"), ids=["new", "old"]
)
def test_the_export_of_an_untrained_model_serves_a_trained_checkpoint(tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    exec(textwrap.dedent(line), {"torch": torch, "model": Residual(), "x": torch.zeros(SHAPE)})
    model = trained(seed=1)
    save_file({name: values.numpy() for name, values in model.state_dict().items()}, "m.safetensors")
    assert_runs_like(model, graph_of("m.safetensors", arch="graph.onnx"))


def test_an_export_that_merged_equal_tensors_is_refused_as_a_graph(tmp_path):
    torch.onnx.export(
        Residual().eval(), (torch.zeros(SHAPE),), tmp_path / "graph.onnx", dynamo=False, do_constant_folding=False
    )
    with pytest.raises(NetcapError, match="folded or merged"):
        netcap.analyze(trained().state_dict(), arch=tmp_path / "graph.onnx")


def test_a_module_and_its_export_give_the_same_numbers():
    model = trained()
    assert_runs_like(copy.deepcopy(model), graph_of(model, input_shape=SHAPE))
    program = torch.onnx.export(model.eval(), (torch.zeros(SHAPE),), dynamo=True, verbose=False)
    live = netcap.analyze(model, input_shape=(4, *SHAPE[1:]))
    assert values_of(netcap.analyze(program)) == pytest.approx(values_of(live), rel=1e-5)


@pytest.mark.parametrize(
    "wrap",
    [nn.DataParallel, lambda model: torch.compile(model, backend="eager"), torch.jit.script],
    ids=["parallel", "compiled", "script"],
)
def test_a_wrapped_module(wrap):
    model = trained()
    wrapped = wrap(model)
    assert_runs_like(copy.deepcopy(model), graph_of(wrapped, input_shape=SHAPE))
    assert [each.training for each in wrapped.modules()].count(False) == 1


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 0.03), (torch.float64, 1e-9)])
def test_other_types_and_derived_weights(dtype, tolerance):
    torch.manual_seed(0)
    derivations = nn.utils.weight_norm, nn.utils.parametrizations.weight_norm, nn.utils.parametrizations.spectral_norm
    model = nn.Sequential(*(part for derive in derivations for part in (nn.ReLU(), derive(nn.Linear(4, 4))))).to(dtype)
    x = torch.randn(5, 4, dtype=dtype)
    assert_runs_like(model, graph_of(model, input_shape=(1, 4)), x, tolerance=tolerance)


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(2, 3), nn.Linear(2, 3)

    def forward(self, state, action):
        return self.a(state) + self.b(action)


def test_inputs_go_to_the_arguments_of_their_names():
    model = TwoInputs()
    graph = graph_of(model, input_shape={"action": (1, 2), "state": (1, 2)})
    assert [port.name for port in graph.input_ports] == ["state", "action"]
    assert_runs_like(model, graph, *torch.randn(2, 5, 2))


@pytest.mark.parametrize(
    ("model", "shapes"),
    [(Residual(), {"x": SHAPE[1:]}), (nn.DataParallel(TwoInputs()), {"action": (2,), "state": (2,)})],
)
def test_data_gives_the_input_shapes(model, shapes):
    torch.manual_seed(0)
    inputs, y = {name: torch.randn(40, *shape) for name, shape in shapes.items()}, torch.randint(3, (40,))
    report = netcap.analyze(model, data=(inputs.get("x", inputs), y))
    error = (model.eval()(**inputs).argmax(1) != y).double().mean().item()
    assert report.measures["sample_error"].value == pytest.approx(error)


def test_a_state_dict_as_init_has_the_modules_graph():
    model, start = trained(), Residual()
    assert_runs_like(start, load_init(model, Options.parse(input_shape=SHAPE, init=start.state_dict())).graph)
    assert torch.equal(model.head.weight, trained().head.weight)
    with pytest.raises(NetcapError, match="differ from the module's in name or shape"):
        load_init(model, Options.parse(input_shape=SHAPE, init=start.stem.state_dict()))


@pytest.mark.usefixtures("each_exporter")
def test_a_branch_on_values_is_refused(capfd):
    class Branching(nn.Linear):
        def forward(self, x):
            return super().forward(x) if x.sum() <= 0 else 100 * super().forward(x)

    model = Branching(2, 2)
    with pytest.raises(NetcapError, match="PyTorch cannot export the module"):
        netcap.analyze(model, input_shape=(1, 2))
    assert (model.training, capfd.readouterr()) == (True, ("", ""))


def test_the_scores_of_a_bfloat16_state_dict_have_its_tolerance():
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(4, 30), nn.ReLU(), nn.Linear(30, 3)).bfloat16(), torch.randn(99, 4).bfloat16()
    report = netcap.analyze(model.state_dict(), arch="chain", data={"x": x, "scores": model(x)})
    assert "agree with the scores" in " ".join(report.notes)


class Clamped(nn.Linear):
    def forward(self, x):
        self.weight.data[0].clamp_(0, 1)
        return super().forward(x)


class Skipping(nn.Linear):
    def forward(self, x):
        return super().forward(x) + x.data


class MaxNorm(nn.Linear):
    def forward(self, x):
        self.weight.data = torch.renorm(self.weight.data, 2, 0, 0.1)
        return super().forward(x)


@pytest.mark.parametrize(
    ("model", "shape", "words"),
    [
        (nn.Linear(2, 2), None, "Give input_shape"),
        (nn.Linear(2, 2), (1, 3), r"does not run on inputs of shape \[\[1, 3\]\]"),
        (nn.Linear(2, 2, device="meta"), (1, 2), "meta device"),
        (MaxNorm(2, 2), (1, 2), r"through a tensor's \.data"),
        (Clamped(2, 2), (1, 2), r"through a tensor's \.data"),
        (Skipping(2, 2), (1, 2), r"through a tensor's \.data"),
        (nn.LazyLinear(2), (1, 2), "lazy layer"),
        (TwoInputs(), {"state": (1, 2), "act": (1, 2)}, "not the first arguments"),
    ],
)
def test_a_module_that_cannot_be_measured(model, shape, words):
    with pytest.raises(NetcapError, match=words):
        netcap.analyze(model, input_shape=shape)
    assert all(type(each) is not torch.Tensor and each.requires_grad for each in model.parameters())


def phi_of(module, shape, **options):
    return netcap.analyze(module, input_shape=shape, **options).measures["phi"].value


@pytest.mark.usefixtures("each_exporter")
@pytest.mark.parametrize("orthogonal_map", ["matrix_exp", "cayley", "householder"])
def test_an_orthogonal_weight_is_measured(orthogonal_map):
    model = nn.utils.parametrizations.orthogonal(nn.Linear(3, 5), orthogonal_map=orthogonal_map)
    assert phi_of(model, (1, 3), p=2) == pytest.approx(3**0.5, rel=1e-5)


@pytest.mark.usefixtures("each_exporter")
def test_a_call_among_cached_parametrizations_keeps_the_gradient():
    model = nn.utils.parametrizations.weight_norm(nn.Linear(3, 2))
    with nn.utils.parametrize.cached():
        assert phi_of(model, (1, 3)) == pytest.approx(model.parametrizations.weight().abs().sum().item())
        model(torch.ones(1, 3)).sum().backward()
    assert all(each.grad is not None for each in model.parameters())


@pytest.mark.parametrize(
    "call",
    [
        lambda model: netcap.analyze(model, data=(torch.eye(3), torch.tensor([0, 1, 0]))),
        lambda model: netcap.PathNorm(model, (1, 3))(),
    ],
    ids=["data", "penalty"],
)
def test_other_calls_among_cached_parametrizations_keep_it_too(call):
    model = nn.utils.parametrizations.spectral_norm(nn.Linear(3, 2))
    with nn.utils.parametrize.cached():
        call(model)
        model(torch.ones(1, 3)).sum().backward()
    assert all(each.grad is not None for each in model.parameters())


def test_the_module_of_an_exported_program():
    model = trained().eval()
    exported = torch.export.export(nn.Sequential(model.stem), (torch.zeros(SHAPE),)).module()
    assert phi_of(exported, SHAPE) == pytest.approx(phi_of(model.stem, SHAPE))
    with pytest.raises(NotImplementedError):
        exported.eval()


@pytest.mark.parametrize("arch", [None, "none"])
def test_an_exported_program_itself_is_refused_with_the_call_that_gives_its_module(arch):
    program = torch.export.export(nn.Linear(2, 2), (torch.zeros(1, 2),))
    with pytest.raises(NetcapError, match=r"Call \.module\(\)"):
        netcap.analyze(program, arch=arch)
    assert netcap.analyze(program.module(), arch=arch, input_shape=(1, 2)).matrices == 1


@pytest.mark.usefixtures("each_exporter")
def test_a_failed_export_names_the_operator_and_prints_nothing(capfd):
    class Spectrum(nn.Linear):
        def forward(self, x):
            return torch.linalg.svdvals(super().forward(x))

    with pytest.raises(NoGraph, match=r"no translation of \w*svd") as refusal:
        netcap.analyze(Spectrum(2, 2), input_shape=(1, 2))
    assert "branch" not in str(refusal.value)
    assert str(refusal.value).endswith(ARCH_NONE)
    assert capfd.readouterr() == ("", "")


def distance_after_one_change(model, weight):
    """From a copy of the state dict, after one weight has moved by 3."""
    start = copy.deepcopy(model.state_dict())
    with torch.no_grad():
        weight[0, 0] += 3
    return netcap.analyze(model, input_shape=(1, 2), init=start, measure="distance").measures["distance"].value


class Indirect(nn.Linear):
    """It reads its weight through whatever `keep` makes of it."""

    def __init__(self, keep):
        super().__init__(2, 2)
        self.kept = keep(self.weight)

    def forward(self, x):
        return x @ (self.kept() if callable(self.kept) else self.kept[0]).T


@pytest.mark.usefixtures("each_exporter")
@pytest.mark.parametrize("keep", [lambda weight: [weight], lambda weight: lambda: weight], ids=["list", "closure"])
def test_init_reaches_a_parameter_however_it_is_read(keep):
    model = Indirect(keep)
    assert distance_after_one_change(model, model.weight) == pytest.approx(3)
    assert "forward" not in vars(model)


@pytest.mark.parametrize("keep", [lambda weight: [weight.detach()], lambda weight: [nn.Parameter(weight.clone())]])
def test_init_is_refused_where_it_does_not_reach_a_weight(keep):
    model = Indirect(keep)
    with pytest.raises(NetcapError, match=r"'kept\[0\]' that its state_dict\(\) does not set"):
        distance_after_one_change(model, model.kept[0])


class ThroughNumpy(nn.Linear):
    def __init__(self, keep):
        super().__init__(2, 2)
        self.row = keep(self.weight.detach().numpy()[1])

    def forward(self, x):
        return super().forward(x * torch.from_numpy(self.row))


def test_init_is_refused_where_numpy_shares_a_weights_memory():
    shared, apart = ThroughNumpy(lambda row: row), ThroughNumpy(np.ones_like)
    with pytest.raises(NetcapError, match=r"that its state_dict\(\) does not set"):
        distance_after_one_change(shared, shared.weight)
    assert distance_after_one_change(apart, apart.weight) == pytest.approx(3)


@pytest.mark.parametrize("wrap", [nn.DataParallel, lambda model: torch.compile(model, backend="eager")])
def test_init_may_be_the_state_dict_of_a_module_with_a_wrapper_inside(wrap):
    inner = nn.Linear(2, 2)
    model = nn.Sequential(wrap(nn.Sequential(wrap(inner), nn.ReLU())), nn.Linear(2, 1))
    assert distance_after_one_change(model, inner.weight) == pytest.approx(3)
