"""What each limit on the whole model finds, and what a failure says."""

import csv
import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper
from safetensors.numpy import save_file

import netcap
from tests.support.commands import command, json_of, refusal
from tests.support.folders import random_graph, random_tensors, write_folder
from tests.support.nets import Net, chain

QUERY, KEY, GAIN = "block.0.query.weight", "block.1.key.weight", "block.0.norm.weight"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def state():
    return random_tensors(np.random.default_rng(0))


def verdict(model, reference, **keywords):
    return netcap.check([model], reference=reference, **keywords)[0]


def value(name, model, reference, **keywords):
    return verdict(model, reference, max={name: 0.5}, **keywords).findings[0].value


def folder(name, tensors=None, **config):
    return write_folder(name, {"model.safetensors": tensors or state(), "config.json": {"act": "gelu"} | config})


def test_a_reference_alone_brings_the_default_limits():
    limits = json_of("check", folder("new"), "--reference", folder("old"))["budgets"]
    expected = {"changes": 0, "drift": 0.3, "median_drift": 0.15, "dead_units": 0}
    assert {each["name"]: each["limit"]["value"] for each in limits} == expected


@pytest.mark.parametrize(
    ("change", "cause", "words"),
    [
        (np.zeros_like, "zeroed", "zeroed"),
        (np.negative, "negated", "negated"),
        (lambda w: 2.5 * w, "scaled", "scaled by 2.5"),
        (lambda w: -4 * w, "scaled", "scaled by -4"),
        (lambda w: state()[KEY], "swapped", f"swapped: it is the reference's {KEY}"),
        (np.transpose, "rearranged", "rearranged"),
        (lambda w: w + 0.05, None, ""),
    ],
)
def test_a_failure_says_what_happened_to_the_tensor(change, cause, words):
    result = verdict(state() | {QUERY: change(state()[QUERY])}, state())
    assert result.to_dict()["moved_tensors"][0].items() >= {"name": QUERY, "cause": cause}.items()
    assert words in dict(result.findings[1].culprits)[QUERY]


def test_a_fine_tuning_has_no_cause():
    random = np.random.default_rng(1)
    tuned = {
        name: w + 0.05 * w * random.normal(size=w.shape) if w.dtype.kind == "f" else w for name, w in state().items()
    }
    assert {move.cause for move in verdict(tuned, state()).drift.tensors} == {None}


def test_a_setting_shows_both_values_as_text_in_every_format():
    odd = "=<b>|\n::error::x"
    arguments = "check", folder("new", act=odd, sizes=[1]), "--reference", folder("old", lost=1.5)
    assert json_of(*arguments, status=1)["changes"] == [
        {"name": "config.json:act", "old": "gelu", "new": odd},
        {"name": "config.json:lost", "old": 1.5, "new": None},
        {"name": "config.json:sizes", "old": None, "new": [1]},
    ]
    shown = {name: command(*arguments, "--format", name).stdout for name in ("table", "markdown", "csv", "github")}
    assert all("gelu" in text and "\n::error::x" not in text for text in shown.values())
    assert "<b>" not in shown["markdown"].replace("\\<", "")
    assert "config.json:lost" in next(csv.DictReader(shown["csv"].splitlines()))["culprits"]


def test_a_list_that_is_cut_short_says_how_many_more_there_are():
    arguments = "check", folder("new", **{f"key{i}": i for i in range(130)}), "--reference", folder("old")
    assert "and 120 more" in command(*arguments).stdout
    assert json_of(*arguments, status=1)["budgets"][0]["more_culprits"] == 30


@pytest.mark.parametrize("allowed", ["config.json:act", "config.json", "*:a?t"])
def test_may_change_allows_a_setting_and_no_other(allowed):
    assert verdict(folder("new", act="relu"), folder("old"), may_change=allowed).passed
    write_folder("new/sub", {"config.json": {"mode": 1}})
    assert [each.name for each in verdict("new", "old", may_change=allowed).changes] == ["sub/config.json:mode"]


