"""Seeded random DAGs of the supported operators, small enough to enumerate."""

import numpy as np
from onnx import helper

from tests.support.nets import Net, ints, session

MOST_ENTRIES = 48


class RandomDag:
    def __init__(self, seed, batch=1, steps=7, branching=0.3):
        self.net = Net(seed=seed)
        self.random = self.net.random
        shape = self.pick([(3,), (4,), (2, 5), (1, 7), (1, 4, 4), (2, 3, 4), (1, 2, 3, 3)])
        self.shapes = {self.net.input(1, *shape): (1, *shape)}
        if self.random.random() < 0.2:
            self.shapes[self.net.input(1, *shape)] = (1, *shape)
        while len(self.net.nodes) < steps:
            names = list(self.shapes)
            x = names[-1] if self.random.random() < 1 - branching else self.pick(names)
            self.attempt(self.pick(MAKERS), x)
        used = {name for node in self.net.nodes for name in node.input}
        outputs = [name for name in self.shapes if name not in used]
        # An input that is only passed through would be dropped.
        views = {value.name for value in self.net.inputs}
        for node in self.net.nodes:
            if node.op_type in (
                "Identity",
                "Dropout",
                "Cast",
                "Reshape",
                "Flatten",
                "Squeeze",
                "Unsqueeze",
                "Transpose",
            ):
                views.update(node.output if node.input[0] in views else ())
        outputs = [self.net.Relu(name) if name in views else name for name in outputs]
        self.model = self.net.model(*outputs, self.net.Relu(self.pick(list(self.shapes))))
        for value in self.model.graph.input:
            first = value.type.tensor_type.shape.dim[0]
            setattr(first, "dim_value" if isinstance(batch, int) else "dim_param", batch)

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def sizes(self, count, low, high):
        return self.random.integers(low, high + 1, count).tolist()

    def attempt(self, make, x):
        """Keep what the maker adds if onnxruntime takes it and the result is small."""
        nodes, initializers = len(self.net.nodes), len(self.net.initializers)
        y = make(self, self.net, x, self.shapes[x])
        try:
            feeds = {value.name: np.ones(self.shapes[value.name], np.float32) for value in self.net.inputs}
            (result,) = session(self.net.model(y)).run(None, feeds) if y else [np.zeros(0)]
        except Exception:
            result = np.zeros(0)
        if 0 < result.size <= MOST_ENTRIES and np.abs(result).max() < 1e6:
            self.shapes[y] = result.shape
        else:
            del self.net.nodes[nodes:], self.net.initializers[initializers:]

    def window(self, count):
        kernel = self.sizes(count, 1, 3)
        pads = [int(self.random.integers(size)) for size in kernel * 2]
        return {"kernel_shape": kernel, "strides": self.sizes(count, 1, 2), "pads": pads}


def dense(dag, net, x, shape):
    if len(shape) > 2:
        return net.MatMul(x, net.weights(shape[-1], 2))
    return net.Gemm(x, net.weights(3, shape[1]), net.weights(3), transB=1, alpha=0.5, beta=-2.0)


