"""Run the workloads at GPU sizes on hotplate and on XLA:GPU, in one fresh process for each.

The workloads are sized for two CPU cores, so each is mapped over several copies of its inputs.
HOTPLATE_TARGET names the platform (cuda or rocm), and JAX's own plugin for it is the baseline.
Ratios are baseline / hotplate: above 1 means hotplate is better.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
from compare import HERE, print_row, worst_error

from registry import load

STEADY_SECONDS = 1.0
REDUCED_PRECISION = 2e-2
"""Both sides may multiply float32 in TF32, each with its own rounding."""


def measure(options: argparse.Namespace, out: Path) -> None:
    """Time each workload on this process's platform, and keep the first copy's outputs."""
    import jax

    from measure import save

    # `save` checks where outputs are against this, and XLA's cuda and rocm call themselves gpu.
    os.environ["JAX_PLATFORMS"] = jax.devices()[0].platform
    out.mkdir()
    figures = {}
    for name, spec in load(options.workloads).items():
        if options.only and name not in options.only.split(","):
            continue
        jax.config.update("jax_enable_x64", spec.x64)
        fn, args = spec.build(False)
        args = jax.device_put(jax.tree.map(lambda x: np.stack([x] * options.copies), args))
        lowered = jax.jit(jax.vmap(fn)).lower(*args)
        began = perf_counter()
        compiled = lowered.compile()
        compile_seconds = perf_counter() - began
        save(jax.tree.map(lambda x: x[0], compiled(*args)), out / f"{name}.pickle")
        calls: list[float] = []
        while len(calls) < 3 or sum(calls) < STEADY_SECONDS:
            began = perf_counter()
            jax.block_until_ready(compiled(*args))
            calls.append(perf_counter() - began)
        figures[name] = [compile_seconds, statistics.median(calls), spec.tolerance]
    card = jax.devices()[0].device_kind
    (out / "result.json").write_text(json.dumps({"card": card, "figures": figures}))


def run_side(platform: str, out: Path) -> dict:
    """The result of measuring one platform, with empty caches."""
    environment = os.environ | {"JAX_PLATFORMS": platform, "HOTPLATE_CACHE_SIZE": "0"}
    command = [sys.executable, __file__, *sys.argv[1:], "--measure", str(out)]
    if subprocess.run(command, env=environment, check=False).returncode:
        advice = "" if platform == "hotplate" else ": is JAX's plugin for it installed?"
        sys.exit(f"could not measure the platform {platform}{advice}")
    return json.loads((out / "result.json").read_text())


def main() -> int:
    """Print the table; the status is non-zero if any result is wrong."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", default=os.environ.get("HOTPLATE_TARGET"))
    parser.add_argument("--copies", type=int, default=16, help="default: %(default)s")
    parser.add_argument("--workloads", type=Path, default=HERE / "workloads", metavar="DIR")
    parser.add_argument("--only", metavar="A,B", help="measure only these workloads")
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if os.environ.get("HOTPLATE_TARGET") not in ("cuda", "rocm"):
        parser.error("set HOTPLATE_TARGET to cuda or rocm, as `make bench-gpu` does")
    if options.measure:
        measure(options, options.measure)
        return 0

    wrong = False
    with tempfile.TemporaryDirectory() as scratch:
        theirs, ours = Path(scratch, "baseline"), Path(scratch, "hotplate")
        baseline, hotplate = run_side(options.baseline, theirs), run_side("hotplate", ours)
        print(f"{baseline['card']} ({hotplate['card']}), {options.copies} copies\n")
        print_row("milliseconds", ["compile", "ratio", "run", "ratio", "error"])
        for name, (*times, tolerance) in hotplate["figures"].items():
            error, _ = worst_error(theirs / f"{name}.pickle", ours / f"{name}.pickle")
            cells = [
                text
                for own, other in zip(times, baseline["figures"][name])
                for text in (f"{own * 1e3:.2f}", f"{other / own:.2f}")
            ]
            agrees = error <= max(tolerance, REDUCED_PRECISION)
            print_row(name, [*cells, f"{error:.0e}"], "" if agrees else "WRONG")
            wrong |= not agrees
    return int(wrong)


if __name__ == "__main__":
    sys.exit(main())
