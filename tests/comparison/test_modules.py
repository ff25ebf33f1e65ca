"""A live module against its own checkpoints."""

import copy

import pytest

import netcap

torch = pytest.importorskip("torch")


def pruned(layer):
    from torch.nn.utils import prune

    return prune.l1_unstructured(layer, "weight", 0.1)


@pytest.mark.parametrize("wrap", [pruned, torch.nn.utils.parametrizations.weight_norm, torch.nn.utils.spectral_norm])
def test_a_computed_weight_is_compared_by_its_parts_where_the_other_model_has_only_those(wrap):
    torch.manual_seed(0)
    module = torch.nn.Sequential(wrap(torch.nn.Linear(20, 20)), torch.nn.Linear(20, 2))
    saved = copy.deepcopy(module.state_dict())
    assert netcap.check([module], reference=saved)[0].passed
    assert netcap.check([saved], reference=module)[0].passed
    with pytest.raises(netcap.NetcapError, match=r"other matrices|does not apply|no valid"):
        netcap.check([module], reference=saved, arch="none", max_ratio={"frobenius": 9})
    with pytest.raises(netcap.NetcapError, match=r"new: '0\.weight'"):
        netcap.check([module], reference={name: w for name, w in saved.items() if name == "0.bias" or name[0] == "1"})
    next(each for each in module[0].parameters() if each.numel() == 400).data.neg_()
    assert not netcap.check([module], reference=saved)[0].passed


def test_a_buffer_that_is_not_saved_must_be_finite_and_is_compared_where_both_have_it():
    def module(value):
        layer = torch.nn.Linear(2, 2)
        layer.load_state_dict({"weight": torch.eye(2), "bias": torch.ones(2)})
        layer.register_buffer("table", torch.full((4,), value), persistent=False)
        return layer

    assert netcap.check([module(5.0)], reference=module(1.0).state_dict())[0].passed
    assert not netcap.check([module(5.0)], reference=module(1.0))[0].passed
    with pytest.raises(netcap.NetcapError, match="NaN"):
        netcap.check([module(torch.nan)], reference=module(1.0).state_dict())
