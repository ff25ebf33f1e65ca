"""Two models that lie in the same memory are refused."""

import copy

import numpy as np
import pytest

from netcap.errors import NetcapError
from netcap.loaders.pytorch.sharing import require_separate


def assert_refused(model, other):
    for pair in ((model, other), (other, model)):
        with pytest.raises(NetcapError, match=r"init shares the memory .* copy\.deepcopy"):
            require_separate(*pair, "init")


@pytest.mark.parametrize(
    "view", [lambda w: w, np.transpose, lambda w: w[::-1], lambda w: w[2:, 1], lambda w: np.broadcast_to(w, (2, 3, 3))]
)
def test_a_view_of_one_array_is_refused(view):
    weight = np.ones((3, 3))
    assert_refused({"step": np.array(1), "b": {"weight": weight}}, {"step": np.array(1), "other": view(weight)})


def test_separate_memory_passes_and_so_does_a_changed_part():
    history = np.ones((2, 3, 3))
    first, second = ({"w": each[0], "b": each[1], "tied": each[1], "empty": history[:0]} for each in history)
    require_separate(first, second, "init")
    require_separate(first, first | {"w": 2 * first["w"]}, "init")
    require_separate("model.onnx", "model.onnx", "init")
    assert_refused(first, {"w": history.ravel()[5:17]})


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_a_module_shares_with_its_state_dict_and_its_export():
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Linear(3, 1)).eval()
    model.register_buffer("sparse", torch.eye(2).to_sparse())
    require_separate(model, copy.deepcopy(model), "init")
    require_separate(model, copy.deepcopy(model.state_dict()), "init")
    del model.sparse
    new_head = torch.nn.Sequential(model[0], copy.deepcopy(model[1]))
    arrays = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    export = torch.onnx.export(model, (torch.ones(1, 2),), verbose=False)
    for other in (model, model.state_dict(), new_head, arrays, export):
        assert_refused(model, other)
    model[0].requires_grad_(False)
    require_separate(model, new_head, "init")
    model[0].register_buffer("running_mean", torch.zeros(3))
    assert_refused(model, new_head)
    assert_refused(model.bfloat16(), model.state_dict())
