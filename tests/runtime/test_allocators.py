"""Allocators, their options and their limits."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hotplate.ir.types import PINNED_HOST_MEMORY, U8, ArrayType
from hotplate.runtime import Device, RuntimeFailure
from hotplate.runtime.options import ClientOptions, read_options
from hotplate.settings import Settings, SettingsError

MIB = 1 << 20
LIMIT = 8 * MIB
CHOICES = {
    "default": ClientOptions(),
    "platform": ClientOptions("platform"),
    "bfc, growing": ClientOptions("bfc"),
    "bfc, preallocated": ClientOptions("bfc", preallocate=True),
}
SIZES = st.one_of(st.integers(0, 1000), st.integers(0, 100_000), st.integers(0, 3 * MIB))
ACTIONS = st.lists(st.tuples(st.booleans(), SIZES), min_size=10, max_size=60)


def limited(options):
    return Device(options=options, settings=Settings(memory_limit=LIMIT))


def take(device, size, value=0):
    return device.put(np.full(size, value, np.uint8))


@pytest.mark.parametrize("choice", CHOICES)
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(actions=ACTIONS)
def test_blocks_never_overlap_and_statistics_are_true(choice, actions):
    device, live = limited(CHOICES[choice]), []
    count = peak = largest = in_use = 0
    for mark, (frees, size) in enumerate(actions):
        if frees and live:
            array, value = live.pop(size % len(live))
            assert (array.read() == value).all()
            in_use -= array.type.nbytes
            del array
        else:
            try:
                live.append((take(device, size, mark), mark))
            except RuntimeFailure as failure:
                assert str(failure).startswith("RESOURCE_EXHAUSTED")
                if in_use + size <= LIMIT:  # Only a pool can be in pieces.
                    assert "bfc" in choice
                    assert device.memory_stats().largest_free_block_bytes < size
            else:
                count, in_use, largest = count + 1, in_use + size, max(largest, size)
                peak = max(peak, in_use)
        ranges = sorted((each.address, each.address + each.type.nbytes) for each, _ in live)
        assert all(end <= start for (_, end), (start, _) in itertools.pairwise(ranges))
        assert all(start % 64 == 0 for start, _ in ranges)
        stats = device.memory_stats()
        assert stats[:5] == (count, in_use, peak, largest, LIMIT)
        assert in_use <= min(LIMIT, stats.pool_bytes) <= stats.peak_pool_bytes

    live.clear()
    assert device.memory_stats().bytes_in_use == 0
    if CHOICES[choice].preallocate:
        assert device.memory_stats().largest_free_block_bytes == LIMIT
    assert take(device, LIMIT).type.nbytes == LIMIT


def test_bfc_takes_the_best_fit_and_joins_neighbours():
    device = limited(CHOICES["bfc, preallocated"])
    blocks = [take(device, size) for size in (4096, 256, 1024, 256, 256)]
    addresses = [block.address for block in blocks]
    assert [address - addresses[0] for address in addresses] == [0, 4096, 4352, 5376, 5632]
    blocks[0] = blocks[2] = None
    assert take(device, 1000).address == addresses[2]
    blocks[1] = None
    assert take(device, 5376).address == addresses[0]


def test_only_a_request_preallocates_on_the_host():
    assert limited(ClientOptions()).memory_stats().pool_bytes == 0
    assert limited(ClientOptions("bfc")).memory_stats().pool_bytes == 0
    assert limited(ClientOptions(preallocate=True)).memory_stats().pool_bytes == LIMIT


def test_the_platform_allocator_keeps_nothing():
    device = limited(CHOICES["platform"])
    take(device, MIB)
    assert device.memory_stats().pool_bytes == 0


def test_the_default_pool_stays_near_the_most_that_was_in_use():
    device = Device()
    for size in range(8, 24):
        take(device, size * MIB)
    assert device.memory_stats().peak_pool_bytes <= 24 * MIB * 9 // 8 + 16 * MIB


def test_each_space_has_its_own_limit():
    device = limited(ClientOptions())
    type_ = ArrayType(U8, (2 * LIMIT,), space=PINNED_HOST_MEMORY)
    array = device.put(np.zeros(2 * LIMIT, np.uint8), type_)
    assert device.memory_stats().bytes_in_use == 0
    assert device.memory_stats(PINNED_HOST_MEMORY).bytes_in_use == array.type.nbytes


def test_the_fraction_and_the_collective_memory_lower_the_limit():
    total = Device().memory_stats().bytes_limit
    options = ClientOptions(memory_fraction=0.5, collective_memory_size=MIB)
    assert Device(options=options).memory_stats().bytes_limit == total // 2 - MIB


def test_the_host_refuses_cuda_async():
    with pytest.raises(RuntimeFailure, match=r"FAILED_PRECONDITION.*cuda_async.*host driver"):
        Device(options=ClientOptions("cuda_async"))


def test_options_override_variables():
    variables = {
        "XLA_PYTHON_CLIENT_ALLOCATOR": "BFC",
        "XLA_PYTHON_CLIENT_MEM_FRACTION": ".25",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "False",
        "XLA_PYTHON_CLIENT_COLLECTIVE_MEM_SIZE_MB": "2",
    }
    assert read_options([], variables) == ("bfc", 0.25, False, 2 * MIB, None)
    options = [("allocator", "platform"), ("preallocate", True), ("visible_devices", [0, 2])]
    assert read_options(options, variables) == ("platform", 0.25, True, 2 * MIB, (0, 2))
    assert read_options([("memory_fraction", "0.5")], {}).memory_fraction == 0.5


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("alocator", "bfc", "use one of allocator, memory_fraction.*Did you mean allocator"),
        ("allocator", "best", "use one of default, platform, bfc, cuda_async"),
        ("allocator", 1, "cannot be the int 1: use str"),
        ("preallocate", 0.5, "use bool or str"),
        ("memory_fraction", True, "use float or int or str"),
        ("memory_fraction", 1.5, "above 0 and at most 1"),
        ("memory_fraction", "nan", "above 0 and at most 1"),
        ("collective_memory_size", -1, "whole number from 0"),
        ("visible_devices", [1, 1], "distinct device numbers"),
    ],
)
def test_a_bad_option_gets_the_valid_choices(name, value, message):
    with pytest.raises(SettingsError, match=message):
        read_options([(name, value)], {})


def test_the_two_fraction_variables_exclude_each_other():
    with pytest.raises(SettingsError, match="not both"):
        read_options([], {"XLA_CLIENT_MEM_FRACTION": ".5", "XLA_PYTHON_CLIENT_MEM_FRACTION": ".5"})
