"""Single fused and quantized operators with random inputs and attributes, as they are and damaged."""

import json
import random

import numpy as np
from onnx import TensorProto

import netcap
from netcap.graph.walk import run
from tests.fuzz import onnx_graphs
from tests.fuzz.operators import some
from tests.support.deployed import DeployedNet, listing_of
from tests.support.nets import graph_of, ints, session

# The largest scale of a result. Where a value lies halfway between two levels, runtimes may differ by this much.
STEP = 0.2


def grid(rng, net, dtype, scale=None):
    least = np.iinfo(dtype).min
    return net.grid(scale or rng.uniform(0.03, STEP), least + rng.choice([0, 90, 128, 131]), dtype)


def quantized_input(rng, net, dtype, *shape):
    names = grid(rng, net, dtype)
    return net.QuantizeLinear(net.input(*shape), *names), *names


def quantized_weight(rng, net, dtype, channels, *shape):
    each = (channels,) if rng.random() < 0.5 else ()
    scale = np.asarray(net.random.uniform(0.003, 0.01, each), np.float32)
    return net.integers(*shape, dtype=dtype), scale, np.full(each, 0 if dtype == np.int8 else 60, dtype)


def window(rng):
    return some(rng, strides=[rng.randint(1, 2), rng.randint(1, 3)], pads=[rng.randint(0, 1) for _ in range(4)])


def fused_conv(rng, net, dtype):
    name, values = rng.choice([("Relu", []), ("LeakyRelu", [0.2]), ("Clip", [-0.5, 2.0]), ("HardSigmoid", [0.3, 0.4])])
    attributes = window(rng) | {"activation": name} | ({"activation_params": values} if values else {})
    x, weight, bias = net.input(1, 2, 5, 5), net.weights(2, 2, 3, 3), rng.choice(["", net.weights(2)])
    if rng.random() < 0.5:
        return net.microsoft("FusedConv", x, weight, bias, **attributes)
    return net.microsoft("FusedConv", x, weight, bias, net.Neg(x), **attributes | {"strides": [1, 1], "pads": [1] * 4})


def fused_gemm(rng, net, dtype):
    activation = rng.choice(
        [
            {"activation": "Relu"},
            {"activation": "Softplus"},
            {"activation": rng.choice(["LeakyRelu", "Elu"]), "activation_alpha": 0.3},
            {"activation": "Selu", "activation_alpha": 1.2, "activation_gamma": 0.7},
            {"activation": "HardSigmoid", "activation_alpha": 0.3, "activation_beta": 0.4},
        ]
    )
    attributes = some(rng, alpha=0.5, beta=-2.0, transA=1, transB=1) | activation
    return net.microsoft("FusedGemm", net.input(3, 3), net.weights(3, 3), net.weights(3), **attributes)


def fused_matmul(rng, net, dtype):
    attributes = some(rng, alpha=0.5, transA=1, transB=1)
    shape = rng.choice([(3, 3), (3, 3, 3), (3, 3, 3, 3)])
    attributes |= some(rng, transBatchA=1, transBatchB=1) if len(shape) > 2 else {}
    factors = [net.input(*shape), net.weights(*shape)]
    return net.microsoft("FusedMatMul", *factors[:: rng.choice([1, -1])], **attributes)


def fused_activation(rng, net, dtype):
    name = rng.choice(["Gelu", "BiasGelu", "FastGelu", "QuickGelu"])
    bias = [net.weights(6)] if name in ("BiasGelu", "FastGelu") else []
    return net.microsoft(
        name, net.input(1, 6), *bias, **({"alpha": rng.choice([1.0, 1.702])} if name == "QuickGelu" else {})
    )


def rounding(rng, net, dtype):
    dtype = rng.choice([dtype, np.int16, np.uint16])
    shape, attributes = rng.choice([((), {}), ((4,), {"axis": -1}), ((1, 2, 4), {"axis": 1, "block_size": 2})])
    scale, zero_point = net.random.uniform(0.01, STEP, shape), net.random.integers(0, 100, shape)
    return net.rounded(net.input(1, 3, 4), scale, zero_point, dtype, **attributes)


