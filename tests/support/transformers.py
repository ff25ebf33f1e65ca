"""A tiny model with attention, whose graph netcap cannot measure."""

from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from tests.support.nets import Net


def weights(seed=0):
    random = np.random.default_rng(seed)
    matrices = {f"encoder.0.{part}.weight": random.normal(size=(16, 16)) / 4 for part in ("query", "key", "value")}
    others = {"encoder.0.norm.weight": np.ones(16), "encoder.0.norm.bias": np.zeros(16)}
    state = matrices | others | {"output.weight": random.normal(size=(4, 16))}
    return {name: values.astype(np.float32) for name, values in state.items()}


def fine_tuned(state, share, seed=1):
    """With noise of this share of each tensor's size."""
    random = np.random.default_rng(seed)
    return {name: w + share * np.sqrt(np.mean(w**2)) * random.normal(size=w.shape) for name, w in state.items()}


def saved_weights(folder, state, **options):
    Path(folder).mkdir(parents=True, exist_ok=True)
    save_file(
        {name: np.array(w, order="C") for name, w in state.items()}, Path(folder) / "model.safetensors", **options
    )
    return folder


def attention(state, head=None, rename=lambda name: name):
    """From a batch of sequences of any length to four scores, or to what the operator `head` makes of them."""
    net = Net()
    names = {name: net.constant(np.asarray(w, np.float32), rename(name)) for name, w in state.items()}
    x = net.LayerNormalization(
        net.input("n", "length", 16), names["encoder.0.norm.weight"], names["encoder.0.norm.bias"]
    )
    query, key, value = (net.MatMul(x, names[f"encoder.0.{part}.weight"]) for part in ("query", "key", "value"))
    mixed = net.MatMul(net.Softmax(net.MatMul(query, net.Transpose(key, perm=[0, 2, 1]))), value)
    scores = net.dense(net.ReduceMean(mixed, np.array([1]), keepdims=0), names["output.weight"])
    return net.model(net.add(head, scores) if head else scores)
