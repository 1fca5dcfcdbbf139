"""Step time and memory of the example transformer on four devices, against XLA:CPU.

    python benchmarks/sharding.py

Each measurement is a new process, and the platforms take turns. hotplate's memory is the peak that
its allocator saw on the fullest device. XLA:CPU keeps no such count, so its figure is the sum that
its compiler reports.
"""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import jax

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples"))
import distributed

import transformer

ROW = "{:<15}{:>12}{:>10}{:>8}{:>14}{:>7}{:>10}"
UNSHARDED = "unsharded"


def measure(name: str, layers: int, steps: int) -> dict[str, float]:
    jax.config.update("jax_num_cpu_devices", distributed.DEVICES)
    devices = jax.devices()[:1] if name == UNSHARDED else jax.devices()
    strategy = distributed.STRATEGIES["data" if name == UNSHARDED else name]
    update, state, data = distributed.prepare(strategy, devices, layers, steps + 1)
    compiled = update.lower(state, next(data)).compile()
    losses, seconds = transformer.train(compiled, state, data)
    plan = compiled.memory_analysis()
    planned = plan.argument_size_in_bytes + plan.temp_size_in_bytes
    planned += plan.output_size_in_bytes - plan.alias_size_in_bytes
    peak = max((d.memory_stats() or {}).get("peak_bytes_in_use", planned) for d in devices)
    return {"seconds": seconds, "peak": peak, "loss": losses[-1]}


def in_new_process(platform: str, name: str) -> dict[str, float]:
    command = [sys.executable, __file__, *sys.argv[1:], "--measure", name]
    return json.loads(
        subprocess.check_output(command, env=os.environ | {"JAX_PLATFORMS": platform})
    )


def main() -> None:
    parser = transformer.command_line(__doc__, steps=20)
    parser.add_argument("--rounds", type=transformer.positive, default=3)
    parser.add_argument("--only", choices=distributed.STRATEGIES, nargs="+")
    parser.add_argument("--measure", help="do one measurement in this process")
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.measure, options.layers, options.steps)))
        return

    print(ROW.format("", "hotplate", "XLA", "ratio", "peak/device", "share", "XLA's"))
    peaks = {}
    for name in UNSHARDED, *(options.only or distributed.STRATEGIES):
        rounds = [
            [in_new_process(p, name) for p in ("hotplate", "cpu")] for _ in range(options.rounds)
        ]
        ours, xla = (
            {k: statistics.median(r[k] for r in runs) for k in runs[0]} for runs in zip(*rounds)
        )
        if abs(ours["loss"] - xla["loss"]) > 1e-3 * xla["loss"]:
            sys.exit(f"{name}: hotplate's loss is {ours['loss']}, and XLA's {xla['loss']}")
        peaks[name] = ours["peak"]
        steps = (f"{figures['seconds'] * 1e3:.1f} ms" for figures in (ours, xla))
        our_peak, xla_peak = (f"{figures['peak'] / 2**20:.1f} MiB" for figures in (ours, xla))
        speed, share = xla["seconds"] / ours["seconds"], ours["peak"] / peaks[UNSHARDED]
        print(
            ROW.format(name, *steps, f"{speed:.2f}x", our_peak, f"{share:.0%}", xla_peak),
            flush=True,
        )


if __name__ == "__main__":
    main()
