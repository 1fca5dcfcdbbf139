"""Shows what flushing the instruction cache does to a kernel with a large body and to a tiny one.

    python benchmarks/icache.py

Both do thousands of integer operations on a few scalars: the large one in a straight line, and the
tiny one in a loop. Warm and flushed runs take turns, so that noise affects both alike.
"""

import statistics

import numpy as np

from hotplate import compiler
from hotplate.ir.builder import trace
from hotplate.ir.graph import Module
from hotplate.ir.types import U32, ArrayType
from hotplate.runtime import default_devices
from hotplate.tuning.timing import executable_runs, sample_in_turn

STEPS = 6000
LANES = 12


def mix(b, lanes, step):
    opcode = ("add", "xor", "subtract")[step % 3]
    return [*lanes[1:], b.binary(opcode, lanes[0], lanes[1 + step % 2])]


def large(b, *lanes):
    for step in range(STEPS):
        lanes = mix(b, lanes, step)
    return lanes


def tiny(b, *lanes):
    def body(b, count, *lanes):
        for step in range(len(lanes)):
            lanes = mix(b, lanes, step)
        return [b.add(count, b.full_like(count, len(lanes))), *lanes]

    state = [b.constant(0, U32), *lanes]
    types = [x.type for x in state]
    more = trace(
        "more", types, lambda b, count, *_: b.compare("LT", count, b.full_like(count, STEPS))
    )
    return b.while_loop(more, trace("body", types, body), state)[1:]


def main():
    (device,) = default_devices()
    print(f"{'kernel':8}{'code':>12}{'warm':>12}{'flushed':>12}{'ratio':>8}")
    for function in large, tiny:
        entry = trace(function.__name__, [ArrayType(U32, ())] * LANES, function)
        executable = compiler.compile_module(Module(entry.name, entry), device.target)
        arguments = list(np.arange(LANES, dtype=np.uint32))
        subjects = [
            executable_runs(executable, arguments, device, flush, kernels_only=True)
            for flush in ((), ("icache",))
        ]
        warm, flushed = (1e6 * statistics.median(s) for s in sample_in_turn(subjects, 0.5))
        size = sum(map(len, executable.code.images))
        print(f"{entry.name:8}{size:10} B{warm:9.2f} us{flushed:9.2f} us{flushed / warm:8.2f}")


if __name__ == "__main__":
    main()
