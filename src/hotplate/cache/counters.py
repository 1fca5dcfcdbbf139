"""What this process has compiled and reused."""

from __future__ import annotations

import threading

NAMES = (
    "kernels_compiled", "kernel_hits", "routines_compiled", "routine_hits", "modules_compiled",
    "module_hits", "executables_loaded", "shared_hits", "bad_entries", "evictions",
)  # fmt: skip

_counts = dict.fromkeys(NAMES, 0)
_lock = threading.Lock()


def add(**amounts: int) -> None:
    with _lock:
        for name, amount in amounts.items():
            _counts[name] += amount


def snapshot() -> dict[str, int]:
    return dict(_counts)
