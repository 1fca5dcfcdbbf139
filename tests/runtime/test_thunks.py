"""The thunk loop and streams, on plans that are written by hand."""

import dataclasses
import gc
import resource

import hlo
import numpy as np
import pytest

from hotplate import compiler, runtime
from hotplate.ir.types import F32, PINNED_HOST_MEMORY, S32, ArrayType
from hotplate.plan import executable as plan
from hotplate.plan.executable import (
    Allocation,
    AsyncDone,
    AsyncStart,
    Buffer,
    Conditional,
    Copy,
    Executable,
    Parameter,
    Result,
    While,
)
from hotplate.plan.races import RaceError, check_races
from hotplate.runtime.tracing import trace
from hotplate.settings import Settings

SCALAR = ArrayType(S32, ())


def sequence(*thunks):
    return plan.Sequence(thunks)


def on_scalars(parameters, *thunks):
    """Buffers are the parameters, then the result, then a temporary."""
    kinds = ["parameter"] * parameters + ["result", "temporary"]
    return Executable(
        "scalars",
        (Parameter(SCALAR),) * parameters,
        (Result(SCALAR, parameters),),
        tuple(Allocation(kind, 4) for kind in kinds),
        tuple(Buffer(i, 0, 4) for i in range(len(kinds))),
        sequence(*thunks),
    )


def compiled(text):
    return compiler.compile_module(hlo.module(text))


def elementwise(size, opcode="negate"):
    return compiled(f"x = f32[{size}] parameter(0)\nROOT y = f32[{size}] {opcode}(x)")


@pytest.mark.parametrize(("index", "expected"), [(0, 10), (1, 20), (2, 20), (-1, 20)])
def test_an_index_out_of_range_takes_the_last_branch(index, expected):
    program = on_scalars(3, Conditional(0, (sequence(Copy(1, 3)), sequence(Copy(2, 3)))))
    assert runtime.execute(program, np.int32([index, 10, 20])) == [expected]


@pytest.mark.parametrize(("trips", "expected"), [(0, 10), (1, 20), (2, 20), (3, 20)])
def test_swapped_state_ends_in_its_own_memory(trips, expected):
    loop = While(sequence(), -1, sequence(Copy(1, 3)), trips, swaps=((2, 3),))
    assert runtime.execute(on_scalars(2, Copy(0, 2), loop), np.int32([10, 20])) == [expected]


def test_bad_arguments_are_refused():
    device = runtime.Device()
    loaded = runtime.load(on_scalars(1, Copy(0, 1)), [device])
    with pytest.raises(ValueError, match="takes 1 arguments, not 0"):
        loaded.run([])
    with pytest.raises(ValueError, match="cannot hold float32"):
        loaded.put([np.float32(1)])
    with pytest.raises(runtime.RuntimeFailure, match="incompatible size 8"):
        loaded.run([device.put(np.int32([1, 2]))])
    with pytest.raises(runtime.RuntimeFailure, match="is on device 1, not on device 0"):
        loaded.run([runtime.Device(ordinal=1).put(np.int32(1))])
    assert device.memory_stats().bytes_in_use == 0


def test_a_thunk_that_names_no_buffer_is_refused():
    with pytest.raises(ValueError, match="does not exist"):
        runtime.load(on_scalars(1, Copy(0, 3)))


def test_layouts_change_the_memory_and_not_the_values():
    values = np.arange(2 * 70 * 3, dtype=np.float32).reshape(2, 70, 3)
    for layout in [(0, 1, 2), (1, 0, 2), (2, 0, 1)]:
        array = runtime.Device().put(values, ArrayType(F32, values.shape, layout))
        np.testing.assert_array_equal(array.read(), values)


def test_fresh_buffers_can_be_poisoned():
    device = runtime.Device(settings=Settings(poison=True))
    assert runtime.execute(on_scalars(0), [], device) == [-1]


