"""What the autotuner gains, with a cache of its own.

    python benchmarks/tuner.py recovery     # how near the best it gets from the worst schedule
    python benchmarks/tuner.py workloads    # each workload, untuned and tuned

The exit status is 1 if it recovers under 90% of the best speed, makes a workload slower by more
than the noise, or times anything in a second compile.
"""

import argparse
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from registry import load

LEAST_RECOVERY = 0.9
LEAST_NOISE = 0.05
PROBLEMS = {
    "product": """a = f32[256,384] parameter(0) b = f32[384,512] parameter(1)
        ROOT c = f32[256,512] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}""",
    "convolution": """x = f32[8,18,18,32] parameter(0) w = f32[3,3,32,64] parameter(1)
        ROOT y = f32[8,16,16,64] convolution(x, w), dim_labels=b01f_01io->b01f,
            window={size=3x3}""",
    "reduction": """x = f32[256,2048] parameter(0) zero = f32[] constant(0)
        e = f32[256,2048] exponential(x)
        ROOT y = f32[256] reduce(e, zero), dimensions={1}, to_apply=add""",
}
ADD = "add { x = f32[] parameter(0) y = f32[] parameter(1) ROOT z = f32[] add(x, y) }"


def recovery() -> bool:
    from hotplate import compiler, runtime, settings
    from hotplate.backends import backend_for
    from hotplate.codegen import lower_fusions
    from hotplate.ir.parser import parse
    from hotplate.report import Report
    from hotplate.tuning import search, timing
    from hotplate.tuning.trial import Trials

    chosen = settings.current()
    (device,) = runtime.default_devices(1, chosen.target)
    backend, passed = backend_for(device.target, False), True
    print(f"{'':12}{'worst us':>10}{'tuned us':>10}{'best us':>10}{'recovered':>11}")
    for name, text in PROBLEMS.items():
        module = parse(f"HloModule problem {ADD} ENTRY main {{ {text} }}")
        module = compiler.optimise(module, device.target, chosen, Report(chosen))
        ((fusion, call),) = lower_fusions(module, device.target, False).items()
        trials = Trials(fusion, call, backend, device, {})
        built = {each: trials.build(each) for each in backend.candidates(call)}
        times = {
            each: search.medians(trials, [executable], timing.FLUSHES, 0.03)[0]
            for each, executable in built.items()
        }
        worst_first = sorted(times, key=times.__getitem__, reverse=True)
        tuned = search.search(fusion, trials, worst_first, math.inf).schedule
        # Timed afresh: the least of many noisy times is too low.
        three = [built[each] for each in (worst_first[0], tuned, worst_first[-1])]
        worst, found, best = search.medians(trials, three, timing.FLUSHES, 0.3)
        print(
            f"{name:12}{worst * 1e6:10.0f}{found * 1e6:10.0f}{best * 1e6:10.0f}{best / found:11.0%}"
        )
        passed &= best / found >= LEAST_RECOVERY
    return passed


def workloads(names: list[str]) -> bool:
    import jax

    from hotplate.tuning.search import session
    from hotplate.tuning.timing import Timing, sample_in_turn

    def runs(function: Callable[..., Any], arguments: Any) -> Iterator[float]:
        while True:
            start = time.perf_counter()
            jax.block_until_ready(function(*arguments))
            yield time.perf_counter() - start

    known = load(Path(__file__).with_name("workloads"))
    if unknown := set(names) - set(known):
        sys.exit(f"no workload is named {min(unknown)}")
    passed, gains = True, []
    print(f"{'':20}{'kernels':>8}{'search s':>10}{'untuned ms':>12}{'tuned ms':>10}{'gain':>7}")
    for name in names or known:
        jax.config.update("jax_enable_x64", known[name].x64)
        function, arguments = known[name].build(False)
        arguments = jax.device_put(arguments)
        lowered = jax.jit(function).lower(*arguments)
        untuned = lowered.compile()
        session.outcomes.clear()
        session.seconds_spent = 0
        tuned = lowered.compile({"hotplate_autotune": True})
        count, seconds = len(session.outcomes), session.seconds_spent
        lowered.compile({"hotplate_autotune": True, "hotplate_module_cache": False})
        samples = sample_in_turn([runs(each, arguments) for each in (untuned, tuned)], 1.0)
        before, after = map(Timing, samples)
        gains.append(before.median / after.median)
        slower = gains[-1] < 1 - max(LEAST_NOISE, before.spread)
        again = len(session.outcomes) > count
        print(
            f"{name:20}{count:8}{seconds:10.1f}{before.median * 1e3:12.2f}"
            f"{after.median * 1e3:10.2f}{gains[-1]:7.2f}"
            f"{'  SLOWER' * slower}{'  TIMED AGAIN' * again}"
        )
        passed &= not (slower or again)
    print(f"geometric mean gain {statistics.geometric_mean(gains):.2f}")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measure", choices=["recovery", "workloads"])
    parser.add_argument("names", nargs="*", help="workloads; by default, all")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        os.environ.update(JAX_PLATFORMS="hotplate", HOTPLATE_CACHE_DIR=cache)
        return (
            0 if (recovery() if options.measure == "recovery" else workloads(options.names)) else 1
        )


if __name__ == "__main__":
    sys.exit(main())
