"""Other schedules of a reduction, for the tuner: more or fewer independent totals."""

from __future__ import annotations

from hotplate.backends.cpu.nest.scheduling import Loops, Schedule, schedule
from hotplate.kernel.form import KernelCall, Reduction, Stage
from hotplate.targets.cpu import CpuTarget

LEAST_WORK = 1 << 14
MOST_LANES = 64


def candidates(call: KernelCall, target: CpuTarget) -> list[Schedule]:
    stages = [each for each in call.kernel.statements() if isinstance(each, Stage)]
    reduces = any(isinstance(sink, Reduction) for stage in stages for sink in stage.sinks)
    if not reduces or call.flops < LEAST_WORK:
        return []
    default = schedule(call, target)
    found = [
        default._replace(
            rows=_widened(default.rows, factor),
            stages=tuple(_widened(loops, factor) for loops in default.stages),
        )
        for factor in (1, 2, 0.5, 4, 0.25)
    ]
    return list(dict.fromkeys(found))


def _widened(loops: Loops, factor: float) -> Loops:
    lanes = int(loops.lanes * factor)
    return loops._replace(lanes=lanes) if loops.lanes >= 4 and 4 <= lanes <= MOST_LANES else loops
