"""Examples in .npy files, and what is said of other formats."""

import tracemalloc

import numpy as np
import pytest

import netcap
from netcap.commands.models import report_of
from netcap.options import Options
from tests.support.commands import refusal, saved
from tests.support.copies import summary
from tests.support.nets import chain, random_layers

MODEL = chain(*random_layers(0, 4, 8, 3))
X, Y = np.float32(np.random.default_rng(0).uniform(size=(50, 4))), np.arange(50) % 3


def test_a_folder_is_like_an_archive_and_one_file_is_x(tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(X))
    np.save(tmp_path / "y.npy", Y)
    assert netcap.analyze(MODEL, data=tmp_path).to_dict() == netcap.analyze(MODEL, data=(X, Y)).to_dict()
    np.save(tmp_path / "inputs.npy", X)
    assert summary(MODEL, data=tmp_path / "inputs.npy") == summary(MODEL, data={"x": X})


def test_the_examples_are_not_loaded(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((4000, 4000), np.float32))
    np.save(tmp_path / "y.npy", np.zeros(4000))
    model = chain(*random_layers(0, 4000, 3))
    tracemalloc.start()
    netcap.analyze(model, data=tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 4000 * 2


def test_examples_that_change_meanwhile_are_refused(tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", Y)

    def change(share):
        np.save(tmp_path / "new.npy", 2 * X)
        (tmp_path / "new.npy").replace(tmp_path / "x.npy")

    with pytest.raises(netcap.NetcapError, match=r"x\.npy changed"):
        report_of(MODEL, Options.parse(data=tmp_path), change)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", b"a,label\n1,0\n", "pandas.read_csv"),
        ("a.parquet", b"PAR1", "pandas.read_parquet"),
        ("images/cat/1.png", b"", "ImageFolder"),
        ("a.npy", b"version https://git-lfs", "git lfs pull"),
    ],
)
def test_another_format_gets_its_remedy_and_is_not_called_damaged(name, content, words, tmp_path):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_bytes(content)
    message = refusal("analyze", saved(tmp_path, MODEL), "--data", tmp_path / name.partition("/")[0])
    assert (words in message, "damaged" in message) == (True, False)


def test_a_file_that_is_cut_off_or_pickled_is_refused(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    np.save(tmp_path / "short.npy", X)
    (tmp_path / "short.npy").write_bytes((tmp_path / "short.npy").read_bytes()[:-8])
    for name in ("objects.npy", "short.npy"):
        assert "numpy.save" in refusal("analyze", saved(tmp_path, MODEL), "--data", tmp_path / name)