def test_a_baseline_keeps_no_secret_and_is_no_setting_itself():
    arguments = "check", folder("model", api_key="hunter2"), "--baseline", "model/last.json", "--max", "changes=0"
    assert [command(*arguments, *update).exit_code for update in (["--update-baseline"], [])] == [0, 0]
    with open("model/last.json") as baseline:
        assert "hunter2" not in baseline.read()
    with open("model/config.json", "w") as config:
        json.dump({"act": "gelu", "api_key": "hunter3"}, config)
    result = command(*arguments)
    assert (result.exit_code, "api_key" in result.stdout, "hunter" in result.stdout) == (1, True, False)


def test_other_files_are_read_only_for_changes():
    old = folder("old")
    new = write_folder("new", {"model.safetensors": state(), "tokenizer.json": "{ damaged"})
    assert verdict(new, old, max={"drift": 0.3}).passed
    assert "tokenizer.json is not valid JSON" in refusal("check", new, "--reference", old)


def test_a_copy_that_stayed_while_the_weights_moved_is_stale():
    def with_copy(name, factor):
        tensors = state() | {QUERY: np.float32(factor) * state()[QUERY]}
        return write_folder(name, {"model.safetensors": tensors, "onnx/model.onnx": chain([[1]])})

    assert verdict(with_copy("same", 1), with_copy("old", 1)).passed
    assert "stale" in verdict(with_copy("new", 1.01), "old").changes[0].explanation
    assert verdict("new", "old", may_change="onnx/*").passed


@pytest.mark.parametrize("prefix", ["_orig_mod.", "model.", "module.model."])
def test_a_prefix_is_paired_past_but_is_a_change(prefix):
    wrapped = folder("new", {prefix + name: w for name, w in state().items()})
    for model, reference in ((wrapped, folder("old")), ("old", wrapped)):
        result = verdict(model, reference)
        assert [(each.limit.name, each.value) for each in result.findings if each.value != 0] == [("changes", 1)]
        assert (result.changes[0].name, prefix in result.changes[0].explanation) == ("names", True)
    assert verdict(wrapped, "old", prefix=prefix).passed


def test_dead_units_counts_those_that_had_a_size():
    old = state()
    old[QUERY][3] *= 0.01
    new = {name: w.copy() for name, w in old.items()}
    new[QUERY][[3, 4, 5]], new["stem.weight"][:, 2], new[KEY][0, 1:] = 0, 0, 0
    assert value("dead_units", new, old) == 3
    assert value("dead_units", new, old, may_change="*") == 3


def test_the_median_and_the_unchanged_share_are_over_the_matrices_that_may_not_change():
    old = {f"m{i}": np.ones((4, 4)) for i in range(5)} | {"bias": np.ones(4)}
    new = {name: w * factor for (name, w), factor in zip(old.items(), (1, 1, 1.1, 1.2, 9, 9), strict=True)}
    assert (value("median_drift", new, old), value("unchanged", new, old)) == (
        pytest.approx(0.1, rel=0.25),
        pytest.approx(0.4),
    )
    assert value("unchanged", new, old, may_change="m4") == 0.5
    vectors = {"a": np.ones(3)}, {"a": 2 * np.ones(3)}
    assert (value("median_drift", *vectors), value("dead_units", *vectors)) == (0, 0)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_rounding_leaves_a_matrix_unchanged(dtype):
    assert (
        value(
            "unchanged", {name: w.astype(dtype) if w.dtype.kind == "f" else w for name, w in state().items()}, state()
        )
        == 1
    )


def test_may_change_lets_a_tensor_be_new_or_far_but_not_broken():
    def check(may_change="extra.*", **changed):
        model = state() | {"extra.weight": np.ones((2, 2))} | changed
        return verdict({name: w for name, w in model.items() if w is not None}, state(), may_change=may_change)

    assert check().passed
    assert check(["extra.*", QUERY], **{QUERY: -state()[QUERY]}).passed
    for broken, words in ((np.nan, "NaN"), (np.inf, "infinite"), (0, "all 0")):
        with pytest.raises(netcap.NetcapError, match=words):
            check(**{"extra.weight": np.full((2, 2), broken * 1.0)})
    for other in (None, np.ones((3, 3))):
        with pytest.raises(netcap.NetcapError, match="shape:"):
            check("*.weight", **{QUERY: other})
        assert check(["extra.*", f"shape:{QUERY}"], **{QUERY: other}).passed
    with pytest.raises(netcap.NetcapError, match="no stored tensor is left"):
        check("*")


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, np.int64, bool])
def test_codes_must_be_equal_to_the_last_entry(dtype):
    codes = (np.random.default_rng(0).integers(1, 2**31, (700, 1000)) | 1).astype(dtype)
    other = codes.copy()
    other[-1, -1] ^= np.ones((), dtype)
    assert verdict(state() | {"q": codes.copy()}, state() | {"q": codes}).passed
    with pytest.raises(netcap.NetcapError, match=r"other codes.*'q'"):
        verdict(state() | {"q": other}, state() | {"q": codes})


