"""Mutates checkpoints' names and shapes, and architecture, budget and baseline files."""

import json
import random
import re
from functools import cache

import numpy as np
from safetensors.numpy import save

import netcap
from tests.support.commands import FIXTURES, command

LEAVES = ["weight", "bias", "kernel", "weight_g", "weight_v", "weight_u", "weight_orig", "weight_mask", "running_var"]
LEAVES += ["running_mean", "mean", "var", "scale", "parametrizations.weight.original", "num_batches_tracked", ""]
MODULES = ["0", "1", "2", "3", "4", "fc", "fc1", "a.0", "module.0", "params/0", "", "input", "9" * 30, "é\n"]
VALUES = [
    "0",
    "1",
    "2",
    "-1",
    "1.5",
    "1e999",
    "nan",
    "inf",
    "true",
    "[]",
    "[1]",
    "[1, 2, 3]",
    "[[1]]",
    "{}",
    '""',
    '"?"',
]
VALUES += ['"same"', '"input"', '"conv"', '"add"', '"linear"', '"*"', '["input", "input"]', "2020-01-01", "9" * 30]
VALUES += ['"\\u0000"', '"/"', "{ a = 1 }", '"inf"', "null", '"tanh"', '"prelu"', '"avg_pool"', '"concat"', "9" * 400]
KEYS = ["op", "name", "input", "inputs", "weights", "kernel", "stride", "padding", "groups", "dilation", "eps", "std"]
KEYS += [
    "outputs",
    "ignore",
    "input_shape",
    "p",
    "q",
    "arch",
    "prefix",
    "models",
    "max",
    "baseline",
    "input_norm",
    "nu",
]
KEYS += ["min", "min_ratio", "layers", "data", "init", "output", "sample_error", "network"]

ARCHITECTURE = """input_shape = [1, 1, 8, 8]
ignore = ["nothing"]
outputs = ["scores"]
layers = [
  { op = "normalize", mean = [0.5], std = 2 },
  { op = "conv", weights = "conv", stride = 1, padding = "same", groups = 1, name = "first" },
  { op = "leaky_relu", slope = 0.1, name = "second" },
  { op = "add", inputs = ["first", "second"] },
  { op = "max_pool", kernel = [2, 2], stride = 2, padding = 1 },
  { op = "global_avg_pool" },
  { op = "linear", weights = "fc", name = "scores" },
]
"""
BUDGET = """[[budget]]
models = "*.onnx"
p = 1
input_shape = [1, 2]
input_bound = 1.0
ignore = []
max = { phi_with_bias = 1e9, path_norm = 1e9 }
baseline = "baseline.json"
max_ratio = { phi = 1.2, row_sums = 2, layers = 1.1 }
min = { phi = 1 }
min_ratio = { layers = 0.9, mu = 0.5 }
"""


def mutated_text(rng, text):
    for _ in range(rng.choice([1, 1, 2])):
        choice = rng.random()
        if choice < 0.7:
            pattern, words = r'(?<=[=:] )("[^"]*"|\[[^\[\]{]*\]|\{[^{}]*\}|[\w.+-]+)', VALUES
        elif choice < 0.9:
            pattern, words = r'\w+(?= =|":)', KEYS
        else:
            pattern, words = r"(?s).", ["", '"', "[", "}", "\0", "\n", ","]
        spot = rng.choice(list(re.finditer(pattern, text)))
        text = text[: spot.start()] + rng.choice(words) + text[spot.end() :]
    return text


def outcome(*arguments):
    result = command(*arguments)
    assert "internal error" not in result.stderr, result.stderr
    assert result.exit_code in (0, 1, 2)
    assert (result.exit_code == 2) == bool(result.stderr), result.stderr
    return "refused" if result.exit_code == 2 else "accepted"


def checkpoint_case(seed, folder):
    rng = random.Random(seed)
    shapes = {"0.weight": (3, 2), "0.bias": (3,), "1.running_mean": (3,), "1.running_var": (3,)}
    shapes |= rng.choice(
        [
            {"3.weight": (2, 3)},
            {"3.kernel": (3, 2)},
            {"3.weight_v": (2, 3), "3.weight_g": (2, 1)},
            {"3.weight_orig": (2, 3), "3.weight_mask": (2, 3)},
            {"3.weight_orig": (2, 3), "3.weight_u": (2,), "3.weight_v": (3,)},
        ]
    )
    state = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    for _ in range(rng.choice([1, 1, 2, 3])):
        name, choice = rng.choice(sorted(state)), rng.random()
        module, _, leaf = name.rpartition(".")
        if choice < 0.2:
            state[f"{module}.{rng.choice(LEAVES)}"] = state.pop(name)
        elif choice < 0.5:
            other = rng.choice(MODULES)
            state = {re.sub(rf"^{re.escape(module)}\.", f"{other}.", key): value for key, value in state.items()}
        elif choice < 0.6:
            state[f"{rng.choice(MODULES)}.{leaf}"] = state[name]
        elif choice < 0.85:
            state[name] = np.ones([rng.randrange(4) for _ in range(rng.randrange(4))], np.float32)
        else:
            dtype, value = rng.choice(
                [(np.int8, 1), (np.bool_, 1), (np.float64, 1e300), (np.float16, np.nan), ("f4", 0)]
            )
            state[name] = np.full(state[name].shape, value, dtype)
    content = bytearray(save(state, {rng.choice(MODULES) + ".weight": "0.weight"} if rng.random() < 0.2 else None))
    if rng.random() < 0.15:
        content[rng.randrange(len(content))] = rng.choice(b'019-"[]{},e\0\xff')
    path = folder / "model.safetensors"
    path.write_bytes(content)
    outcome("tensors", path)
    outcome("arch", path)
    return outcome("analyze", path, "--format", "json", *rng.choice([[], ["--arch", "chain"], ["--arch", "resnet18"]]))


def architecture_case(seed, folder):
    (folder / "arch.toml").write_text(mutated_text(random.Random(seed), ARCHITECTURE))
    return outcome("analyze", FIXTURES / "cnn.safetensors", "--arch", folder / "arch.toml")


@cache
def baseline():
    return json.dumps(netcap.analyze(FIXTURES / "chain.onnx").to_dict() | {"model": {"path": "model.onnx"}})


def gate(folder, budget, saved):
    (folder / "model.onnx").write_bytes((FIXTURES / "chain.onnx").read_bytes())
    (folder / "netcap.toml").write_text(budget)
    (folder / "baseline.json").write_text(saved)
    return outcome("check", "--config", folder / "netcap.toml")


def budget_case(seed, folder):
    return gate(folder, mutated_text(random.Random(seed), BUDGET), baseline())


def baseline_case(seed, folder):
    result = gate(folder, BUDGET, mutated_text(random.Random(seed), baseline()))
    assert "internal error" not in command("check", "--config", folder / "netcap.toml", "--update-baseline").stderr
    return result
