"""The drivers: descriptions, allocators, streams, graph replay and the flush kernel."""

import dataclasses
import os

import numpy as np
import pytest
from gpu import card
from gpu.card import driver_log, only_simulated

import hotplate
from hotplate import runtime, settings
from hotplate.ir.errors import UnsupportedError
from hotplate.ir.types import F32, PINNED_HOST_MEMORY, ArrayType
from hotplate.plan.executable import (
    Allocation,
    AsyncDone,
    AsyncStart,
    Buffer,
    Copy,
    Kernel,
    Result,
    Sequence,
    walk,
)
from hotplate.runtime.cards import present_cards
from hotplate.runtime.options import ClientOptions
from hotplate.targets.gpu import GPU_TARGETS
from hotplate.tuning.flush import icache_flusher

DOUBLE = "x = f32[300] parameter(0) ROOT y = f32[300] add(x, x)"
X = np.arange(300, dtype=np.float32)
PLATFORM = settings.current().target


def doubling():
    executable = card.compiled(DOUBLE)
    (kernel,) = (thunk for thunk in walk(executable.main) if isinstance(thunk, Kernel))
    return executable, kernel


def with_thunks(executable, *thunks, **changes):
    return dataclasses.replace(executable, main=Sequence(thunks), **changes)


def test_the_card_is_described_by_its_driver():
    found = present_cards(PLATFORM)[0]
    assert found.target.platform == PLATFORM
    assert found.target.warp_size == GPU_TARGETS[found.target.name].warp_size
    assert min(found.cores, found.l2_bytes, found.memory_bytes, found.bandwidth, found.clock) > 0


@only_simulated
def test_each_figure_comes_from_the_right_attribute():
    second = present_cards(PLATFORM)[1]
    assert second.target == GPU_TARGETS[os.environ["SIMULATOR_ARCHITECTURE"]]
    assert second[2:] == (4, 2**20, 256 * 2**20, 2048e9, 1.5e9)


@pytest.mark.parametrize("allocator", ["bfc", "platform", "cuda_async"])
def test_allocator(allocator):
    options = ClientOptions(allocator=allocator, preallocate=False)
    if (PLATFORM, allocator) == ("rocm", "cuda_async"):
        with pytest.raises(runtime.RuntimeFailure, match="cuda_async"):
            runtime.Device(PLATFORM, 0, options)
        return
    device = runtime.Device(PLATFORM, 0, options)
    for _ in range(3):
        np.testing.assert_array_equal(runtime.execute(doubling()[0], [X], device)[0], 2 * X)


def test_a_repeated_run_of_kernels_gives_fresh_results():
    executable, kernel = doubling()
    in_place = kernel._replace(reads=kernel.writes)
    loaded = runtime.load(with_thunks(executable, kernel, *[in_place] * 4), [card.device()])
    for n in range(5):
        np.testing.assert_array_equal(loaded.run(loaded.put([X + n]))[0].read(), 32 * (X + n))


@only_simulated
def test_a_run_of_kernels_becomes_a_graph_the_second_time():
    executable, kernel = doubling()
    loaded = runtime.load(with_thunks(executable, *[kernel] * 5), [card.device()])
    first, second = loaded.put([X]), loaded.put([X + 1])
    with driver_log() as calls:
        for arguments in (first, first, first, second):
            np.testing.assert_array_equal(loaded.run(arguments)[0].read(), 2 * arguments[0].read())
    words = [word for word, _ in calls if word != "copy"]
    assert words == [*["launch"] * 5, "replay", "replay", *["launch"] * 5]


def _round_trip(*, waits):
    """Doubles, copies to the host on a side stream, and doubles that copy."""
    executable, kernel = doubling()
    allocations = (*executable.allocations, Allocation("temporary", X.nbytes, PINNED_HOST_MEMORY))
    allocations += (Allocation("result", X.nbytes),)
    count, last = len(executable.buffers), len(allocations) - 1
    thunks = [kernel, AsyncStart(0, 1, Sequence((Copy(kernel.writes[0], count),)))]
    thunks += [AsyncDone(0)] * waits + [kernel._replace(reads=(count,), writes=(count + 1,))]
    changed = with_thunks(
        executable,
        *thunks,
        allocations=allocations,
        buffers=(*executable.buffers, Buffer(last - 1, 0, X.nbytes), Buffer(last, 0, X.nbytes)),
        results=(Result(ArrayType(F32, X.shape), last),),
        events=1,
    )
    return runtime.execute(changed, [X + waits], card.device())[0]


def test_a_side_stream_waits_and_is_waited_for():
    np.testing.assert_array_equal(_round_trip(waits=True), 4 * (X + 1))


@only_simulated
def test_a_missing_wait_reads_stale_data():
    assert not (_round_trip(waits=False) == 4 * X).any()


@only_simulated
def test_the_flush_has_sixty_blocks_for_each_core_of_its_own_card():
    if PLATFORM == "cuda":
        with pytest.raises(UnsupportedError, match="no instruction"):
            hotplate.flush_icache()
        return
    hotplate.flush_icache()
    second = card.device(1)
    with driver_log() as calls:
        runtime.execute(doubling()[0], [X], second)
        icache_flusher(second)()
        second.synchronize()
    kernel, flush = (fields for word, fields in calls if word == "launch")
    assert flush["name"].startswith("flush")
    assert (flush["card"], flush["blocks"], flush["threads"]) == ("1", str(60 * 4), "64")
    assert flush["stream"] == kernel["stream"]