def test_only_positions_that_count_up_may_be_absent():
    assert verdict(state(), state() | {"embed.position_ids": np.arange(512)[None]}).passed
    with pytest.raises(netcap.NetcapError, match="position_ids"):
        verdict(state(), state() | {"embed.position_ids": np.arange(1, 513)[None]})


@pytest.mark.parametrize(
    "encoded",
    [
        {"a.qweight": np.ones((4, 4), np.int32)},
        {"a.weight": np.ones((16, 1), np.uint8)},
        {"a.weight": np.ones((4, 4), np.int8), "a.SCB": np.ones(4)},
        {"a.weight": np.ones((4, 4), ml_dtypes.float8_e4m3fn), "a.weight_scale": np.ones(1)},
        {"a.weight_orig": np.ones((4, 4)), "a.weight_mask": np.eye(4)},
    ],
)
def test_weights_that_netcap_does_not_decode_have_no_measures(encoded):
    report = netcap.analyze(state() | encoded, arch="none")
    assert (report.measures["frobenius"], report.measures["parameters"]) == (None, None)
    with pytest.raises(netcap.NetcapError, match="does not apply the packing") as refused:
        netcap.check([state() | encoded], arch="none", max={"frobenius": 1e9})
    assert "ignore" not in str(refused.value)


def test_a_copy_of_a_matrix_that_only_one_model_stores_is_a_tie():
    tied = state() | {"lm_head.weight": state()["words.weight"]}
    assert (verdict(tied, state()).passed, verdict(state(), tied).passed) == (True, True)
    with pytest.raises(netcap.NetcapError, match="lm_head"):
        verdict(state() | {"lm_head.weight": 1.01 * state()["words.weight"]}, state())


def test_only_what_a_graph_adds_has_a_floor():
    def model(operator, size):
        net = Net()
        net.add(operator, net.input("n", 4), net.Identity(np.full(4, size, np.float32)))
        return net.model()

    assert value("drift", model("Add", 2e-4), model("Add", 1e-4)).value == pytest.approx(0.01)
    assert value("drift", model("Mul", 2e-4), model("Mul", 1e-4)).value == pytest.approx(1)


def test_tensors_and_layers_notice_all_units_but_the_largest_unless_q_is_named():
    whole, shrunk = np.eye(4), np.diag([1, 0.01, 0.01, 0.01])
    for name in ("tensors", "layers"):
        models, limit = (chain(shrunk), chain(whole)), {name: 0.9}
        assert verdict(*models, min_ratio=limit).findings[0].value.value == pytest.approx(0.5, rel=1e-3)
        assert verdict(*models, min_ratio=limit, q="inf").passed


def test_tensors_holds_gains_but_no_bias_or_statistic():
    old = state() | {"bn.running_var": np.ones(4)}
    others = {name: 0.1 * old[name] for name in ("bn.running_var", "block.0.norm.bias")}
    assert verdict(old | others, state() | {"bn.running_var": np.ones(4)}, min_ratio={"tensors": 0.9}).passed
    assert verdict(state() | {GAIN: np.zeros(24)}, state(), min_ratio={"tensors": 0.9}).findings[0].tensor == GAIN


@pytest.mark.parametrize("broken", [[1, np.inf], [1, -np.inf], [0, 3e38], [-np.inf, -np.inf]])
@pytest.mark.parametrize("name", ["fc.bias", "norm.weight"])
def test_an_infinite_bias_or_gain_is_no_mask(name, broken):
    with pytest.raises(netcap.NetcapError, match="infinite"):
        netcap.check([state() | {name: np.array(broken)}], arch="none", max={"frobenius": 1e9})


def test_placeholders_of_sharded_training_are_no_model():
    empty = folder("empty", state() | {QUERY: np.zeros(0, np.float32)})
    assert "shape [0]" in refusal("budget", empty)


