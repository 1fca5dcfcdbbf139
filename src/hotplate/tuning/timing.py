"""Times a program, warm or with cold caches, and leaves the cost of cooling them out.

A loop that repeats one kernel keeps its code and data in cache, which a model of many kernels does
not. Flushing `icache` evicts the code before each run. Flushing `data` rotates through copies of
the arguments, so that each has left the cache by its next turn.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hotplate.plan.analysis import cost_analysis
from hotplate.plan.executable import Executable, Kernel
from hotplate.runtime import Array, Device, load
from hotplate.runtime.tracing import trace
from hotplate.tuning.flush import data_cache_bytes, icache_flusher, large_copy

FLUSHES = ("icache", "data")
MAX_COPIES = 32
MIN_RUNS = 5
MAX_RUNS = 10_000

T = TypeVar("T")


class Timing(NamedTuple):
    samples: tuple[float, ...]
    """Seconds, for each run."""
    flops: float = 0.0
    bytes_accessed: float = 0.0

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def spread(self) -> float:
        """The range of the middle half of the samples, as a share of the median."""
        low, high = np.percentile(self.samples, (25, 75))
        return float(high - low) / self.median


def runs(
    device: Device,
    copy_arguments: Callable[[], T],
    run: Callable[[T], float],
    *,
    nbytes: int,
    flush: Collection[str] = (),
    consumes: bool = False,
) -> Iterator[float]:
    """The seconds that `run` reports for each of endless runs, after one to warm up.

    `nbytes` is the size of one copy of the arguments, and `consumes` says that a run uses it up.
    """
    if unknown := set(flush) - set(FLUSHES):
        raise ValueError(f"cannot flush {min(unknown)!r}: choose from {', '.join(FLUSHES)}")
    flush_code = icache_flusher(device) if "icache" in flush else None
    wanted = 2 * data_cache_bytes(device) // max(nbytes, 1) + 1 if "data" in flush else 1
    # Small arguments would need millions of copies. A large copy between rounds evicts a few.
    sweep = large_copy(device) if wanted > MAX_COPIES else None
    run(copy_arguments())
    copies = [copy_arguments() for _ in range(min(wanted, MAX_COPIES))]
    while True:
        if sweep:
            sweep.run([])
        for turn, arguments in enumerate(copies):
            if flush_code:
                flush_code()
            device.synchronize()
            seconds = run(arguments)
            if consumes:
                copies[turn] = copy_arguments()
            yield seconds


def sample_in_turn(subjects: Sequence[Iterator[float]], seconds: float) -> list[tuple[float, ...]]:
    """Samples from each subject, for about `seconds` each.

    They take turns, so that a change in the machine's load affects them alike. A turn is long
    enough for the other's threads to go to sleep.
    """
    samples = [[next(subject)] for subject in subjects]
    for _ in range(MIN_RUNS - 1):
        for subject, own in zip(subjects, samples):
            deadline = time.perf_counter() + seconds / (MIN_RUNS - 1)
            for _ in range(MAX_RUNS // MIN_RUNS):
                own.append(next(subject))
                if time.perf_counter() > deadline:
                    break
    return [tuple(own) for own in samples]


def executable_runs(
    executable: Executable,
    arguments: Sequence[Any],
    device: Device,
    flush: Collection[str] = (),
    *,
    kernels_only: bool = False,
) -> Iterator[float]:
    """`runs` of an executable on NumPy arrays.

    A run is a whole call or, with `kernels_only`, just the time within its kernels. That is clocked
    by the runtime's core, so it does not include Python, whose code a flush evicts too.
    """
    loaded = load(executable, [device])

    def call(arrays: list[Array]) -> float:
        start = time.perf_counter()
        results = loaded.run(arrays)
        device.synchronize()
        seconds = time.perf_counter() - start
        del results
        return seconds

    def kernels(arrays: list[Array]) -> float:
        with trace() as traced:
            call(arrays)
        own = [
            s for s in traced.spans if s.executable is executable and isinstance(s.thunk, Kernel)
        ]
        return max(sum(span.end_ns - span.start_ns for span in own), 1) * 1e-9

    return runs(
        device,
        lambda: loaded.put(arguments),
        kernels if kernels_only else call,
        nbytes=sum(parameter.type.nbytes for parameter in executable.parameters),
        flush=flush,
        consumes=any(parameter.donated for parameter in executable.parameters),
    )


def with_costs(samples: tuple[float, ...], executable: Executable) -> Timing:
    costs = cost_analysis(executable)
    return Timing(samples, costs["flops"], costs["bytes accessed"])


def time_kernels(
    executable: Executable,
    arguments: Sequence[Any],
    device: Device,
    flush: Collection[str] = (),
    seconds: float = 0.1,
) -> Timing:
    """The time within an executable's kernels, sampled for about `seconds` and at least 5 times."""
    subject = executable_runs(executable, arguments, device, flush, kernels_only=True)
    return with_costs(sample_in_turn([subject], seconds)[0], executable)
