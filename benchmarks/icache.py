"""Shows what flushing the instruction cache does to a kernel with a large body and to a tiny one.

    python benchmarks/icache.py

Both apply threefry to a word 32 times: the large one with each written out, and the tiny one in a
loop. Warm and flushed runs take turns, so that noise affects both alike.
"""

import functools
import statistics

import numpy as np

from hotplate import compiler
from hotplate.ir.builder import trace
from hotplate.ir.graph import Module
from hotplate.ir.types import U32, ArrayType
from hotplate.runtime import default_devices
from hotplate.tuning.timing import executable_runs, sample_in_turn

STEPS = 4
LANES = 8


def scramble(b, x):
    return b.binary("xor", *b.emit_many("threefry", [x] * 4, [x.type] * 2))


def large(b, *lanes):
    for _ in range(STEPS):
        lanes = [scramble(b, x) for x in lanes]
    return functools.reduce(b.add, lanes)


def tiny(b, *lanes):
    def more(b, count, x):
        return b.compare("LT", count, b.full_like(count, STEPS * LANES))

    def step(b, count, x):
        return b.add(count, b.full_like(count, 1)), scramble(b, x)

    state = [b.constant(0, U32), lanes[0]]
    types = [x.type for x in state]
    return b.while_loop(trace("more", types, more), trace("step", types, step), state)[1]


def main():
    (device,) = default_devices()
    print(f"{'kernel':8}{'code':>12}{'warm':>12}{'flushed':>12}{'ratio':>8}")
    for function in large, tiny:
        entry = trace(function.__name__, [ArrayType(U32, ())] * LANES, function)
        executable = compiler.compile_module(Module(entry.name, entry), device.target)
        arguments = [np.uint32(1)] * LANES
        subjects = [
            executable_runs(executable, arguments, device, flush, kernels_only=True)
            for flush in ((), ("icache",))
        ]
        warm, flushed = (1e6 * statistics.median(s) for s in sample_in_turn(subjects, 0.5))
        size = sum(map(len, executable.code.images))
        print(f"{entry.name:8}{size:10} B{warm:9.2f} us{flushed:9.2f} us{flushed / warm:8.2f}")


if __name__ == "__main__":
    main()