def test_a_reference_that_shares_the_models_memory_is_refused():
    weights = state()
    with pytest.raises(netcap.NetcapError, match="deepcopy"):
        verdict(weights, dict(weights))


def changes_of(edit):
    old = random_graph(np.random.default_rng(0))
    model = random_graph(np.random.default_rng(0))
    edit(model.graph)
    return [each.explanation for each in netcap.compare([old, model], arch="none")[1].changes]


def test_a_graphs_floats_agree_within_a_hundredth_and_defaults_may_be_written_out():
    def edit(graph):
        next(node for node in graph.node if node.op_type == "LeakyRelu").attribute[0].f *= 1.005

    assert changes_of(edit) == []
    models = []
    for attributes in ({}, {"alpha": 1.0, "transA": 0}):
        net = Net()
        net.Gemm(net.input("n", 2), np.eye(2, dtype=np.float32), **attributes)
        models.append(net.model())
    assert verdict(*models).passed


def test_a_constant_that_is_nan_in_both_graphs_is_no_change():
    def model(missing):
        net = Net()
        net.Imputer(
            net.input("n", 2), imputed_value_floats=[1.0, 2.0], replaced_value_float=missing, domain="ai.onnx.ml"
        )
        return net.model()

    assert [verdict(model(missing), model(np.nan)).passed for missing in (np.nan, 0.0)] == [True, False]


def test_a_cast_from_integers_counts_though_one_between_floats_does_not():
    def model(cast_first):
        net = Net()
        x = net.input("n", 2, dtype=np.int64)
        y = net.Div(*[net.Cast(x, to=1)] * 2) if cast_first else net.Cast(net.Div(x, x), to=1)
        net.dense(y, [[1, 2], [3, 4]])
        return net.model()

    assert verdict(model(True), model(False)).changes[0].name == "graph"


def test_named_weights_that_swap_their_places_and_inputs_that_swap_their_names_are_changes():
    swapped = chain(np.eye(2), -np.eye(2))
    swapped.graph.node[0].input[1], swapped.graph.node[2].input[1] = "w1", "w0"
    assert "other nodes read w0, w1" in verdict(swapped, chain(np.eye(2), -np.eye(2))).changes[0].explanation

    def difference(first, second):
        net = Net()
        net.inputs = [helper.make_tensor_value_info(name, 1, ["n", 2]) for name in (first, second)]
        net.dense(net.Sub(first, second), np.eye(2, dtype=np.float32))
        return net.model()

    assert not verdict(difference("ids", "mask"), difference("mask", "ids")).passed


def test_an_operator_inside_a_subgraph_counts():
    def model(operator):
        net = Net()
        y = net.dense(net.input("n", 2), np.eye(2, dtype=np.float32))
        branches = {
            name: helper.make_graph(
                [helper.make_node(op, [y], ["z"])], name, [], [helper.make_empty_tensor_value_info("z")]
            )
            for name, op in (("then_branch", "Relu"), ("else_branch", operator))
        }
        net.If(net.input(dtype=bool), **branches)
        return net.model()

    assert verdict(model("Abs"), model("Abs")).passed
    assert verdict(model("Neg"), model("Abs")).changes[0].explanation == "came: Neg; went: Abs"


def test_compare_lists_what_does_not_match_beside_the_drift_of_the_rest():
    tensors = state() | {
        "extra": np.ones(2),
        QUERY: np.ones((2, 2)),
        KEY: -state()[KEY],
        "buckets": state()["buckets"] + 1,
    }
    del tensors[GAIN]
    arguments = "compare", folder("old"), folder("new", tensors, act="relu"), "--arch", "none"
    found = json_of(*arguments)[1]
    kinds = [found[f"{kind}_tensors"] for kind in ("new", "missing", "reshaped", "unequal")]
    assert kinds == [["extra"], [GAIN], [QUERY], ["buckets"]]
    assert ([each["cause"] for each in found["moved_tensors"]], found["changes"][0]["new"]) == (["negated"], "relu")
    assert all(word in command(*arguments).stdout for word in ("extra", GAIN, QUERY, "buckets", "negated", "relu"))


