"""How compile time and memory grow with a program: deep transformers, and a very long chain.

Each figure comes from a fresh process with an empty cache. Memory is what compiling adds to the
process's peak.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from measure import peak_rss_mib

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
import transformer

CASES = [("layers", 4), ("layers", 40), ("chain", 100_000)]


def lowered(kind: str, size: int) -> jax.stages.Lowered:
    if kind == "layers":
        state, tokens = transformer.initial_state(size), next(transformer.batches(1))
        return jax.jit(transformer.step).lower(state, tokens)

    def chain(x: jax.Array) -> jax.Array:
        for _ in range(size // 2):
            x = jax.lax.abs(jax.lax.sub(x, ones))
        return x

    ones = jnp.ones(256)
    return jax.jit(chain).lower(np.zeros(256, np.float32))


def measure(kind: str, size: int) -> dict[str, float]:
    program = lowered(kind, size)
    memory, began = peak_rss_mib(), time.perf_counter()
    program.compile()
    return {"seconds": time.perf_counter() - began, "MiB": peak_rss_mib() - memory}


def main() -> None:
    for kind, size in CASES:
        for platform in ("hotplate", "cpu")[: 1 if kind == "chain" else 2]:
            with tempfile.TemporaryDirectory() as cache:
                environment = os.environ | {"JAX_PLATFORMS": platform, "HOTPLATE_CACHE_DIR": cache}
                command = [sys.executable, __file__, kind, str(size)]
                found = json.loads(subprocess.check_output(command, env=environment))
            seconds, memory = found["seconds"], found["MiB"]
            print(f"{kind:6} {size:<8} {platform:10} {seconds:7.2f} s {memory:6.0f} MiB")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(sys.argv[1], int(sys.argv[2]))))
    else:
        main()
