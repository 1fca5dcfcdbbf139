"""Train the transformer on hotplate and on XLA, edit its loss, and train it again.

Each run is a new process. Both compilers start with an empty cache and keep it for the second run.
Options are passed on to transformer.py.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

TRANSFORMER = Path(__file__).with_name("transformer.py")
RUNS = {"first run": [], "edited loss": ["--z-loss"]}
ROW = "{:<13}{:<10}{:>12}{:>11}{:>11}{:>11}"


def train(environment: dict[str, str], arguments: list[str]) -> dict[str, Any]:
    command = [sys.executable, str(TRANSFORMER), "--json", *arguments, *sys.argv[1:]]
    run = subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True)
    if run.returncode:
        sys.exit(run.returncode)
    return json.loads(run.stdout)


def main() -> None:
    print(ROW.format("", "compiler", "first loss", "last loss", "compile", "step"), flush=True)
    with tempfile.TemporaryDirectory() as caches:
        compilers = {
            "hotplate": {"JAX_PLATFORMS": "hotplate", "HOTPLATE_CACHE_DIR": f"{caches}/hotplate"},
            "XLA": {"JAX_PLATFORMS": "cpu", "JAX_COMPILATION_CACHE_DIR": f"{caches}/xla"},
        }
        for run, arguments in RUNS.items():
            curves = []
            for compiler, environment in compilers.items():
                figures = train(environment, arguments)
                curves.append(losses := figures["losses"])
                times = f"{figures['compile']:.2f} s", f"{figures['step'] * 1e3:.1f} ms"
                ends = f"{losses[0]:.4f}", f"{losses[-1]:.4f}"
                print(ROW.format(run, compiler, *ends, *times), flush=True)
            if not all(math.isclose(ours, xla, rel_tol=1e-3) for ours, xla in zip(*curves)):
                sys.exit("The two compilers' losses differ by more than rounding.")


if __name__ == "__main__":
    main()
