"""The measures from their definitions, with every unit, edge and path listed. It shares no code with netcap.

What each operator does to each entry comes from probing it alone in onnxruntime.
"""

from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.support.nets import session

VIEWS = {"Flatten", "Reshape", "Transpose"}
ACTIVATIONS = {"Relu", "LeakyRelu", "PRelu", "Clip", "Elu", "Selu", "Tanh", "Sigmoid", "HardSigmoid"}
MAX_POOLS = {"MaxPool", "GlobalMaxPool", "ReduceMax"}
MIXES = {"Gemm", "MatMul", "Conv", "ConvTranspose", "AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceSum"}
MIXES |= {"Resize", "Tile"}
# A product of two computed tensors. Its first input is u, and its second g.
GATE = {"Gate"}
SCALES = {"Add", "Sub", "Mul", "Div", "Neg", "BatchNormalization"}
PLAIN, SCALED, MIXED = range(3)


@dataclass(eq=False)
class Unit:
    edges: list = field(default_factory=list)
    bias: float = 0.0


@dataclass(eq=False)
class Step:
    node: onnx.NodeProto
    operator: str
    inputs: list
    output: str
    weight: float = 1.0


class BruteForce:
    def __init__(self, model):
        self.model = model
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        self.inputs = {v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in model.graph.input}
        self.outputs = [value.name for value in model.graph.output]
        self.steps = [
            Step(node, node.op_type, [n for n in node.input if n and n not in self.constants], node.output[0])
            for node in model.graph.node
        ]
        for step in self.steps:
            if step.operator == "Mul" and len(step.inputs) == 2:
                step.operator, step.inputs = (
                    "Gate",
                    sorted(step.inputs, key=lambda name: bool(self.sigmoid_steps(name))),
                )
                step.weight = self.most_of(step.inputs[1])
        while self.move_an_activation_before_its_pool():
            pass
        (self.linear,) = filter(self.obeys_the_rule, self.possible_sets_of_linear_layers())
        self.list_units()

    def writer(self, name):
        return next((step for step in self.steps if step.output == name), None)

    def base(self, name):
        step = self.writer(name)
        return self.base(step.inputs[0]) if step and step.operator in VIEWS | {"Moved"} else name

    def sigmoid_steps(self, name):
        """From the sigmoid to this tensor. Empty if anything else lies between them."""
        step = self.writer(name)
        if step and step.operator in ("Sigmoid", "HardSigmoid"):
            return [step]
        hands_on = step and len(step.inputs) == 1 and step.operator in {*VIEWS, "Slice", "Gather", "Tile", *SCALES}
        before = self.sigmoid_steps(step.inputs[0]) if hands_on else []
        return before and [*before, step]

    def most_of(self, g):
        ends = np.array([0.0, 1.0])
        for step in self.sigmoid_steps(g):
            if step.operator in SCALES:
                function = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}[step.operator]
                ends = function(*(self.constants.get(name, ends) for name in step.node.input))
        return np.abs(ends).max()

    def gated(self):
        return {self.base(step.inputs[0]) for step in self.steps if step.operator in GATE}

    def move_an_activation_before_its_pool(self):
        readers = [self.base(n) for step in self.steps if step.operator not in VIEWS | {"Moved"} for n in step.inputs]
        readers += map(self.base, self.outputs)
        for step in self.steps:
            rises = step.operator in ACTIVATIONS - {"PRelu"} and all(a.f >= 0 for a in step.node.attribute)
            pool = self.writer(self.base(step.inputs[0]))
            if rises and pool and pool.operator in MAX_POOLS and readers.count(pool.output) == 1:
                early = Step(step.node, step.operator, pool.inputs, f"early {step.output}")
                self.steps.insert(self.steps.index(pool), early)
                pool.inputs, step.operator = [early.output], "Moved"
                return True
        return False

    def possible_sets_of_linear_layers(self):
        wanted = {self.base(name) for name in [*self.outputs, *self.read_by(MIXES | MAX_POOLS), *self.gated()]} - set(
            self.inputs
        )
        names = [name for name in wanted if self.writer(name).operator not in ACTIVATIONS | MAX_POOLS | GATE]
        return (set(some) for count in range(len(names) + 1) for some in combinations(names, count))

    def read_by(self, operators):
        return {self.base(name) for step in self.steps if step.operator in operators for name in step.inputs}

    def obeys_the_rule(self, linear):
        """Exactly one set does: that in which a tensor is a layer if and only if the definition asks for one."""
        states, asked_for = dict.fromkeys(self.inputs, PLAIN), set()
        must_be_plain = self.read_by(MAX_POOLS) | self.gated() | {self.base(name) for name in self.outputs}
        for step in self.steps:
            state = max(states[name] for name in step.inputs)
            if step.operator in MIXES or (step.operator in ("Add", "Sub", "Sum") and len(step.inputs) > 1):
                state = MIXED
            if step.operator in SCALES or (step.operator == "Pad" and self.padding_of(step.node)):
                state = max(state, SCALED)
            if step.operator in ACTIVATIONS | MAX_POOLS | GATE:
                state = PLAIN
            if (state == MIXED and step.output in self.read_by(MIXES)) or (state and step.output in must_be_plain):
                asked_for.add(step.output)
            states[step.output] = PLAIN if step.output in linear else state
        return asked_for == linear

    def has_parallel_edges(self):
        edges = ([source for source, _ in unit.edges] for units in self.layers.values() for unit in units)
        return any(len(set(sources)) < len(sources) for sources in edges)

    def padding_of(self, node):
        return len(node.input) > 2 and self.constants[node.input[2]] != 0

    def is_layer(self, step):
        return step.operator in ACTIVATIONS | MAX_POOLS | GATE or step.output in self.linear

    def probe(self, step, shapes):
        """The result at 0, and a matrix for each computed input."""
        node = onnx.NodeProto()
        node.CopyFrom(step.node)
        names = iter(f"in{i}" for i in range(len(shapes)))
        node.input[:] = [next(names) if name and name not in self.constants else name for name in node.input]
        zeros = {f"in{i}": np.zeros(shape, np.float32) for i, shape in enumerate(shapes)}
        inputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x.shape) for name, x in zeros.items()]
        outputs = [onnx.ValueInfoProto(name=node.output[0])]
        graph = helper.make_graph([node], "probe", inputs, outputs, self.model.graph.initializer)
        runner = session(helper.make_model(graph, opset_imports=self.model.opset_import, ir_version=9))
        (offset,) = runner.run(None, zeros)
        # Large probes keep the offset's rounding out of the weights.
        size = np.float32(2**20)

        def matrix(name):
            bases = size * np.eye(zeros[name].size, dtype=np.float32).reshape(-1, *zeros[name].shape)
            return np.array([(runner.run(None, zeros | {name: e})[0] - offset).ravel() / size for e in bases], float).T

        return offset.astype(float), [matrix(name) for name in zeros]

    def list_units(self):
        self.entries, self.layers, self.levels, self.needed = {}, {}, {}, {}
        shapes, sources = dict(self.inputs), {}

        def add_layer(name, units, level):
            self.layers[name], self.levels[name], sources[name] = units, level, {name}
            self.entries[name] = [Unit([(unit, 1.0)]) for unit in units]

        for name, shape in self.inputs.items():
            add_layer(name, [Unit() for _ in range(np.prod(shape))], 0)
        for step in self.steps:
            if step.operator in ACTIVATIONS | {"Moved"}:
                shapes[step.output] = shapes[step.inputs[0]]
                entries = [Unit(entry.edges, entry.bias) for entry in self.entries[step.inputs[0]]]
            elif step.operator in GATE:
                u, g = step.inputs
                shapes[step.output] = np.broadcast_shapes(tuple(shapes[u]), tuple(shapes[g]))
                positions = np.broadcast_to(np.arange(len(self.entries[u])).reshape(shapes[u]), shapes[step.output])
                entries = [
                    Unit([(unit, step.weight * w) for unit, w in self.entries[u][i].edges]) for i in positions.flat
                ]
            else:
                offset, matrices = self.probe(step, [shapes[name] for name in step.inputs])
                shapes[step.output], entries = offset.shape, [Unit([], bias) for bias in offset.ravel()]
                for name, matrix in zip(step.inputs, matrices, strict=True):
                    for row, column in zip(*np.nonzero(matrix), strict=True):
                        source, weight = self.entries[name][column], matrix[row, column]
                        entries[row].edges += [(unit, weight * own) for unit, own in source.edges]
                        entries[row].bias += weight * source.bias
            self.entries[step.output] = entries
            sources[step.output] = set().union(*(sources[name] for name in step.inputs))
            if self.is_layer(step):
                level = 1 + max(self.levels[name] for name in sources[step.output])
                self.needed |= {name: max(level, self.needed.get(name, 0)) for name in sources[step.output]}
                add_layer(step.output, entries, level)
        self.depth = max(self.levels.values())
        self.needed |= {name: self.depth + 1 for output in self.outputs for name in sources[output]}

    def measures(self, p, q):
        def norm(values, exponent):
            return np.linalg.norm(np.r_[0.0, values], exponent)

        result, inputs = {}, {unit for name in self.inputs for unit in self.layers[name]}
        for suffix, bias_weight in (("", 0.0), ("_with_bias", 1.0)):
            by_level = {level: [] for level in range(self.depth + 1)}
            for name, units in self.layers.items():
                by_level[self.levels[name]] += [
                    norm([bias_weight * u.bias, *(w for _, w in u.edges)], p) for u in units
                ]
            result["mu" + suffix] = norm(np.concatenate(list(by_level.values())), q)
            for name, needed in self.needed.items():
                for level in range(self.levels[name] + 1, needed):
                    by_level[level] += [1.0] * len(self.layers[name])
            result["gamma" + suffix] = np.prod([norm(by_level[level], q) for level in range(1, self.depth + 1)])

            known = dict.fromkeys(inputs, np.ones(1))

            def paths(unit, known=known, bias_weight=bias_weight):
                """The product of the weights along each path that ends here."""
                if unit not in known:
                    known[unit] = np.concatenate([[bias_weight * unit.bias], *(w * paths(u) for u, w in unit.edges)])
                return known[unit]

            ends = [paths(entry) for name in {self.base(name) for name in self.outputs} for entry in self.entries[name]]
            result["phi" + suffix] = norm(np.concatenate(ends), p)
            result["phi_max" + suffix] = max(norm(products, p) for products in ends)
        return result
