"""A simulated card's memory: one shared file, which begins with the table of live allocations."""

from __future__ import annotations

import mmap

import numpy as np


class SimulationError(Exception):
    """A kernel did what would be a fault, or undefined, on a card."""


class DeviceMemory:
    """The server's view of the arena that `device.c` allocates from. `arena.h` has the layout."""

    def __init__(self, descriptor: int) -> None:
        self.bytes = np.frombuffer(mmap.mmap(descriptor, 0), np.uint8)
        self._words = self.bytes.view(np.uint64)

    def allocations(self) -> np.ndarray:
        """Rows of (address, size, offset in the arena), by address."""
        table = self._words[1 : 1 + 3 * int(self._words[0])].reshape(-1, 3)
        return table[np.argsort(table[:, 0])]


def resolve(allocations: np.ndarray, addresses: np.ndarray, size: int) -> np.ndarray:
    """The arena offsets of accesses of `size` bytes, each of which must lie in an allocation."""
    found = np.searchsorted(allocations[:, 0], addresses, side="right") - 1
    start, length, offset = allocations[found].T
    outside = (found < 0) | (addresses - start + np.uint64(size) > length)
    if outside.any():
        raise SimulationError(f"global access out of bounds at {int(addresses[outside][0]):#x}")
    return (addresses - start + offset).astype(np.int64)