def test_compare_with_a_graph_shows_the_same():
    report = netcap.compare([chain([[1, 2]], [[3]]), chain([[1, 2]], [[-3]], activation="LeakyRelu")])[1]
    assert (report.ratios["phi"], report.drift.moved[0].cause, report.changes[0].name) == (1, "negated", "graph")
    assert netcap.compare([chain([[1, 2]], [[3]]), chain([[1, 2]], [[-3]])])[1].drifts[
        "path_distance"
    ].value == pytest.approx(2)


def test_in_compare_a_ratio_of_two_zeros_is_null():
    reports = netcap.compare([chain([[1.0]]), chain([[2.0]])], data=([[1.0], [2.0]], [0, 0]))
    assert (reports[1].measures["margin"], reports[1].ratios["margin"]) == (0, None)


def test_many_missing_tensors_get_a_short_message_with_one_pattern():
    old = {f"layer.{i}.{part}.weight": np.ones(1) for i in range(500) for part in "abcd"}
    with pytest.raises(netcap.NetcapError, match=r'"shape:layer\.\*\.d\.\*"') as refused:
        verdict({name: w.copy() for name, w in old.items() if ".d." not in name}, old)
    assert len(str(refused.value)) < 600
    with pytest.raises(netcap.NetcapError) as refused:
        verdict({name: w.copy() for i, (name, w) in enumerate(old.items()) if i % 7}, old)
    assert len(str(refused.value)) < 600


def test_a_quantized_copy_beside_an_onnx_model_can_be_stale():
    def exports(name, weight):
        return write_folder(name, {"onnx/model.onnx": chain([[weight]]), "onnx/model_quantized.onnx": chain([[1]])})

    (change,) = verdict(exports("new", 1.1), exports("old", 1)).changes
    assert (change.name, "stale" in change.explanation) == ("onnx/model_quantized.onnx", True)


def test_a_number_that_an_exporter_stores_as_an_initializer_belongs_to_the_graph():
    def model(exponent):
        net = Net()
        net.Pow(net.dense(net.input("n", 2), np.eye(2, dtype=np.float32)), net.constant(exponent, "val_7"))
        return net.model()

    assert verdict(model(2.5), model(2.0)).changes[0].explanation == "changed: Pow (2 to 2.5)"


def test_statistics_that_may_change_must_not_be_reset():
    reset, trained = ({"bn.running_mean": np.full(4, mean), "w": np.eye(2)} for mean in (0.0, 1.0))
    with pytest.raises(netcap.NetcapError, match="all 0"):
        verdict(reset, trained, may_change="*.running_*")


def test_may_change_on_the_command_line_adds_to_a_budgets(tmp_path):
    folder("old"), folder("new", act="relu", more=1)
    lines = 'models = "new"', 'reference = "old"', 'may_change = "*:act"', "max.changes = 0"
    (tmp_path / "netcap.toml").write_text("\n".join(["[[budget]]", *lines]))
    assert [command("check", *more).exit_code for more in ([], ["--may-change", "*:more"])] == [1, 0]


def with_metadata(name, metadata):
    if name.endswith(".onnx"):
        model = chain([[1, 2]])
        helper.set_model_props(model, metadata)
        onnx.save(model, name)
    else:
        save_file(state(), name, metadata)
    return name


@pytest.mark.parametrize("suffix", ["onnx", "safetensors"])
def test_metadata_counts_unless_it_is_about_the_files_origin(suffix):
    labels, adapter = "{0: 'cat', 1: 'dog'}", '{"unet.r": 4, "unet.target_modules": ["q", "k"]}'
    old = with_metadata(f"old.{suffix}", {"names": labels, "adapter": adapter, "date": "Monday", "format": "pt"})

    def changes(**metadata):
        found = verdict(with_metadata(f"new.{suffix}", {"names": labels, "adapter": adapter} | metadata), old).changes
        return [(change.name, change.old, change.new) for change in found]

    assert changes(date="Friday", exported_by="me", adapter='{"unet.target_modules":["k","q"],"unet.r":4.0}') == []
    assert changes(names="{0: 'dog', 1: 'cat'}") == [("metadata:names", labels, "{0: 'dog', 1: 'cat'}")]
    assert changes(input_format="BGR") == [("metadata:input_format", None, "BGR")]
    assert "hunter2" not in str(changes(api_key="hunter2"))