def moved_integers(rng, net, dtype):
    x, *names = quantized_input(rng, net, dtype, 1, 2, 4, 4)
    moved = rng.choice(
        [
            lambda: net.MaxPool(x, kernel_shape=[2, 2], **window(rng)),
            lambda: net.microsoft("NhwcMaxPool", x, kernel_shape=[2, 2], **window(rng)),
            lambda: net.Pad(x, ints(0, 0, 1, 0, 0, 0, 0, 2), rng.choice(["", names[1], np.array(7, dtype)])),
            lambda: net.Concat(x, net.integers(1, 1, 4, 4, dtype=dtype), net.Identity(x), axis=1),
            lambda: net.Clip(x, names[1], np.array(np.iinfo(dtype).min + 140, dtype)),
            lambda: net.Gather(net.Transpose(x, perm=[0, 2, 3, 1]), ints(3, 0), axis=1),
            lambda: net.Resize(x, "", [1, 1, 2, 1.5], mode=rng.choice(["nearest", "linear"])),
            lambda: net.Cast(x, to=TensorProto.INT8 if dtype == np.int8 else TensorProto.UINT8),
        ]
    )()
    if net.nodes[-1].op_type != "Resize" and rng.random() < 0.2:
        return net.Mul(net.Cast(moved, to=TensorProto.FLOAT), 0.01)
    return net.DequantizeLinear(moved, *rng.choice([names, grid(rng, net, dtype)]))