def conv(dag, net, x, shape):
    if len(shape) < 3:
        return None
    window, groups = dag.window(len(shape) - 2), dag.pick([1, shape[1]])
    window |= {"dilations": dag.sizes(len(shape) - 2, 1, 2), "group": groups}
    if dag.random.random() < 0.25:
        return net.ConvTranspose(x, net.weights(shape[1], 1, *window["kernel_shape"]), net.weights(groups), **window)
    outputs = 2 if groups == 1 else groups
    return net.Conv(
        x, net.weights(outputs, shape[1] // groups, *window["kernel_shape"]), net.weights(outputs), **window
    )


def pool(dag, net, x, shape):
    if len(shape) < 3:
        return None
    window = dag.window(len(shape) - 2) | {"ceil_mode": dag.pick([0, 1])}
    if any(k > n for k, n in zip(window["kernel_shape"], shape[2:], strict=True)):
        return None
    if dag.random.random() < 0.5:
        return net.MaxPool(x, **window)
    return net.AveragePool(x, count_include_pad=dag.pick([0, 1]), **window)


def reduction(dag, net, x, shape):
    if len(shape) < 3:
        return None
    if dag.random.random() < 0.4:
        return net.add(dag.pick(["GlobalMaxPool", "GlobalAveragePool"]), x)
    return net.add(dag.pick(["ReduceMax", "ReduceSum", "ReduceMean"]), x, ints(-1), keepdims=dag.pick([0, 1]))


def activation(dag, net, x, shape):
    slopes = net.weights(shape[1], *[1] * (len(shape) - 2))
    return dag.pick(
        [
            *[lambda: net.Relu(x)] * 3,
            lambda: net.LeakyRelu(x, alpha=dag.pick([0.1, -0.5, 2.0])),
            lambda: net.PRelu(x, slopes),
            lambda: net.Clip(x, -0.5, 1.5),
            lambda: net.add(dag.pick(["Elu", "Selu"]), x),
            lambda: net.MatMul(net.add(dag.pick(["Tanh", "Sigmoid"]), x), net.weights(shape[-1], 2)),
        ]
    )()


def scale(dag, net, x, shape):
    if dag.random.random() < 0.3:
        return net.BatchNormalization(x, *net.weights(3, shape[1]), np.abs(net.weights(shape[1])) + 0.5)
    constant = net.weights(*(dag.pick([1, size]) for size in shape[1:]))
    return dag.pick(
        [
            lambda: net.Neg(x),
            lambda: net.Sub(constant, x),
            lambda: net.add(dag.pick(["Add", "Mul", "Div"]), x, constant),
        ]
    )()


def join(dag, net, x, shape):
    other = dag.pick([name for name, own in dag.shapes.items() if len(own) == len(shape) and own[2:] == shape[2:]])
    if dag.shapes[other] == shape and dag.random.random() < 0.7:
        return net.add(dag.pick(["Add", "Sub", "Sum"]), x, other)
    return net.Concat(x, other, axis=1)


def move(dag, net, x, shape):
    rank, axis = len(shape), int(dag.random.integers(1, len(shape)))
    pads = ints(*[0] * (rank - 1), dag.pick([0, 1]), *[0] * (rank - 1), 1)
    return dag.pick(
        [
            lambda: net.Flatten(x),
            lambda: net.Reshape(x, ints(0, 1, -1)),
            lambda: net.Transpose(x, perm=[0, *range(rank - 1, 0, -1)]),
            lambda: net.Slice(x, ints(-1), ints(-99), ints(axis), ints(dag.pick([-1, -2]))),
            lambda: net.Gather(x, ints(*dag.sizes(3, -shape[axis], shape[axis] - 1)), axis=axis),
            lambda: net.Pad(x, pads, dag.pick([0.0, 1.5])),
            lambda: net.Pad(x, pads, mode=dag.pick(["edge", "wrap", "reflect"])) if shape[-1] > 1 else None,
        ]
    )()


def stretch(dag, net, x, shape):
    if len(shape) != 4 or dag.random.random() < 0.3:
        return net.Tile(x, ints(*[1] * (len(shape) - 1), 2))
    mode = dag.pick(["half_pixel", "asymmetric", "align_corners"])
    scales = [1, 1, 1, 2]
    return net.Resize(x, "", scales, mode=dag.pick(["nearest", "linear", "cubic"]), coordinate_transformation_mode=mode)


MAKERS = [dense, dense, conv, conv, conv, pool, pool, reduction, activation, activation, activation, activation]
MAKERS += [scale, scale, join, join, join, move, move, stretch]


def with_view(model, name, shape):
    """The same model with a tensor flattened and restored before all its consumers."""
    result = type(model)()
    result.CopyFrom(model)
    nodes = list(model.graph.node)
    position = next((i + 1 for i, node in enumerate(nodes) if name in node.output), 0)
    view = [
        helper.make_node("Constant", [], ["flat.shape"], value_ints=[-1]),
        helper.make_node("Constant", [], ["old.shape"], value_ints=[-1, *shape[1:]]),
        helper.make_node("Reshape", [name, "flat.shape"], ["flat"]),
        helper.make_node("Reshape", ["flat", "old.shape"], ["view"]),
    ]
    del result.graph.node[:]
    result.graph.node.extend(nodes[:position] + view + nodes[position:])
    for node in result.graph.node[position + len(view) :]:
        node.input[:] = ["view" if source == name else source for source in node.input]
    return result
