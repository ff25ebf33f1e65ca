"""The code of a cell, written out: netcap itself only counts its bits.

`describe` lists the values of a cell. `read` alone knows their probabilities, and knows nothing but the model's inputs.
"""

import math
from collections import Counter

import numpy as np

from netcap.certificates.cell.grid import SIZE_SHAPES
from netcap.certificates.cell.signs import FEWEST_FOR_CONTEXTS
from netcap.certificates.cell.structure import (
    FUNCTIONS,
    OPERATIONS,
    nodes_to_scores,
    sliding_rule,
    string_lists,
)
from netcap.graph import columns
from netcap.graph import primitives as op
from netcap.graph.activations import PRelu
from netcap.graph.convolution import Convolution
from netcap.graph.nodes import Graph, Node, Port
from netcap.graph.windows import PADDING, Taps
from netcap.relaxation.parameters import entrywise_values, has_intervals
from netcap.weights.matrices import Matrix
from netcap.weights.tensors import ArrayTensor

JOINS = (op.Concat, op.Sum, op.Maximum)


def describe(model, grids):
    return [*describe_structure(model), *(value for grid in grids.values() for value in _grid_values(grid))]


def describe_structure(model):
    nodes = nodes_to_scores(model.graph)
    yield len(string_lists(model.graph))
    for texts in string_lists(model.graph):
        yield from _text_values(texts)
    yield len(nodes)
    for place, node in enumerate(nodes):
        yield OPERATIONS.index(type(node.operation))
        if isinstance(node.operation, JOINS):
            yield len(node.inputs)
        yield from (place - nodes.index(source) for source in node.inputs)
        yield from _operation_values(node, model.graph)
    yield from (model.label_entries, *range(model.label_entries))


def _operation_values(node, graph):
    source = node.inputs[0].shape if node.inputs else ()
    match node.operation:
        case op.Input():
            (port,) = (port for port in graph.input_ports if port.node is node)
            yield from (graph.input_ports.index(port), port.categories is not None)
            yield from () if port.categories is None else [string_lists(graph).index(port.categories)]
        case columns.Imputer():
            yield from _entrywise_values(node)
        case columns.OneHot(categories, wraps, refused_by):
            differences = np.diff(categories, prepend=0).tolist()
            regular = len(set(differences[1:])) == 1
            yield from (len(differences), regular, *differences[: 2 if regular else None], wraps, bool(refused_by))
        case op.Constant():
            yield from (len(node.shape), *node.shape, has_intervals(node), *_entrywise_values(node))
        case op.Reshape():
            yield from (len(node.shape), *node.shape[:-1])
        case op.Transpose(order):
            yield from order
        case op.Take(axis, positions):
            yield from (axis, *_position_values(positions[:, None], source[axis]))
        case op.Concat(axis):
            yield axis
        case op.Affine(scale, shift):
            yield from (scale is not None, shift is not None, *_entrywise_values(node))
        case op.Maximum(least):
            yield least
        case op.Activation(function):
            yield from (FUNCTIONS.index(type(function)), *_entrywise_values(node))
        case op.Stencil(axes):
            for axis, size in enumerate(source):
                yield axis in axes
                yield from _taps_values(axes[axis], size) if axis in axes else ()
        case Convolution(matrix, axes):
            yield from (matrix.groups, matrix.rows)
            for taps, size in zip(axes, source[2:], strict=True):
                yield from _position_values(taps.positions, size)


def _text_values(texts):
    yield len(texts)
    for text in texts:
        yield from (len(text.encode()), *np.unpackbits(np.frombuffer(text.encode(), np.uint8)).tolist())


def _entrywise_values(node):
    for tensor in node.operation.parameters.values():
        values = entrywise_values(node, tensor.whole())
        yield from (own > 1 for own, size in zip(values.shape, node.shape, strict=True) if size > 1)
        yield from () if has_intervals(node) else values.ravel().tolist()


def _position_values(positions, size):
    rule = sliding_rule(positions, size)
    return [*positions.shape, rule is not None, *(rule or (positions.ravel() + 1).tolist())]


def _taps_values(taps, size):
    yield from (*_position_values(taps.positions, size), taps.weights is not None)
    if taps.weights is not None:
        distinct, which = np.unique(taps.weights, return_inverse=True)
        yield from (len(distinct), *distinct.tolist(), *which.ravel().tolist())


