"""Pushes code and data out of a device's caches, as the rest of a real program would."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path

from hotplate.plan.executable import Allocation, Buffer, Copy, Executable, Sequence
from hotplate.runtime import Device, Loaded, load
from hotplate.runtime.everywhere import OnEveryThread, evict_code
from hotplate.targets.cpu import host_target

MIB = 2**20
NO_OP_BYTES = MIB // 4
MAX_DATA_CACHE_BYTES = 256 * MIB

# A no-op, and a return.
_INSTRUCTIONS = {
    "x86_64": (bytes.fromhex("0f1f840000000000"), bytes.fromhex("c3")),
    "aarch64": (bytes.fromhex("1f2003d5"), bytes.fromhex("c0035fd6")),
}


@functools.lru_cache(maxsize=8)
def icache_flusher(device: Device) -> Callable[[], object]:
    """A function that empties a device's instruction caches.

    On a CPU, each thread of the pool runs through enough no-ops to displace everything in its level
    1 instruction cache and in its cache of decoded instructions. The outer levels hold data too,
    which should stay, so there the kernels' own lines are flushed.
    """
    if not device.is_host:
        from hotplate.tuning.gpu_flush import load_flush

        return functools.partial(load_flush(device).run, [])
    no_op, return_ = _INSTRUCTIONS[host_target().architecture]
    run_no_ops = OnEveryThread(device, no_op * (NO_OP_BYTES // len(no_op)) + return_)

    def flush() -> int:
        evict_code()
        return run_no_ops()

    return flush


@functools.cache
def _host_cache_bytes() -> int:
    try:
        files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
        return max(int(file.read_text().strip().removesuffix("K")) for file in files) * 1024
    except (OSError, ValueError):
        return 64 * MIB


def data_cache_bytes(device: Device) -> int:
    """The size of a device's largest cache."""
    if device.is_host:
        return min(_host_cache_bytes(), MAX_DATA_CACHE_BYTES)
    from hotplate.runtime.cards import present_cards

    return present_cards(device.driver)[device.ordinal].l2_bytes


def large_copy(device: Device) -> Loaded:
    """A program that reads as much as the device's largest cache holds, and writes as much."""
    size = data_cache_bytes(device)
    allocations = (Allocation("temporary", size),) * 2
    buffers = (Buffer(0, 0, size), Buffer(1, 0, size))
    # Untouched pages may all be one page of zeros, so the source is written too, by every run.
    main = Sequence((Copy(0, 1), Copy(1, 0)))
    return load(Executable("large_copy", (), (), allocations, buffers, main), [device])
