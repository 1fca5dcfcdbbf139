"""The sorting kernels, on every CPU target, against NumPy's stable sort."""

import ml_dtypes
import numpy as np
import pytest
from native import TARGETS, run_call

from hotplate.ir.types import F32, PRED, S32, from_numpy
from hotplate.kernel.form import KernelCall
from hotplate.kernel.sorting import EXTENTS, Argsort, Sort, Step, TopK
from hotplate.targets.cpu import runs_here

pytestmark = pytest.mark.parametrize("target", TARGETS)


def awkward_rows(dtype, length):
    """Random, repetitive, ordered, constant and extreme rows."""
    rng = np.random.default_rng(length)
    noise = rng.normal(size=length) * 1e6
    if np.issubdtype(dtype, np.integer):
        extremes = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0], dtype)
    else:
        tiny = ml_dtypes.finfo(dtype).tiny
        extremes = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1, -tiny, tiny], dtype)
    rows = [noise, np.round(noise / 1e6), np.sort(noise), np.sort(noise)[::-1], noise * 0 + 7]
    with np.errstate(all="ignore"):
        rows = [row.astype(dtype) for row in rows]
    return np.stack([*rows, rng.choice(extremes, length), np.full(length, extremes[1])])


def run_sort(x, target, kept):
    result = np.zeros((len(x), kept), x.dtype)
    kernel = Sort(from_numpy(x.dtype), kept < x.shape[1])
    run_call(KernelCall(kernel, EXTENTS.pack(*x.shape, kept)), target, [x, result])
    expected = np.take_along_axis(x, np.argsort(x, kind="stable"), 1)[:, :kept]
    np.testing.assert_array_equal(result.view(f"u{x.itemsize}"), expected.view(f"u{x.itemsize}"))


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32, np.float64])
def test_sort_is_stable_to_the_bit(target, dtype):
    for length in (3, 31, 64, 129, 1000, 17001, 38000):
        run_sort(awkward_rows(dtype, length), target, length)


def test_every_short_length(target):
    for length in range(1, 140, 1 if runs_here(target) else 23):
        run_sort(awkward_rows(np.int32, length), target, length)


def test_partial_sort_gives_the_first_elements(target):
    for length, kept in ((3, 2), (900, 100), (40000, 70)):
        run_sort(awkward_rows(np.int64, length), target, kept)


def test_denormals_survive_a_sort(target):
    x = np.tile(np.float32([1e-40, 2, -1e-42, -3, 0]), (1, 60))
    result = np.zeros_like(x)
    run_call(KernelCall(Sort(F32, False), EXTENTS.pack(1, 300, 300)), target, [x, result])
    assert result[0].tolist() == [-3] * 60 + x[abs(x) < 1].tolist() + [2] * 60


@pytest.mark.parametrize("direction", ["GT", "NE"])
def test_argsort_follows_a_comparator_and_survives_a_senseless_one(target, direction):
    sides = [Step("parameter", S32, (), side) for side in (0, 1)]
    kernel = Argsort((S32,), S32, (*sides, Step("compare", PRED, (0, 1), (direction, False))))
    for length in (2, 7, 500):
        x = awkward_rows(np.int32, length)
        order = np.zeros_like(x)
        run_call(KernelCall(kernel, EXTENTS.pack(*x.shape, length)), target, [x, order])
        assert (np.sort(order) == np.arange(length)).all()
        assert direction == "NE" or (order == np.argsort(~x, kind="stable")).all()


@pytest.mark.parametrize(
    ("dtype", "largest"),
    [(np.float32, True), (np.float64, False), (ml_dtypes.bfloat16, True), (np.uint32, True)],
)
def test_top_k_is_in_total_order_with_the_earliest_of_equals(target, dtype, largest):
    for length, k in ((1, 1), (45, 3), (1500, 20)):
        x = awkward_rows(dtype, length)
        keys = x.astype(np.int64) if dtype is np.uint32 else x.view(f"i{x.itemsize}")
        keys = np.where(keys < 0, keys ^ np.iinfo(keys.dtype).max, keys)
        expected = np.argsort(~keys if largest else keys, kind="stable")[:, :k]
        values, indices = np.zeros((len(x), k), dtype), np.zeros((len(x), k), np.int32)
        call = KernelCall(TopK(from_numpy(dtype), largest), EXTENTS.pack(*x.shape, k))
        run_call(call, target, [x, values, indices])
        np.testing.assert_array_equal(indices, expected)
        assert values.tobytes() == np.take_along_axis(x, expected, 1).tobytes()
