"""The lengths that the method cell counts are those of a real code, and the code leaves nothing out."""

import numpy as np
import pytest
from onnx import numpy_helper

import netcap
from netcap.certificates.cell import method
from netcap.certificates.cell.structure import (
    FUNCTIONS,
    nodes_to_scores,
    structure_bits,
)
from netcap.data.sample import read_inputs
from netcap.errors import NetcapError
from netcap.loaders import load
from netcap.options import InMemory, Options
from netcap.relaxation.parameters import as_matrix, parameters_of
from tests.support import activations
from tests.support.arithmetic_code import Decoder, Encoder
from tests.support.cell_code import describe, describe_structure, read
from tests.support.cells import (
    classifier_of,
    random_classifier,
    random_grids,
    random_inputs,
    scores,
    tabular_classifier,
    with_matrices,
)
from tests.support.commands import FIXTURES
from tests.support.nets import Net, chain
from tests.support.random_dags import RandomDag


def assert_round_trip(model, grids, length, inputs=None):
    graph = model.graph
    known = [port.node and port.node.shape for port in graph.input_ports]
    encoder = Encoder(describe(model, grids))
    read(encoder, known)
    bits = encoder.bits()
    assert length - 1 <= len(bits) <= length + 2

    decoded, ends = read(Decoder(bits), known)
    for (low, high), grid in zip(ends, grids.values(), strict=True):
        centre, radius = grid.intervals
        assert np.allclose(
            [low, high], [centre - radius, centre + radius], rtol=0, atol=1e-8 * np.abs([low, high]).max()
        )
    inputs = inputs or random_inputs(graph, np.random.default_rng(0), 5)
    lows = [low for low, _ in ends]
    assert scores(with_matrices(decoded, lows), inputs) == pytest.approx(scores(with_matrices(graph, lows), inputs))
    assert [port.categories for port in decoded.input_ports] == [port.categories for port in graph.input_ports]


def assert_random_cell_round_trips(model, price=100, inputs=None):
    grids = random_grids(model.graph, np.random.default_rng(0), price)
    assert_round_trip(model, grids, method.code_length(structure_bits(model), grids), inputs)
    return list(grids.values())


@pytest.mark.parametrize("seed", range(40))
def test_a_cell_is_decoded_from_its_bits_and_the_inputs_alone(seed):
    assert_random_cell_round_trips(random_classifier(seed), price=10.0 ** (seed % 4))


def test_the_reported_bits_are_those_of_the_cell_that_was_run(monkeypatch):
    run, least_margins = [], method.least_margins

    def recording(network, grids, *arguments, **keywords):
        run.append(grids)
        return least_margins(network, grids, *arguments, **keywords)

    monkeypatch.setattr(method, "least_margins", recording)
    result = netcap.certify(FIXTURES / "xor.onnx", FIXTURES / "xor.npz").certificate
    assert_round_trip(load(FIXTURES / "xor.onnx", Options()), *run, result.bits)


def test_patches_of_one_sign_are_predicted_from_their_neighbours():
    random, images = np.random.default_rng(0), np.zeros((8, 12, 12))
    for image, (row, column) in zip(images[::2], random.integers(0, 8, (4, 2)), strict=True):
        image[row : row + 5, column : column + 4] = random.choice([-1, 1]) * random.uniform(0.5, 1, (5, 4))
    (grid,) = assert_random_cell_round_trips(load(chain(images.reshape(8, -1)), Options()), price=1e3)
    assert (grid.sign_code.line, grid.sign_code.follows_neighbours) == (12, True)
    # Without contexts, the places of 80 entries among 1152 and their signs would take 500 bits.
    assert grid.sign_code.bits(grid.signs) < 250


def test_weights_on_a_grid_are_given_exactly():
    weights = np.random.default_rng(0).integers(-3, 4, (5, 20)) / 8
    (grid,) = assert_random_cell_round_trips(load(chain(weights), Options()))
    assert grid.points
    assert (grid.intervals.centre == weights).all()


def test_infinite_limits_and_padding_have_a_code():
    net = Net()
    padded = net.Pad(net.Clip(net.input(1, 1, 4), -0.3), np.array([0, 0, 1, 0, 0, 1]), -np.inf)
    net.Flatten(net.MaxPool(padded, kernel_shape=[2]))
    assert_random_cell_round_trips(load(net.model(), Options()))


def test_a_table_of_labels_is_paid_for():
    def with_labels(*labels):
        net = Net()
        net.Gather(np.array(labels), net.ArgMax(net.dense(net.input("n", 2), net.weights(3, 2)), axis=1))
        return load(net.model(), Options())

    assert structure_bits(with_labels(2, 3, 7)) >= structure_bits(with_labels(0, 1, 2)) + 3 * 32
    assert_random_cell_round_trips(with_labels(2, 3, 7))


def test_gaps_and_categories_have_a_code():
    model, data = tabular_classifier(np.random.default_rng(0), 20)
    model = load(model, Options())
    assert_random_cell_round_trips(model, inputs=read_inputs(InMemory(data), model.graph))


def holds(model, grids, other):
    if list(describe_structure(other)) != list(describe_structure(model)):
        return False
    pairs = zip(parameters_of(nodes_to_scores(other.graph)), grids.values(), strict=True)
    return all((np.abs(as_matrix(own) - grid.intervals.centre) <= grid.intervals.radius).all() for own, grid in pairs)


def with_one_number_changed(proto, random):
    """For each stored tensor and each numeric attribute."""
    for i, stored in enumerate(proto.graph.initializer):
        changed, values = type(proto).FromString(proto.SerializeToString()), numpy_helper.to_array(stored).copy()
        values.flat[random.integers(values.size)] += 1 if values.dtype.kind == "i" else 10
        changed.graph.initializer[i].CopyFrom(numpy_helper.from_array(values, stored.name))
        yield changed
    for i, node in enumerate(proto.graph.node):
        for j in range(len(node.attribute)):
            changed = type(proto).FromString(proto.SerializeToString())
            attribute = changed.graph.node[i].attribute[j]
            if attribute.ints:
                attribute.ints[random.integers(len(attribute.ints))] += 1
            elif attribute.type == attribute.FLOAT:
                attribute.f += 10
            elif attribute.type == attribute.INT:
                attribute.i = 1 - attribute.i
            yield changed


def test_the_cell_holds_the_network_and_none_with_another_constant():
    changes = 0
    for seed in range(20):
        proto, random = classifier_of(RandomDag(seed)), np.random.default_rng(seed)
        model = load(proto, Options())
        assert holds(model, random_grids(model.graph, random, 1), model)
        grids, inputs = random_grids(model.graph, random, 1e6), random_inputs(model.graph, random, 8)
        assert holds(model, grids, model)
        for changed in with_one_number_changed(proto, random):
            try:
                other = load(changed, Options())
            except NetcapError:
                continue
            if [node.shape for node in other.graph.inputs] != [node.shape for node in model.graph.inputs]:
                continue
            before, after = scores(model.graph, inputs), scores(other.graph, inputs)
            if before.shape != after.shape or not np.allclose(before, after):
                changes += 1
                assert not holds(model, grids, other), seed
    assert changes > 100


def test_the_code_has_a_symbol_for_every_activation():
    assert set(FUNCTIONS) == {type(function) for function in activations.FUNCTIONS} - {activations.Softsign}
