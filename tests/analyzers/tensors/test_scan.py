import math

import ml_dtypes
import numpy as np
import pytest

import netcap
from netcap.analyzers.tensors.scan import scanned
from netcap.engine.sketch import distance, norm_of
from netcap.weights.tensors import ArrayTensor
from tests.support.commands import command

SHAPES = [(), (7,), (600_000,), (2, 530_001), (130, 4100), (70, 8192), (200_000, 3), (30, 5, 3, 3)]
TYPES = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, np.int8, np.complex64]


def scan(array, p=1.0, q=math.inf, sketches=True):
    return next(scanned([ArrayTensor("w", array)], p, q, sketches, lambda share: None))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_norms_are_those_of_numpy(shape, dtype):
    array = np.asarray(5 * np.random.default_rng(0).normal(size=shape) + 2).astype(dtype)
    before, rows = array.copy(), np.abs(array.astype(np.complex128)).reshape((shape[:1] and shape[0]) or 1, -1)
    for p, q in [(1, math.inf), (2, 2), (1.5, 3), (math.inf, 1)]:
        result = scan(array, p, q)
        assert math.exp(result.log_norm) == pytest.approx(np.linalg.norm(np.linalg.norm(rows, p, axis=1), q), rel=3e-7)
        assert norm_of(result.sketch) == pytest.approx(np.linalg.norm(rows), rel=3e-7)
    assert (array == before).all()


@pytest.mark.parametrize("value", [1e-38, 0.3, 1e25])
def test_a_constant_in_a_narrow_type_keeps_its_norm(value):
    array = np.full((70, 4096), value, ml_dtypes.bfloat16)
    assert math.exp(scan(array, 2, 2).log_norm) == pytest.approx(float(array[0, 0]) * array.size**0.5, rel=1e-6, abs=0)


@pytest.mark.parametrize("exponent", [-300, 300])
def test_a_listing_has_norms_at_any_range(exponent):
    array = np.full((4, 9), 10.0**exponent)
    assert scan(array, 2, 2, sketches=False).log_norm == pytest.approx(math.log(6) + exponent * math.log(10))


def test_the_same_numbers_have_one_sketch_in_every_type():
    array = np.random.default_rng(0).normal(size=(9000, 1000)).astype(ml_dtypes.bfloat16)
    array[5, 5] = -np.inf
    narrow, wide = scan(array), scan(array.astype(np.float64))
    assert distance(narrow.sketch, wide.sketch) < 1e-6 * norm_of(wide.sketch)
    assert narrow.mask_digest == wide.mask_digest is not None


def test_a_mask_counts_as_zero_and_is_known_by_its_places_and_signs():
    masks = [[1, -np.inf, 0], [1, -3e38, 0], [1, 0, -np.inf], [1, np.inf, 0], [1, 0, 0]]
    results = [scan(np.array(mask, np.float32)) for mask in masks]
    assert {(result.log_norm, result.sketch) for result in results} == {(0.0, results[-1].sketch)}
    assert results[0].mask_digest == results[1].mask_digest
    assert len({result.mask_digest for result in results}) == 4


def test_a_listing_warns_of_entries_that_are_not_finite(tmp_path):
    from safetensors.numpy import save_file

    state = {"fine": np.ones(2), "nan": np.array([1, np.nan]), "inf": np.array([[np.inf, 1.0]]), "none": np.ones(0)}
    listing = netcap.tensors(state)
    assert [each.norm for each in listing.tensors] == [1, None, None, 0]
    assert "'nan', 'inf'." in listing.warnings[0]
    save_file(state, tmp_path / "model.safetensors")
    for output_format in ("table", "json", "csv", "markdown"):
        result = command("tensors", tmp_path, "--format", output_format)
        assert (result.exit_code, "NaN or infinite" in result.output) == (0, True)
