"""transformers runs one of its folders, here tiny ones with random weights."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import netcap
from netcap.comparison.outputs import compare_outputs
from tests.support.copies import compared, summary

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

pytestmark = pytest.mark.filterwarnings("ignore")
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
IDS = np.random.default_rng(0).integers(60, size=(40, 6))


def bert(kind, folder):
    torch.manual_seed(0)
    module = kind(transformers.BertConfig(vocab_size=60, initializer_range=0.5, num_labels=3, **SIZES)).eval()
    module.save_pretrained(folder)
    return module


def configured(folder, **values):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | values))
    return folder


@pytest.mark.parametrize(("names", "unchecked"), [(["last_hidden_state", "pooler_output"], []), (["a", "b"], ["b"])])
def test_an_export_with_more_inputs_and_outputs_is_its_folder(names, unchecked, tmp_path):
    class Exported(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bert = bert(transformers.BertModel, tmp_path / "bert")

        def forward(self, types, ids):
            return self.bert(input_ids=ids, token_type_ids=types).to_tuple()[:2]

    export, ids = tmp_path / "model.onnx", torch.ones(1, 32, dtype=torch.int64)
    inputs = ["token_type_ids", "input_ids"]
    torch.onnx.export(Exported().eval(), (0 * ids, ids), export, input_names=inputs, output_names=names, dynamo=False)
    found = compared(export, tmp_path / "bert")
    assert (found.drift.value < 1e-4, found.unchecked, found.old.runtime) == (True, unchecked, "transformers")
    assert compared(configured(tmp_path / "bert", hidden_act="relu"), export).drift.value > 0.01


def test_on_data_the_logits_predict(tmp_path):
    module, mask = bert(transformers.BertForSequenceClassification, tmp_path), np.tile([1, 1, 1, 0, 0, 0], (40, 1))
    y = module(torch.tensor(IDS), torch.tensor(mask)).logits.argmax(dim=1).numpy()
    y[:4] = (y[:4] + 1) % 3
    report = netcap.analyze(tmp_path, arch="none", data={"input_ids": IDS, "attention_mask": mask, "y": y})
    assert (report.measures["sample_error"], report.data.runtime) == (0.1, "transformers")


def test_an_image_model_gets_pixels_of_its_own_size(tmp_path):
    config = transformers.ViTConfig(image_size=24, patch_size=8, **SIZES)
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path)
    found = summary(tmp_path)
    assert (found.inputs, found.outputs[0].name) == ({"pixel_values": (1, 3, 24, 24)}, "logits")
    assert compare_outputs(summary(tmp_path, input_shape="1,3,24,24"), found, "it").drift == 0


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"architectures": ["BertForSequenceClassification"]}, "at random: classifier.bias"),
        ({"intermediate_size": 8}, "at random: encoder"),
        ({"architectures": None}, "names no class"),
        ({"architectures": ["pipeline"]}, "is not in transformers"),
        ({"architectures": ["Own"], "auto_map": {"AutoModel": "own.Own"}}, "remote code"),
        ({"_attn_implementation_internal": "someone/kernel"}, "from elsewhere"),
    ],
)
def test_a_folder_that_transformers_would_not_run_as_it_is(values, words, tmp_path):
    bert(transformers.BertModel, tmp_path)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(netcap.NetcapError, match=words):
        summary(configured(tmp_path, **values))
    assert not (tmp_path / "ran").exists()


def test_other_weights_in_the_folder_are_not_taken_for_those_that_transformers_loads(tmp_path):
    bert(transformers.BertModel, tmp_path)
    save_file(
        {name: 0 * w for name, w in load_file(tmp_path / "model.safetensors").items()}, tmp_path / "pruned.safetensors"
    )
    with pytest.raises(netcap.NetcapError, match="nothing can run"):
        summary(tmp_path / "pruned.safetensors")