def _grid_values(grid):
    step, code = grid.step_exponent, grid.sign_code
    yield step
    for offsets in (grid.row_offsets, grid.column_offsets):
        yield from (True, *offsets.tolist()) if offsets.any() else [False]
    yield from [False] if grid.band_exponent is None else (True, grid.band_exponent - step // 2)
    yield from (grid.points, grid.tail.exponent, SIZE_SHAPES.index(grid.tail.shape), grid.tail.follows_offsets)
    if grid.signs.size >= FEWEST_FOR_CONTEXTS:
        yield from (code.line - 1, *code.clues, code.follows_neighbours)
    signs = grid.signs.ravel().tolist()
    for place, (sign, count) in enumerate(zip(signs, grid.counts.ravel().tolist(), strict=True)):
        yield sign != 0
        if sign:
            pull = _pull(signs, place, code.line) if code.follows_neighbours else 0
            yield from ((sign > 0) == (pull >= 0), int(count))


def _before(signs, place, distance):
    return signs[place - distance] if place >= distance else 0


def _pull(signs, place, line):
    return _before(signs, place, 1) + _before(signs, place, line)


def read(channel, inputs):
    """From the inputs' shapes: a graph whose parameters with intervals are all 0, and the two ends of each of those."""
    reader = _Reader(channel, inputs)
    for _ in range(channel.natural()):
        reader.node()
    for _ in range(channel.count()):
        channel.choice(2**32)
    graph = Graph(tuple(reader.nodes), tuple(reader.ports), (Port("scores", reader.nodes[-1]),))
    return graph, [_read_grid(channel, shape) for shape in reader.matrices]


class _Reader:
    def __init__(self, channel, inputs):
        self.channel, self.inputs = channel, inputs
        self.nodes, self.matrices, self.ports = [], [], [Port("", None) for _ in inputs]
        self.string_lists = [self.texts() for _ in range(channel.count())]

    def node(self):
        channel = self.channel
        kind = OPERATIONS[channel.choice(len(OPERATIONS))]
        count = channel.natural() if kind in JOINS else 0 if kind in (op.Input, op.Constant) else 1
        sources = tuple(self.nodes[-channel.natural()] for _ in range(count))
        if kind is op.Input:
            port = channel.choice(len(self.inputs))
            self.nodes.append(Node("", op.Input(), op.Role.INPUT, (), self.inputs[port]))
            strings = self.string_lists[channel.choice(len(self.string_lists))] if channel.flag() else None
            self.ports[port] = Port("", self.nodes[-1], categories=strings)
        else:
            operation, shape = self.operation(kind, [source.shape for source in sources])
            self.nodes.append(Node("", operation, op.Role.MOVE, sources, tuple(shape)))

    def operation(self, kind, shapes):
        channel, shape = self.channel, list(shapes[0]) if shapes else []
        match kind:
            case op.Constant:
                shape = [channel.natural() for _ in range(channel.count())]
                return kind(self.entrywise(shape, channel.flag())), shape
            case op.Reshape:
                rank = channel.count()
                sizes = [channel.natural() for _ in range(rank - 1)]
                return kind(), [*sizes, math.prod(shape) // math.prod(sizes)][:rank]
            case op.Transpose:
                order = tuple(channel.choice(len(shape)) for _ in shape)
                return kind(order), [shape[axis] for axis in order]
            case op.Take:
                axis = channel.choice(len(shape))
                positions = self.positions(shape[axis])[:, 0]
                shape[axis] = len(positions)
                return kind(axis, positions), shape
            case op.Concat:
                axis = channel.choice(len(shape))
                shape[axis] = sum(each[axis] for each in shapes)
                return kind(axis), shape
            case op.Affine:
                present = [channel.flag(), channel.flag()]
                return kind(*(self.entrywise(shape, True) if each else None for each in present)), shape
            case columns.Imputer:
                return kind(self.entrywise(shape, False)), shape
            case columns.OneHot:
                count = channel.natural()
                differences = [channel.integer() for _ in range(2 if channel.flag() else count)]
                categories = np.cumsum(differences + differences[-1:] * (count - len(differences)))
                return kind(categories, channel.flag(), "a table" if channel.flag() else None), [*shape, count]
            case op.Sum:
                return kind(), shape
            case op.Maximum:
                return kind(channel.flag()), shape
            case op.Activation:
                function = FUNCTIONS[channel.choice(len(FUNCTIONS))]
                parameters = [self.entrywise(shape, function is PRelu) for _ in function.__dataclass_fields__]
                return kind(function(*parameters)), shape
            case op.Stencil | op.MaxPool:
                axes = {axis: self.taps(size) for axis, size in enumerate(shape) if channel.flag()}
                return kind(axes), [len(axes[axis]) if axis in axes else size for axis, size in enumerate(shape)]
        assert kind is Convolution
        groups, rows = channel.natural(), channel.natural()
        axes = tuple(Taps(self.positions(size)) for size in shape[2:])
        width = shape[1] // groups * math.prod(taps.positions.shape[1] for taps in axes)
        self.matrices.append((groups * rows, width))
        matrix = Matrix(ArrayTensor("", np.zeros(self.matrices[-1])), groups, rows, width)
        return kind(matrix, axes), [shape[0], groups * rows, *map(len, axes)]

    def texts(self):
        channel, adaptive = self.channel, _adaptive_flags(self.channel)

        def byte():
            prefix = 1
            while prefix < 256:
                prefix = 2 * prefix + adaptive(prefix)
            return prefix - 256

        return tuple(bytes(byte() for _ in range(channel.count())).decode() for _ in range(channel.count()))

    def entrywise(self, shape, with_intervals):
        own = [size if size > 1 and self.channel.flag() else 1 for size in shape]
        if not with_intervals:
            return np.reshape([self.channel.real() for _ in range(math.prod(own))], own)
        self.matrices.append((1, math.prod(own)))
        return np.zeros(own)

    def positions(self, size):
        channel = self.channel
        rows, taps = np.indices((channel.natural(), channel.natural()))
        if not channel.flag():
            return np.reshape([channel.choice(size + 1) - 1 for _ in range(rows.size)], rows.shape)
        reach = channel.integer() + channel.integer() * rows + channel.integer() * taps
        return np.where((reach >= 0) & (reach < size), reach, PADDING)

    def taps(self, size):
        channel, positions = self.channel, self.positions(size)
        if not channel.flag():
            return Taps(positions)
        distinct = [channel.real() for _ in range(channel.natural())]
        weights = [distinct[channel.choice(len(distinct))] for _ in range(positions.size)]
        return Taps(positions, np.reshape(weights, positions.shape))


def _adaptive_flags(channel):
    seen = Counter()

    def adaptive(context):
        flag = channel.flag((seen[context, True] + 0.5) / (seen[context, True] + seen[context, False] + 1))
        seen[context, flag] += 1
        return flag

    return adaptive


def _read_grid(channel, shape):
    exponent = channel.integer()
    offsets = [[channel.integer() for _ in range(size)] if channel.flag() else [0] * size for size in shape]
    band = 2.0 ** (channel.integer() + exponent // 2) if channel.flag() else 0.0
    points, scale = channel.flag(), 2 ** ((channel.integer() + exponent) / 2)
    tail_shape, follows_offsets = SIZE_SHAPES[channel.choice(len(SIZE_SHAPES))], channel.flag()
    line, used, follows = 2, [False] * 5, False
    if math.prod(shape) >= FEWEST_FOR_CONTEXTS:
        line, used, follows = channel.natural() + 1, [channel.flag() for _ in used], channel.flag()
    adaptive, signs, ends = _adaptive_flags(channel), [], []
    for place, (row, column) in enumerate(np.ndindex(*shape)):
        around = sum(abs(_before(signs, place, distance)) for distance in (2, line - 1, line + 1, 2 * line))
        in_row, in_column = any(signs[row * shape[1] :]), sum(map(abs, signs[column :: shape[1]]))
        clues = (
            abs(_before(signs, place, 1)),
            abs(_before(signs, place, line)),
            min(around, 2),
            in_row,
            min(in_column, 2),
        )
        if not adaptive(tuple(clue for clue, is_used in zip(clues, used, strict=True) if is_used)):
            signs.append(0)
            ends.append((-band, band))
            continue
        pull = _pull(signs, place, line) if follows else 0
        signs.append(1 if (adaptive(abs(pull)) if follows else channel.flag()) == (pull >= 0) else -1)
        step = 2 ** (exponent / 2 + offsets[0][row] + offsets[1][column])
        unit = (2 ** (exponent / 2) if follows_offsets else step) / scale
        count = channel.from_tail(lambda count, unit=unit: (count * unit) ** tail_shape)
        ends.append(sorted([signs[-1] * step * count, signs[-1] * step * (count if points else count - 1)]))
    return np.transpose(ends).reshape(2, *shape)
