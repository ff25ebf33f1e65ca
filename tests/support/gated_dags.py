"""Seeded random DAGs with gates, whose other activations are ReLUs."""

import numpy as np

from tests.support.nets import Net, ints

WIDTH, LENGTH = 2, 3


class GatedDag:
    """With the generator `scales`, each ReLU channel gets a factor that its consumers take out again."""

    def __init__(self, seed, batch=1, scales=None, steps=4):
        self.net, self.scales = Net(seed=seed), scales
        self.random = self.net.random
        self.tensors = [self.net.input(batch, WIDTH, LENGTH)]
        gate_at = self.random.integers(steps)
        for step in range(steps):
            x = self.tensors[-1] if self.random.random() < 0.7 else self.pick(self.tensors)
            make = self.gate if step == gate_at else self.pick([self.relu, self.conv, self.gate, self.join])
            self.tensors.append(make(x))
        used = {name for node in self.net.nodes for name in node.input}
        self.model = self.net.model(*(name for name in self.tensors if name not in used))

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def conv(self, x, channels=WIDTH):
        return self.net.Conv(x, self.net.weights(channels, WIDTH, 3), self.net.weights(channels), pads=[1, 1])

    def relu(self, x):
        factors = np.ones((WIDTH, 1)) if self.scales is None else np.exp(3 * self.scales.normal(size=(WIDTH, 1)))
        units = self.net.Relu(self.net.Mul(self.conv(x), factors.tolist()))
        return self.conv(self.net.Div(units, factors.tolist()))

    def join(self, x):
        return self.net.Add(x, self.conv(self.pick(self.tensors)))

    def gate(self, u):
        net, z = self.net, self.pick(self.tensors)
        if self.random.random() < 0.2:
            # Here it is u that is repeated.
            u = self.pick([lambda: net.GlobalAveragePool(u), lambda: self.conv(u, 1)])()
            return net.Mul(u, net.Sigmoid(self.conv(z)))
        z = self.pick([lambda: z, lambda: net.GlobalAveragePool(z)])()
        z = self.pick([lambda: z, lambda: self.relu(z)])()
        g = net.add(self.pick(["Sigmoid", "HardSigmoid"]), self.conv(z, self.pick([1, WIDTH])))
        for _ in range(self.random.integers(3)):
            g = self.pick(FACTOR_STEPS)(net, g)
        return net.Mul(*self.pick([(u, g), (g, u)]))


FACTOR_STEPS = [
    lambda net, g: net.Sub(1.0, g),
    lambda net, g: net.Mul(g, 2.0),
    lambda net, g: net.Div(g, -4.0),
    lambda net, g: net.Add(-0.75, g),
    lambda net, g: net.Reshape(g, ints(0, 0, -1)),
    lambda net, g: net.Slice(g, ints(-1), ints(-99), ints(1), ints(-1)),
    lambda net, g: net.Gather(g, ints(0), axis=2),
]
