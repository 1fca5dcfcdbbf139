"""Times a whole program, or each of its kernels alone."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from hotplate.plan.executable import Executable
from hotplate.plan.text import place
from hotplate.profiling.roofline import roofline_of
from hotplate.profiling.units import duration, figure
from hotplate.runtime import Device
from hotplate.tuning.isolation import isolate
from hotplate.tuning.timing import Timing, time_kernels


@dataclass(frozen=True)
class Measurement:
    """The time of one call, and the rates that follow from it."""

    name: str
    median: float
    """Seconds."""
    spread: float
    """The range of the middle half of the runs, as a share of the median."""
    runs: int
    gflops: float
    gbps: float
    roofline: float
    """The share of what the device's arithmetic or its main memory allows."""
    calls: int = 1
    """For a kernel, how often the program calls it."""
    source: str = ""
    kernels: tuple[Measurement, ...] = ()

    @classmethod
    def of(cls, name: str, timing: Timing, device: Device) -> Measurement:
        median, work = timing.median, (timing.flops, timing.bytes_accessed)
        gflops, gbps = (amount / median / 1e9 for amount in work)
        share = roofline_of(device).share(*work, median)
        return cls(name, median, timing.spread, len(timing.samples), gflops, gbps, share)

    def __str__(self) -> str:
        line = (
            f"{self.name}: {duration(self.median)} (spread {self.spread:.0%}, {self.runs} runs),"
            f" {figure(self.gflops)} GFLOP/s, {figure(self.gbps)} GB/s,"
            f" {self.roofline:.0%} of the roofline"
        )
        parts = (f"  {kernel.calls} x {kernel} {kernel.source}".rstrip() for kernel in self.kernels)
        return "\n".join([line, *parts])


def measure_kernels(
    executable: Executable,
    arguments: Sequence[Any],
    device: Device,
    flush: Collection[str],
    seconds: float,
) -> tuple[Measurement, ...]:
    """Each distinct kernel, the costliest first. They share the `seconds`."""
    isolated = isolate(executable, arguments, device)
    measurements = []
    for each in isolated:
        timing = time_kernels(
            each.executable, each.arguments, device, flush, seconds / len(isolated)
        )
        measurement = Measurement.of(each.kernel.name, timing, device)
        source = place(each.kernel.source)
        measurements.append(dataclasses.replace(measurement, calls=each.calls, source=source))
    return tuple(sorted(measurements, key=lambda each: -each.median * each.calls))