def quantized_conv(rng, net, dtype):
    x, result = quantized_input(rng, net, dtype, 1, 4, 5, 4), grid(rng, net, dtype)
    groups, weights = rng.choice([1, 2]), np.int8 if dtype == np.int8 else rng.choice([np.int8, np.uint8])
    weight = quantized_weight(rng, net, weights, 6, 6, 4 // groups, 2, 2)
    bias = rng.choice([[], [net.random.integers(-999, 999, 6, np.int32)]])
    own = rng.choice([{}, {"domain": "com.microsoft", "channels_last": 1}])
    return net.DequantizeLinear(
        net.QLinearConv(*x, *weight, *result, *bias, group=groups, **window(rng), **own), *result
    )


def quantized_product(rng, net, dtype):
    x, weight = quantized_input(rng, net, dtype, 4, 4), quantized_weight(rng, net, dtype, 4, 4, 4)
    result, choice = grid(rng, net, dtype), rng.random()
    if choice < 0.3:
        weight = [weight[0], *(each[None] for each in weight[1:])] if weight[1].ndim and choice < 0.2 else weight
        return net.DequantizeLinear(net.QLinearMatMul(*x, *weight, *result), *result)
    shape = rng.choice([(), (1,), (4,), (1, 4), (4, 1), (4, 4)])
    bias = rng.choice(["", *[np.asarray(net.random.integers(-999, 999, shape, np.int32))] * 3])
    attributes = some(rng, alpha=0.5, transA=1, transB=1)
    if choice < 0.6:
        return net.microsoft("QGemm", *x, *weight, bias, **attributes)
    return net.DequantizeLinear(net.microsoft("QGemm", *x, *weight, bias, *result, **attributes), *result)


def quantized_entrywise(rng, net, dtype):
    x, result = quantized_input(rng, net, dtype, 1, 3, 5, 5), grid(rng, net, dtype)
    other = grid(rng, net, dtype, 0.04)
    computed, constant = (net.QuantizeLinear(net.Neg("x"), *other), *other), (net.integers(5, dtype=dtype), *other)
    layout = some(rng, channels_last=1)
    name, inputs, attributes = rng.choice(
        [
            ("QLinearAdd", [*x, *rng.choice([computed, constant]), *result], {}),
            ("QLinearMul", [*constant, *x, *result], {}),
            ("QLinearConcat", [*result, *x, *computed], {"axis": rng.choice([1, -1])}),
            ("QLinearGlobalAveragePool", [*x, *result], layout),
            ("QLinearLeakyRelu", [*x, *result], some(rng, alpha=0.3)),
            ("QLinearSigmoid", [*x, *result], {}),
        ]
    )
    y = net.DequantizeLinear(net.microsoft(name, *inputs, **attributes), *result)
    # Without weights after it, a sigmoid would be cut off as a head.
    return net.MatMul(y, np.eye(5, dtype=np.float32)) if name == "QLinearSigmoid" else y


def quantized_pool(rng, net, dtype):
    rank = rng.randint(1, 3)
    x, result = (
        quantized_input(rng, net, dtype, 1, *(rng.randint(4, 6) for _ in range(rank + 1))),
        grid(rng, net, dtype),
    )
    attributes = {name: [rng.randint(2, 3) for _ in range(rank)] for name in ("kernel_shape", "strides")}
    if rng.random() < 0.3:
        attributes |= {"auto_pad": rng.choice(["VALID", "SAME_UPPER", "SAME_LOWER"]), "strides": [2] * rank}
    else:
        attributes |= {"pads": [rng.randint(0, 1) for _ in range(2 * rank)], "ceil_mode": int(rng.random() < 0.7)}
    if rng.random() < 0.3:
        return net.DequantizeLinear(net.microsoft("NhwcMaxPool", x[0], **attributes), *x[1:])
    attributes |= some(rng, channels_last=1) | {"count_include_pad": int(rng.random() < 0.7)}
    return net.DequantizeLinear(net.microsoft("QLinearAveragePool", *x, *result, **attributes), *result)


def dynamic_product(rng, net, dtype):
    weight, scale, zero_point = quantized_weight(rng, net, dtype, 5, 6, 5)
    x, bias = net.input(1, 3, 6), rng.choice(["", net.weights(5)])
    if rng.random() < 0.3:
        return net.microsoft("DynamicQuantizeMatMul", x, weight, scale, zero_point, bias)
    x, x_scale, x_zero = net.DynamicQuantizeLinear(x, outputs=3)
    if rng.random() < 0.4:
        return net.microsoft("MatMulIntegerToFloat", x, weight, x_scale, scale, x_zero, zero_point, bias)
    product = net.Cast(net.MatMulInteger(x, weight, x_zero, zero_point), to=TensorProto.FLOAT)
    return net.Mul(*[product, net.Mul(*[x_scale, scale][:: rng.choice([1, -1])])][:: rng.choice([1, -1])])


def integer_conv(rng, net, dtype):
    weight = net.integers(3, 2, 2, 2), np.array(60, np.uint8)
    scale = np.asarray(net.random.uniform(0.001, 0.002, rng.choice([(), (3, 1, 1)])), np.float32)
    if rng.random() < 0.5:
        x, x_scale, x_zero = net.DynamicQuantizeLinear(net.input(1, 2, 4, 4), outputs=3)
        product, scale = net.ConvInteger(x, weight[0], x_zero, weight[1], **window(rng)), net.Mul(x_scale, scale)
    else:
        x, _, x_zero = quantized_input(rng, net, np.uint8, 1, 2, 4, 4)
        product = net.ConvInteger(x, weight[0], x_zero, weight[1], **window(rng))
        product = net.Add(product, net.random.integers(-999, 999, (3, 1, 1), np.int32))
    return net.Mul(net.Cast(product, to=TensorProto.FLOAT), scale)


def packed_product(rng, net, dtype):
    bits, inputs, block = rng.choice([4, 4, 8]), rng.choice([16, 40, 96]), rng.choice([16, 32])
    blocks = -(-inputs // block)
    weight = net.random.integers(0, 256, (5, blocks, block * bits // 8), np.uint8)
    scales = net.weights(*rng.choice([(5, blocks), (5 * blocks,)])) / 2**bits
    packed = net.random.integers(0, 256, (5, -(-blocks * bits // 8)), np.uint8)
    zero_points = rng.choice(["", packed, net.weights(5, blocks) if bits == 4 else ""])
    rounds = isinstance(zero_points, str) and bits == 4 and rng.random() < 0.5
    attributes = {"K": inputs, "N": 5, "bits": bits, "block_size": block, "accuracy_level": 4 if rounds else 0}
    return net.microsoft(
        "MatMulNBits", net.input(1, inputs), weight, scales, zero_points, "", net.weights(5), **attributes
    )


WRITERS = [fused_conv, fused_gemm, fused_matmul, fused_activation, rounding, moved_integers, quantized_conv]
WRITERS += [quantized_product, quantized_entrywise, dynamic_product, integer_conv, packed_product, quantized_pool]
DAMAGES = [onnx_graphs.change_attribute, onnx_graphs.change_tensor, onnx_graphs.rewire, onnx_graphs.set_attribute]


def random_model(write, seed):
    rng, net = random.Random(seed), DeployedNet(21, seed)
    return net.model(net.Neg(write(rng, net, rng.choice([np.uint8, np.int8]))))


def differences(model, seed):
    """Between netcap and onnxruntime, on random inputs."""
    graph = graph_of(model)
    x = (2 * np.random.default_rng(seed).normal(size=graph.input_ports[0].declared)).astype(np.float32)
    (expected,) = session(model).run(None, {"x": x})
    port, values = graph.output_ports[0], run(graph, [x])[0]
    if port.batch:
        values = values.reshape(len(x), port.batch.outer, -1).swapaxes(0, 1)
    return np.abs(values.reshape(expected.shape) - expected)


def deployed_case(seed, folder):
    rng = random.Random(seed)
    model = random_model(rng.choice(WRITERS), seed)
    if rng.random() < 0.3:
        assert differences(model, seed).max() < 1.01 * STEP
        return "accepted, agrees"
    for _ in range(rng.choice([1, 1, 2])):
        rng.choice(DAMAGES)(rng, model)
    path = folder / "model.onnx"
    path.write_bytes(model.SerializeToString())
    json.dumps(listing_of(path).to_dict(), allow_nan=False)
    json.dumps(netcap.analyze(path).to_dict(), allow_nan=False)
    return "accepted"
