"""Records what a stretch of Python compiles and runs, and sums it up by kernel."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from hotplate import report
from hotplate.ir.graph import SourceLine
from hotplate.plan import executable as e
from hotplate.plan.analysis import thunk_cost
from hotplate.plan.text import place, thunk_name
from hotplate.plugin import PLATFORM
from hotplate.runtime.tracing import Span, trace

MEMORY_SAMPLE_SECONDS = 0.005
_DOES_WORK = (e.Kernel, e.Copy, e.LibraryCall, e.HostCallback, e.Collective)


class Compile(NamedTuple):
    name: str
    end_ns: int
    stages: dict[str, float]
    """Seconds, in order."""
    is_module_hit: bool
    reused: int
    compiled: int


@dataclass
class Cost:
    """All the calls of one kernel, or of another thunk that does work, from one source line."""

    name: str
    source: SourceLine | None
    executable: e.Executable
    calls: int = 0
    seconds: float = 0.0
    flops: int = 0
    bytes_accessed: int = 0


@dataclass
class Profile:
    start_ns: int
    end_ns: int = 0
    spans: list[Span] = field(default_factory=list)
    dropped: int = 0
    compiles: list[Compile] = field(default_factory=list)
    memory: list[tuple[int, int]] = field(default_factory=list)
    """The time, and the bytes in use on all devices, whenever a sample differed from the last."""

    @functools.cached_property
    def costs(self) -> list[Cost]:
        """The costliest first."""
        costs: dict[tuple[str, str], Cost] = {}
        # A thunk may have run a million times, so it is looked at once.
        totals: dict[int, tuple[Span, list[int]]] = {}
        for span in self.spans:
            totals.setdefault(id(span.thunk), (span, []))[1].append(span.end_ns - span.start_ns)
        for (executable, thunk, *_), durations in totals.values():
            if not isinstance(thunk, _DOES_WORK):
                continue
            name, source = thunk_name(thunk), source_of(thunk, executable)
            cost = costs.setdefault((name, place(source)), Cost(name, source, executable))
            flops, bytes_accessed = thunk_cost(thunk, executable)
            cost.calls += len(durations)
            cost.seconds += sum(durations) * 1e-9
            cost.flops += len(durations) * flops
            cost.bytes_accessed += len(durations) * bytes_accessed
        return sorted(costs.values(), key=lambda cost: -cost.seconds)

    @property
    def busy_seconds(self) -> float:
        return sum(cost.seconds for cost in self.costs)

    @property
    def compile_seconds(self) -> float:
        return sum(sum(each.stages.values()) for each in self.compiles)

    @property
    def attributed(self) -> float:
        """The share of the time in kernels that is traced to a source line."""
        known = sum(cost.seconds for cost in self.costs if place(cost.source))
        return known / (self.busy_seconds or 1)


def source_of(thunk: e.Thunk, executable: e.Executable) -> SourceLine | None:
    """A copy is put down to the line that made its value."""
    if isinstance(thunk, e.Copy):
        return next((s for b in thunk if (s := executable.buffers[b].source)), None)
    return getattr(thunk, "source", None)


@contextlib.contextmanager
def record() -> Iterator[Profile]:
    """Profiles the block. The result is complete at its end."""
    profile, finished = Profile(time.monotonic_ns()), threading.Event()

    def saw_compile(done: report.Report) -> None:
        counts = done.is_module_hit, done.reused, len(done.misses)
        profile.compiles.append(Compile(done.name, time.monotonic_ns(), done.seconds, *counts))

    sampler = threading.Thread(target=_sample_memory, args=(profile, finished), daemon=True)
    with trace() as traced:
        report.listeners.append(saw_compile)
        sampler.start()
        try:
            yield profile
        finally:
            finished.set()
            sampler.join()
            report.listeners.remove(saw_compile)
            profile.end_ns = time.monotonic_ns()
    profile.spans, profile.dropped = traced.spans, traced.dropped


def _sample_memory(profile: Profile, finished: threading.Event) -> None:
    last = 0
    while not finished.wait(MEMORY_SAMPLE_SECONDS):
        # Asking for devices before JAX has opened them would fix settings that may yet change.
        if "hotplate.plugin.client" not in sys.modules or not profile.compiles:
            continue
        devices = sys.modules["jax"].local_devices(backend=PLATFORM)
        in_use = sum(device.memory_stats()["bytes_in_use"] for device in devices)
        if in_use != last:
            profile.memory.append((time.monotonic_ns(), last := in_use))