@pytest.mark.parametrize("threads", [1, 5])
def test_every_thread_flushes_denormals_and_the_caller_keeps_them(threads):
    program = compiled("x = f32[1000000] parameter(0)\nROOT y = f32[1000000] multiply(x, x)")
    tiny = np.full(1_000_000, 1e-20, np.float32)
    (squares,) = runtime.execute(
        program, [tiny], runtime.Device(settings=Settings(threads=threads))
    )
    assert not squares.view(np.uint32).any()
    assert (tiny * tiny).view(np.uint32).all()


def test_a_steady_call_takes_no_new_pages():
    size = 1 << 18  # Below a huge page, so that every page would count.
    device = runtime.Device(settings=Settings(threads=1))
    loaded = runtime.load(elementwise(size), [device])
    arguments = loaded.put([np.ones(size, np.float32)])
    loaded.run(arguments)
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    for _ in range(20):
        loaded.run(arguments)
    assert resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before < 256
    assert device.memory_stats().peak_pool_bytes == 2 * 4 * size


def test_a_trace_outlives_its_program():
    with trace() as recorded:
        runtime.execute(
            on_scalars(1, While(sequence(), -1, sequence(Copy(0, 1)), 2)), [np.int32(1)]
        )
        gc.collect()
    first, second, loop = recorded.spans
    assert (first.thunk, second.thunk, loop.executable.name) == (Copy(0, 1), Copy(0, 1), "scalars")
    assert loop.start_ns <= first.start_ns <= first.end_ns <= second.start_ns <= loop.end_ns


def offloading(size, arrange):
    """Buffers are the parameter, the result in host memory, and the producer's temporary."""
    program = elementwise(size)
    (kernel,) = program.main.thunks
    host = ArrayType(F32, (size,), space=PINNED_HOST_MEMORY)
    kinds = [("parameter", 0), ("result", PINNED_HOST_MEMORY), ("temporary", 0)]
    return dataclasses.replace(
        program,
        results=(Result(host, 1),),
        allocations=tuple(Allocation(kind, 4 * size, space) for kind, space in kinds),
        buffers=tuple(Buffer(i, 0, 4 * size) for i in range(3)),
        main=sequence(*arrange(kernel._replace(reads=(0,), writes=(2,)))),
        events=2,
    )


def slowly(producer):
    return AsyncStart(0, 1, sequence(*[Copy(0, 2)] * 200, producer))


COPY_OUT = AsyncStart(1, 2, sequence(Copy(2, 1)))


def test_a_copy_waits_for_a_slow_producer():
    x = np.ones(1 << 18, np.float32)
    on_main = offloading(x.size, lambda k: [*slowly(k).body.thunks, COPY_OUT, AsyncDone(1)])
    on_side = offloading(x.size, lambda k: [slowly(k), AsyncDone(0), COPY_OUT, AsyncDone(1)])
    for program in on_main, on_side:
        check_races(program)
        np.testing.assert_array_equal(runtime.execute(program, [x])[0], -x)


def test_without_the_wait_the_plan_is_refused_and_the_data_is_stale():
    x = np.ones(1 << 18, np.float32)
    program = offloading(x.size, lambda k: [slowly(k), COPY_OUT, AsyncDone(1), AsyncDone(0)])
    with pytest.raises(RaceError, match="stream 2 reads buffer 2 while stream 1 writes buffer 2"):
        check_races(program)
    device = runtime.Device(settings=Settings(poison=True))
    assert any((runtime.execute(program, [x], device)[0] != -x).any() for _ in range(200))


def test_a_thousand_runs_with_random_delays_agree():
    def arrange(kernel):
        return [AsyncStart(0, 1, sequence(kernel)), AsyncDone(0), COPY_OUT, AsyncDone(1)]

    device = runtime.Device(settings=Settings(stream_delays=True, poison=True))
    loaded = runtime.load(offloading(64, arrange), [device])
    for run in range(1000):
        (result,) = loaded.run(loaded.put([np.full(64, run, np.float32)]))
        assert (result.read() == -run).all()
