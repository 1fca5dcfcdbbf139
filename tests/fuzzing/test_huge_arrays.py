"""Arrays of more than 2^31 elements, where a 32-bit index would wrap. They need 5 GB of memory."""

import hlo
import numpy as np
import pytest
from sampling import FULL

pytestmark = pytest.mark.skipif(not FULL, reason="only in the full run")

ROWS, COLUMNS = 2**15 + 3, 2**16 + 1
SIZE = ROWS * COLUMNS
# Element i is i % 251. The barrier makes the array exist in memory.
PATTERN = f"""
    i = s64[{SIZE}] iota(), iota_dimension=0
    prime = s64[] constant(251)  primes = s64[{SIZE}] broadcast(prime), dimensions={{}}
    rest = s64[{SIZE}] remainder(i, primes)  bytes = u8[{SIZE}] convert(rest)
    flat = u8[{SIZE}] opt-barrier(bytes)  x = u8[{ROWS},{COLUMNS}] reshape(flat)
"""


def pattern(indices):
    return (np.asarray(indices, np.int64) % 251).astype(np.uint8)


def test_reading_past_the_limit():
    places = np.int32([[ROWS - 1, COLUMNS - 1], [ROWS - 2, 5], [0, 7]])
    tail, gathered, window, sums = hlo.run_compiled(
        f"""{PATTERN}
        places = s32[3,2] parameter(0)  row = s32[] parameter(1)
        tail = u8[100] slice(flat), slice={{[{SIZE - 100}:{SIZE}]}}
        gathered = u8[3] gather(x, places), offset_dims={{}}, collapsed_slice_dims={{0,1}},
            start_index_map={{0,1}}, index_vector_dim=1, slice_sizes={{1,1}}
        window = u8[1,50] dynamic-slice(x, row, row), dynamic_slice_sizes={{1,50}}
        zero = u8[] constant(0)
        sums = u8[{ROWS}] reduce(x, zero), dimensions={{1}}, to_apply=add_u8
        ROOT all = (u8[100], u8[3], u8[1,50], u8[{ROWS}]) tuple(tail, gathered, window, sums)""",
        [places, np.int32(ROWS - 1)],
    )
    assert np.array_equal(tail, pattern(range(SIZE - 100, SIZE)))
    assert np.array_equal(gathered, pattern(places @ np.int64([COLUMNS, 1])))
    assert np.array_equal(window[0], pattern((ROWS - 1) * (COLUMNS + 1) + np.arange(50)))
    assert sums[-1] == pattern(range(SIZE - COLUMNS, SIZE)).sum(dtype=np.uint8)


def test_writing_past_the_limit():
    (tail,) = hlo.run_compiled(
        f"""{PATTERN}
        row = s32[] parameter(0)  place = s32[1,2] parameter(1)  one = u8[1] constant({{1}})
        ones = u8[1,1] reshape(one)
        updated = u8[{ROWS},{COLUMNS}] dynamic-update-slice(x, ones, row, row)
        added = u8[{ROWS},{COLUMNS}] scatter(updated, place, one), update_window_dims={{}},
            inserted_window_dims={{0,1}}, scatter_dims_to_operand_dims={{0,1}}, index_vector_dim=1,
            to_apply=add_u8
        kept = u8[{ROWS},{COLUMNS}] opt-barrier(added)
        tail = u8[1,{COLUMNS}] slice(kept), slice={{[{ROWS - 1}:{ROWS}], [0:{COLUMNS}]}}""",
        [np.int32(ROWS - 1), np.int32([[ROWS - 1, 9]])],
    )
    expected = pattern(range(SIZE - COLUMNS, SIZE))
    expected[ROWS - 1] = 1
    expected[9] += 1
    assert np.array_equal(tail[0], expected)
