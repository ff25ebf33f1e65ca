"""Single operators with all their attributes drawn at once, in combinations that mutation seldom reaches."""

import random

import numpy as np

from tests.fuzz.onnx_graphs import WORDS, compared
from tests.support.nets import Net, ints


def some(rng, **attributes):
    return {name: value for name, value in attributes.items() if rng.random() < 0.5}


def sliding(rng, net):
    count, operator = rng.choice([1, 2, 2, 3]), rng.choice(["Conv", "ConvTranspose", "MaxPool", "AveragePool"])

    def sizes(low, high, times=1):
        return [rng.randint(low, high) for _ in range(count * times)]

    inputs, kernel = [net.input(1, 2, *sizes(1, 7))], sizes(1, 4)
    padding = {"pads": sizes(0, 2, 2)} if rng.random() < 0.5 else {"auto_pad": rng.choice(WORDS["auto_pad"])}
    attributes = some(rng, strides=sizes(1, 4), dilations=sizes(1, 2)) | padding
    if "Conv" in operator:
        inputs.append(net.weights(2, 2, *kernel))
    else:
        attributes |= some(rng, ceil_mode=1)
    if operator == "ConvTranspose":
        attributes |= some(rng, output_padding=sizes(0, 1), output_shape=sizes(3, 12), group=2)
    if operator == "AveragePool":
        attributes |= some(rng, count_include_pad=1)
    return net.add(operator, *inputs, kernel_shape=kernel, **attributes)


def resize(rng, net):
    x = net.input(1, 2, rng.randint(1, 9), rng.randint(1, 14))
    scales = [1, 1, *rng.choices([0.3, 0.5, 0.6, 0.7, 1, 1.1, 4 / 3, 1.5, 2, 2.5, 3], k=2)]
    mode = rng.choice(["nearest", "linear", "cubic"])
    if net.opset < 11:
        return net.add("Resize" if net.opset == 10 else "Upsample", x, scales, mode=mode)
    coordinates = rng.choice([*WORDS["coordinate_transformation_mode"], "half_pixel", "asymmetric", "align_corners"])
    attributes = some(rng, nearest_mode=rng.choice(WORDS["nearest_mode"]), exclude_outside=int(mode == "cubic"))
    attributes |= {"mode": mode, "coordinate_transformation_mode": coordinates} | some(rng, cubic_coeff_a=-0.5)
    sizes, nothing = [rng.randint(1, 12), rng.randint(1, 20)], np.zeros(0, np.float32)
    if net.opset >= 18:
        attributes |= some(rng, antialias=int(mode != "nearest"))
        if rng.random() < 0.3:
            policy = rng.choice(WORDS["keep_aspect_ratio_policy"])
            return net.Resize(x, "", "", ints(*sizes), axes=[2, 3], keep_aspect_ratio_policy=policy, **attributes)
    return net.Resize(x, nothing, *rng.choice([[scales], [nothing, ints(1, 2, *sizes)]]), **attributes)


def rearranging(rng, net):
    x, draw = net.input(rng.choice([1, 2]), 4, 2, 4), lambda count: ints(*(rng.randint(-4, 4) for _ in range(count)))
    return rng.choice(
        [
            lambda: net.Pad(x, np.r_[0, draw(3), 0, draw(3)], mode=rng.choice(WORDS["mode"][:4])),
            lambda: net.Slice(x, 2 * draw(2), 2 * draw(2), draw(2), draw(2)),
            lambda: net.DepthToSpace(x, blocksize=rng.randint(1, 3), **some(rng, mode="CRD")),
            lambda: net.SpaceToDepth(x, blocksize=rng.randint(1, 3)),
            lambda: net.Expand(net.ReduceSum(x, draw(1)), np.abs(draw(rng.randint(1, 5)))),
            lambda: net.Split(x, axis=rng.randint(-4, 4), outputs=2, **some(rng, num_outputs=2))[1],
        ]
    )()


def activation(rng, net):
    x, number = net.input(2, 5), lambda: rng.choice([0.0, 0.2, 0.5, 1.0, 1.7, 3.0, 6.0, -1.0])
    return rng.choice(
        [
            lambda: net.add(rng.choice(["Abs", "Softplus", "Mish", "HardSwish"]), x),
            lambda: net.Gelu(x, **some(rng, approximate="tanh")),
            lambda: net.add(rng.choice(["Celu", "Swish"]), x, **some(rng, alpha=number())),
            lambda: net.HardSigmoid(x, **some(rng, alpha=number(), beta=number())),
            lambda: net.add(rng.choice(["Max", "Min"]), *rng.sample([x, net.input(2, 1), net.Neg(x), number()], 3)),
        ]
    )()


def formula(rng, net):
    """Entrywise operators on one tensor. Whatever is recognized in them must compute what they do."""
    tensors = [net.input(2, 20)]
    for _ in range(rng.randint(2, 5)):
        other = rng.choice([tensors[0], tensors[0], rng.choice(tensors), rng.choice([0.0, 0.5, 1.0, 3.0, 6.0, -1.0])])
        if rng.random() < 0.4:
            unary = ["Sigmoid", "Sigmoid", "Tanh", "Softplus", "Exp", "Log", "Erf", "Neg", "Abs", "Sign", "Elu"]
            tensors.append(net.add(rng.choice(unary), tensors[-1]))
        elif rng.random() < 0.15:
            tensors.append(net.Where(net.Greater(tensors[0], rng.choice([0.0, 1.0, 20.0])), other, tensors[-1]))
        else:
            binary = rng.choice(["Mul", "Mul", "Add", "Sub", "Div", "Max", "Min"])
            tensors.append(net.add(binary, *rng.sample([tensors[-1], other], 2)))
    return net.MatMul(tensors[-1], net.weights(20, 3))


def tabular(rng, net):
    x, width, ml = net.input(2, 3), rng.choice([3, 3, 3, 1, 2]), {"domain": "ai.onnx.ml"}
    targets, categories = rng.randint(1, 3), [rng.randint(-3, 3) for _ in range(width)]
    linear = {"coefficients": net.weights(targets * width).tolist()} | some(rng, intercepts=[1.0] * targets)
    return rng.choice(
        [
            lambda: net.Gather(net.weights(*[20] * width), net.Cast(x, to=7), axis=rng.randint(-2, 2)),
            lambda: net.OneHot(net.Cast(x, to=7), ints(width), net.weights(2), **some(rng, axis=rng.randint(-3, 3))),
            lambda: net.OneHotEncoder(x, cats_int64s=categories, **ml),
            lambda: net.Imputer(x, imputed_value_floats=[1.0] * width, **some(rng, replaced_value_float=np.nan), **ml),
            lambda: net.ArrayFeatureExtractor(x, ints(*categories), **ml),
            lambda: net.LinearRegressor(x, targets=targets, **linear, **ml),
        ]
    )()


def operator_case(seed, folder):
    rng = random.Random(seed)
    net = Net(rng.choice([9, 10, 11, 13, 18, 19, 19, 22, 24]), seed)
    model = net.model(
        net.Neg(rng.choice([sliding, sliding, resize, resize, rearranging, activation, formula, tabular])(rng, net))
    )
    return compared(model.SerializeToString(), seed, folder)
