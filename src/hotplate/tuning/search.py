"""The autotuner: finds the fastest schedule of each kernel that has several.

The default schedule is the reference, since it is what runs without tuning. A candidate that agrees
with it and keeps to its buffers is timed warm, which is quick. The best few are then timed in turn
with the default, with both code and data flushed, and one wins only by more than noise.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from hotplate import runtime
from hotplate.ir.errors import CompileError, UnsupportedError
from hotplate.ir.rewriting import computations
from hotplate.tuning.flush import icache_flusher
from hotplate.tuning.timing import FLUSHES, executable_runs, sample_in_turn
from hotplate.tuning.trial import Rejected, Trials

if TYPE_CHECKING:
    from hotplate.ir.graph import Op
    from hotplate.kernel.form import KernelCall
    from hotplate.plan.executable import Executable
    from hotplate.settings import Settings
    from hotplate.tuning.results import Results

LEAST_GAIN = 1.04
FINALISTS = 3
_SCREENING_SECONDS = 0.004
_FINAL_SECONDS = 0.03


class Outcome(NamedTuple):
    """The search for one kernel. Times are with both flushes."""

    fusion: Op
    schedule: Hashable
    seconds: float
    default_seconds: float
    timed: int
    rejected: dict[Hashable, str]


@dataclass
class Session:
    """The tuning that this process has done. All its programs share one budget."""

    seconds_spent: float = 0.0
    outcomes: list[Outcome] = field(default_factory=list)
    known: int = 0
    """Kernels that had a result already."""
    skipped: int = 0
    """Kernels for which no time was left."""
    progress: Callable[[int, int], None] = lambda done, total: None


session = Session()


def tune(calls: Mapping[Op, KernelCall], results: Results, settings: Settings) -> None:
    """Stores a result for each kernel that lacks one, the largest first, while the budget lasts."""
    (device,) = runtime.default_devices(1, settings.target)
    if device.target != results.target:
        raise CompileError(f"cannot tune for {results.target.name} on {device.target.name}")
    known = results.schedules(calls)
    session.known += len({results.key(fusion, calls[fusion]) for fusion in known})
    pending = {
        results.key(fusion, call): fusion
        for fusion, call in sorted(calls.items(), key=lambda pair: -pair[1].flops)
        if fusion not in known
        and not _has_loop(fusion)
        and len(results.backend.candidates(call)) > 1
    }
    objects: dict[str, bytes] = {}
    for done, (key, fusion) in enumerate(pending.items()):
        session.progress(done, len(pending))
        left, start = settings.autotune_budget - session.seconds_spent, time.monotonic()
        if left <= 0:
            session.skipped += len(pending) - done
            break
        trials = Trials(fusion, calls[fusion], results.backend, device, objects)
        share = min(left, 3 * left / (len(pending) - done))
        outcome = search(fusion, trials, results.backend.candidates(calls[fusion]), start + share)
        results.save(key, outcome.schedule, outcome.seconds, outcome.default_seconds)
        session.outcomes.append(outcome)
        session.seconds_spent += time.monotonic() - start
    session.progress(len(pending), len(pending))


def _has_loop(fusion: Op) -> bool:
    """Seeded operands might keep a loop running for ever."""
    inside = computations(fusion.attrs["calls"])
    return any(op.opcode == "while" for computation in inside for op in computation.ops)


def search(fusion: Op, trials: Trials, candidates: Sequence[Hashable], deadline: float) -> Outcome:
    """The first candidate is the default. One more is tried, however late it is."""
    default = candidates[0]
    built = {default: trials.build(default)}
    reference = trials.results(built[default])
    warm = {default: medians(trials, [built[default]], (), _SCREENING_SECONDS)[0]}
    rejected = {}
    for candidate in candidates[1:]:
        try:
            built[candidate] = trials.build(candidate)
            trials.check(built[candidate], reference)
            (warm[candidate],) = medians(trials, [built[candidate]], (), _SCREENING_SECONDS)
        except (Rejected, CompileError) as error:
            rejected[candidate] = str(error)
        if time.monotonic() > deadline:
            break

    ranked = sorted(warm, key=warm.__getitem__)
    finalists = [default, *[each for each in ranked[:FINALISTS] if each != default]]
    executables = [built[each] for each in finalists]
    cold = medians(trials, executables, _flushes(trials.device), _FINAL_SECONDS)
    again = medians(trials, executables, (), _FINAL_SECONDS / 3)
    # A kernel whose operands were just written runs warm, so a winner may not lose there either.
    better = [
        i for i in range(len(cold)) if cold[i] * LEAST_GAIN < cold[0] and again[i] <= again[0]
    ]
    best = min(better, key=lambda i: cold[i] * again[i], default=0)
    return Outcome(fusion, finalists[best], cold[best], cold[0], len(warm), rejected)


def _flushes(device: runtime.Device) -> Collection[str]:
    try:
        icache_flusher(device)
    except UnsupportedError:
        return ("data",)
    return FLUSHES


def medians(
    trials: Trials, executables: Sequence[Executable], flush: Collection[str], seconds: float
) -> list[float]:
    """The seconds in each candidate's kernels, timed in turn."""
    subjects = [
        executable_runs(each, trials.arguments(each), trials.device, flush, kernels_only=True)
        for each in executables
    ]
    return [statistics.median(samples) for samples in sample_in_turn(subjects, seconds)]
