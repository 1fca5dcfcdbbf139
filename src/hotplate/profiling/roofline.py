"""The most that a device can do: arithmetic a second, and bytes of main memory a second."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import NamedTuple

from hotplate.backends.cpu import linker, toolchain
from hotplate.plan.analysis import cost_analysis
from hotplate.runtime import Device
from hotplate.runtime.everywhere import OnEveryThread
from hotplate.targets.cpu import CpuTarget, host_target
from hotplate.tuning.flush import large_copy

_TRIPS = 500_000
_GPU_FMA_UNITS_PER_CORE = 128


class Roofline(NamedTuple):
    flops: float
    """Of f32 vector arithmetic. A GPU's matrix units can do more."""
    bandwidth: float

    def share(self, flops: float, bytes_accessed: float, seconds: float) -> float:
        """The least possible time over the actual one. Data that is in cache can pass 1."""
        return max(flops / self.flops, bytes_accessed / self.bandwidth) / seconds


@functools.lru_cache(maxsize=8)
def roofline_of(device: Device) -> Roofline:
    """Measured on the host, and from the data sheet for a GPU."""
    if not device.is_host:
        from hotplate.runtime.cards import present_cards

        card = present_cards(device.driver)[device.ordinal]
        return Roofline(2 * _GPU_FMA_UNITS_PER_CORE * card.cores * card.clock, card.bandwidth)
    target = host_target()
    text, flops = _multiply_add_loop(target)
    image, (offset,), _ = linker.link([toolchain.compile_object(text, target)])
    loop, copy = OnEveryThread(device, image, offset), large_copy(device)
    moved = cost_analysis(copy.executable)["bytes accessed"]
    return Roofline(loop() * flops / _quickest(loop, 8), moved / _quickest(lambda: copy.run([]), 4))


def _quickest(function: Callable[[], object], tries: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        function()
        return time.perf_counter() - start

    return min(once() for _ in range(tries))


def _multiply_add_loop(target: CpuTarget) -> tuple[str, int]:
    """LLVM IR with an independent chain of multiply-adds in most registers, and its FLOP count."""
    lanes, chains = target.vector_bytes // 4, range(target.registers * 3 // 4)
    vector = f"<{lanes} x float>"
    fma = f"{vector} @llvm.fmuladd.v{lanes}f32"
    lines = [
        f"declare {fma}({vector}, {vector}, {vector})",
        f"define void @{linker.ENTRY}() nounwind {{",
        "start:",
        f"%slot = alloca {vector}",
        f"store volatile {vector} zeroinitializer, ptr %slot",
        *(f"%first{i} = load volatile {vector}, ptr %slot" for i in ("", *chains)),
        "br label %loop",
        "loop:",
        "%trip = phi i32 [0, %start], [%next, %loop]",
        *(f"%x{i} = phi {vector} [%first{i}, %start], [%y{i}, %loop]" for i in chains),
        *(f"%y{i} = call {fma}({vector} %x{i}, {vector} %first, {vector} %first)" for i in chains),
        "%next = add i32 %trip, 1",
        f"%more = icmp ult i32 %next, {_TRIPS}",
        "br i1 %more, label %loop, label %end",
        "end:",
        *(f"store volatile {vector} %y{i}, ptr %slot" for i in chains),
        "ret void",
        "}",
    ]
    return "\n".join(lines), 2 * lanes * len(chains) * _TRIPS
