"""Generated examples, which two models get alike."""

import hashlib

import numpy as np
import pytest
from onnx import TensorProto

from netcap import NetcapError
from netcap.data.probes import probes_for
from netcap.data.sample import InputForm
from netcap.options import Options
from tests.support.checkpoints import state_of
from tests.support.copies import compared, renamed, summary
from tests.support.nets import Net, chain, random_layers

IMAGE = InputForm("image", [(1, 3, 64, 48)])
TOKENS = InputForm("input_ids", [(1, None)], "int64", table_rows=1000)


def probes(*forms, **options):
    return probes_for(forms, Options.parse(**options)).given


def test_the_probes_never_change():
    sample = probes_for([IMAGE, TOKENS, InputForm("table", [(1, 7)])], Options())
    digest = hashlib.sha256(b"".join(x.astype("<f8").tobytes() for x in sample.given.values())).hexdigest()
    assert digest.startswith("d74e375fc40dbb51debf5c9cb7d23086")
    assert sample.identity.startswith("probes:2ac5ed37baaf1e6a6d603d367450905c")


def test_floats_are_the_sigmoid_of_normal_noise_and_exact_in_float16():
    x = probes(InputForm("x", [(1, 2000)]))["x"]
    noise = np.log(x / (1 - x)) / 1.7
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.02)
    assert (x.astype(np.float16) == x).all()


@pytest.mark.parametrize(("shape", "order"), [((1, 3, 64, 64), (0, 1, 2, 3, 4)), ((1, 64, 64, 3), (0, 1, 4, 2, 3))])
def test_an_images_amplitude_falls_as_one_over_the_frequency(shape, order):
    x = probes(InputForm("x", [shape]))["x"].transpose(order)
    spectrum = np.sqrt((np.abs(np.fft.fft2(np.log(x / (1 - x)))) ** 2).mean(axis=(0, 1, 2)))
    assert spectrum[:, 2].max() / spectrum[0, 16] == pytest.approx(8, rel=0.4)
    assert np.sqrt(np.mean(np.log(x / (1 - x)) ** 2)) == pytest.approx(1.7, rel=0.25)
    in_bytes = probes(InputForm("x", [shape], "uint8"))["x"].transpose(order)
    assert (in_bytes == np.rint(255 * x)).all()


def test_tokens_come_with_their_usual_companions():
    others = (InputForm(name, [(1, None)], "int64") for name in ("attention_mask", "token_type_ids", "position_ids"))
    ids, mask, types, positions = probes(TOKENS, *others, input_shape="input_ids=1,200").values()
    assert (ids.shape, ids.min() in range(5), ids.max() in range(995, 1000)) == ((16, 1, 200), True, True)
    assert ((mask == 1) & (types == 0) & (positions == np.arange(200))).all()
    assert probes(TOKENS)["input_ids"].shape == (16, 1, 32)


def test_a_box_gives_the_range():
    x = probes(InputForm("x", [(1, 2)]), box="-5:-4,100:300")["x"][:, 0]
    assert ((x > [-5, 100]) & (x < [-4, 300])).all()
    assert np.ptp(x[:, 1]) > 100


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, np.bool_])
def test_an_input_that_no_probe_fits_asks_for_data(dtype):
    net = Net()
    net.dense(net.Cast(net.input("n", 4, dtype=dtype), to=TensorProto.FLOAT), net.weights(3, 4))
    with pytest.raises(NetcapError, match=r"no probe fits the input 'x'.*--data"):
        summary(net.model())


def embedding(rows=50, dtype=np.int64, length=5):
    net = Net()
    net.Flatten(net.Gather(net.weights(50, 3)[:rows], net.input("n", length, dtype=dtype)))
    return net.model()


@pytest.mark.parametrize("arch", [None, "none"])
def test_names_and_widths_do_not_change_the_probes_but_a_table_or_a_shape_does(arch):
    assert compared(renamed(embedding(dtype=np.int32), x="ids"), embedding(), arch=arch).drift == 0
    assert summary(embedding(), arch).identity == summary(embedding()).identity
    for other in (embedding(rows=40), embedding(length=6)):
        with pytest.raises(NetcapError, match="--input-shape"):
            compared(other, embedding(), arch=arch)


def test_a_checkpoint_gets_the_probes_of_its_export():
    layers = [tuple(map(np.float32, layer)) for layer in random_layers(0, 4, 8, 3)]
    assert compared(state_of("ab", layers), chain(*layers), arch=None).drift.value < 1e-5


@pytest.mark.parametrize(
    ("names", "swapped", "is_same"),
    [
        (("right", "left"), True, True),
        (("right", "left"), False, False),
        (("query", "key"), False, True),
        (("query", "key"), True, False),
    ],
)
def test_two_inputs_of_one_shape_are_matched_by_name_or_else_by_order(names, swapped, is_same):
    def difference(names, swapped):
        net = Net()
        inputs = net.input("n", 4), net.input("n", 4)
        net.Sub(*(inputs[::-1] if swapped else inputs))
        return renamed(net.model(), **dict(zip(inputs, names, strict=True)))

    drift = compared(difference(names, swapped), difference(("left", "right"), False)).drift
    assert drift == 0 if is_same else drift.value > 1
