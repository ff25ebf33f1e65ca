"""A file that is saved again while it is measured gives no number, because that would belong to neither version."""

import os
from functools import partial

import numpy as np
import pytest
from safetensors.numpy import save

import netcap
from netcap.runtimes.onnx.session import OnnxRuntime
from netcap.weights.tensors import FileTensor
from tests.support.commands import command
from tests.support.nets import chain

WIDTH = 200


def layers(first, second):
    return [np.eye(WIDTH, dtype=np.float32) * np.float32(scale) for scale in (first, second)]


FORMATS = {
    "model.onnx": lambda matrices: chain(*matrices).SerializeToString(),
    "model.safetensors": lambda matrices: save({f"{2 * i}.weight": each for i, each in enumerate(matrices)}),
}


def replace(path, content):
    path.with_name("new").write_bytes(content)
    path.with_name("new").replace(path)


def overwrite_and_keep_the_time(path, content):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        with path.open("r+b") as file:
            file.write(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("change", [replace, overwrite_and_keep_the_time, lambda path, content: path.unlink()])
def test_two_failing_versions_do_not_pass_together(name, change, tmp_path, monkeypatch):
    path, read, pending = tmp_path / name, FileTensor.read, [FORMATS[name](layers(1e4, 0.01))]
    path.write_bytes(FORMATS[name](layers(0.01, 1e4)))
    assert netcap.analyze(path, arch="chain").measures["phi_max"].value == pytest.approx(100)

    def read_then_change(tensor, start, stop):
        values = read(tensor, start, stop)
        if pending:
            change(path, pending.pop())
        return values

    monkeypatch.setattr(FileTensor, "read", read_then_change)
    result = command("check", path, "--arch", "chain", "--max", "phi_max=10")
    assert result.exit_code == 2
    assert "changed while it was read" in result.stderr


@pytest.mark.parametrize("run", [netcap.analyze, partial(netcap.certify, held_out=True)])
def test_without_a_graph_the_tensors_and_the_outputs_are_of_one_version(run, tmp_path, monkeypatch):
    path, started = tmp_path / "model.onnx", OnnxRuntime.input_forms
    path.write_bytes(chain([[1]]).SerializeToString())

    def change_then_go_on(runtime):
        replace(path, chain([[-1]]).SerializeToString())
        return started(runtime)

    monkeypatch.setattr(OnnxRuntime, "input_forms", change_then_go_on)
    with pytest.raises(netcap.NetcapError, match="changed while it was read"):
        run(path, data=([[2.0], [-2.0]], [1, 0]), arch="none")
