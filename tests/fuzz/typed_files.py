"""Mutates checkpoints' names and shapes, and architecture, budget, baseline and VNN-LIB files."""

import json
import operator
import random
import re
from functools import cache
from itertools import pairwise

import numpy as np
from safetensors.numpy import save

import netcap
from netcap.data.boxes import read_boxes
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
PROPERTY = """(declare-const X_0 Real) (declare-const X_1 Real) (declare-const Y_0 Real) ; two boxes
(assert (and (<= X_0 1.5) (>= X_0 (- 1.5)) (<= -2 X_1 2e0)))
(assert (or (and (>= 0.5 X_0) (<= Y_0 0)) (and (> X_1 (/ 1 2)) (< X_0 1))))
(assert (>= Y_0 -1))
"""
TOKENS = ["(", ")", ";", "\n", "", "and", "or", "not", "<=", ">=", "=", "-", "/", "X_0", "X_1", "X_2", "Y_0", "assert"]
TOKENS += ["0", "1", "-1", "1e999", "nan", "9" * 400, "X_" + "9" * 5000, "()", "(or)", "(and)", '"', "|", "\0", "é"]
COMPARISONS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge, ">": operator.gt, "=": operator.eq}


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


def expressions(tokens):
    """Nested lists, up to the next closing parenthesis."""
    return [expressions(tokens) if token == "(" else token for token in iter(lambda: next(tokens, ")"), ")")]


def value_of(term, x):
    """At the inputs x. A condition on outputs alone may hold, so it counts as true."""
    if isinstance(term, str) and "Y_" not in term:
        return x[int(term[2:])] if term.startswith("X_") else float(term)
    if term[0] not in ("and", "or", "assert") and "Y_" in str(term):
        return True
    values = [value_of(each, x) for each in term[1:]]
    if term[0] in COMPARISONS:
        return all(COMPARISONS[term[0]](*pair) for pair in pairwise(values))
    if term[0] in "-/":
        return -values[0] if term[0] == "-" else values[0] / values[1]
    return any(values) if term[0] == "or" else all(values)


def property_case(seed, folder):
    """The boxes must hold just the inputs that the property admits."""
    rng, text = random.Random(seed), PROPERTY
    for _ in range(rng.choice([1, 1, 2, 3])):
        spot = rng.choice(list(re.finditer(rng.choice([r"[()]|[^\s()]+", r"\([^()]*\)", r"\b[0-9.]+"]), text)))
        text = text[: spot.start()] + rng.choice(TOKENS) + text[spot.end() :]
    (folder / "property.vnnlib").write_text(text, "utf-8")
    boxes = read_boxes(str(folder / "property.vnnlib"), (2,))
    commands = expressions(iter(re.findall(r"[()]|[^\s()]+", re.sub(";.*", "", text))))
    for x in np.random.default_rng(seed).uniform(-3, 3, (50, 2)):
        admitted = all(value_of(each, x) for each in commands if each[0] == "assert")
        assert admitted == ((boxes.lower <= x) & (x <= boxes.upper)).all(1).any(), text
    return "accepted"
