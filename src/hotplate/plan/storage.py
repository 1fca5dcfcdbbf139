"""Storage: memory that is needed for an interval of time, and its place in an arena.

Time is a position in the program's text, counted through loop bodies and branches. What a loop or
a conditional is given lives until its end, so two storages may share memory whenever their
intervals are disjoint. They may also meet at one instant, if the kernel that runs then can write
the one over the other.
"""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Iterable, Sequence

from hotplate.ir.graph import SourceLine
from hotplate.plan.executable import ALIGNMENT


class Storage:
    """`overlays` are the storages that die when this is born, and that it may be written over."""

    __slots__ = (
        "allocation", "first", "last", "merged", "number", "offset", "overlays", "size", "source",
        "space",
    )  # fmt: skip

    def __init__(self, number: int, size: int, space: int, now: int, source: SourceLine | None):
        self.number = number
        self.size = size
        self.space = space
        self.source = source
        self.first = self.last = now
        self.overlays: Sequence[Storage] = ()
        self.merged: Storage | None = None
        self.allocation: int | None = None
        self.offset = 0

    def find(self) -> Storage:
        """The storage that this one has become part of."""
        storage = self
        while storage.merged is not None:
            storage = storage.merged
        return storage

    def is_free_for(self, later: Storage) -> bool:
        return self.last < later.first or (self.last == later.first and self in later.overlays)

    def absorb(self, later: Storage, since: int) -> None:
        """Become `later`, and the storages born after `since` that it would be written over."""
        last = later.last
        self.source = self.source or later.source
        link: Storage | None = later
        while link is not None:
            link.merged = self
            link = next((s for s in link.overlays if self._can_absorb(s, link, since)), None)
        self.last = last

    def _can_absorb(self, earlier: Storage, later: Storage, since: int) -> bool:
        is_spare = earlier.merged is None and earlier.first > since and earlier.last == later.first
        return is_spare and self.is_free_for(earlier)


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def pack(storages: Iterable[Storage]) -> int:
    """Give each storage an offset in one arena, and return the arena's size."""
    arena = _Arena()
    deaths: list[tuple[int, int, Storage]] = []
    resident: set[Storage] = set()
    for storage in sorted(storages, key=lambda s: (s.first, -s.size)):
        while deaths and deaths[0][0] < storage.first:
            dead = heapq.heappop(deaths)[2]
            if dead in resident:
                resident.remove(dead)
                arena.free(dead.offset, aligned(dead.size))
        for old in map(Storage.find, storage.overlays):
            if old.last == storage.first and old in resident:
                resident.remove(old)
                storage.offset = old.offset
                break
        else:
            storage.offset = arena.take(aligned(storage.size))
        resident.add(storage)
        heapq.heappush(deaths, (storage.last, storage.number, storage))
    return arena.size


class _Arena:
    """Best fit, with neighbouring gaps joined."""

    def __init__(self) -> None:
        self.size = 0
        self.gaps: list[tuple[int, int]] = []  # Size and offset, sorted.
        self.starting_at: dict[int, int] = {}
        self.ending_at: dict[int, int] = {}

    def take(self, size: int) -> int:
        if not size:
            return 0
        best = bisect.bisect_left(self.gaps, (size, 0))
        if best < len(self.gaps):
            room, offset = self.gaps[best]
            self._close(offset)
            if room > size:
                self._open(offset + size, room - size)
            return offset
        offset = self.ending_at.get(self.size, self.size)
        if offset < self.size:
            self._close(offset)
        self.size = offset + size
        return offset

    def free(self, offset: int, size: int) -> None:
        if not size:
            return
        if offset + size in self.starting_at:
            size += self._close(offset + size)
        if offset in self.ending_at:
            offset = self.ending_at[offset]
            size += self._close(offset)
        self._open(offset, size)

    def _open(self, offset: int, size: int) -> None:
        bisect.insort(self.gaps, (size, offset))
        self.starting_at[offset] = size
        self.ending_at[offset + size] = offset

    def _close(self, offset: int) -> int:
        size = self.starting_at.pop(offset)
        del self.ending_at[offset + size]
        del self.gaps[bisect.bisect_left(self.gaps, (size, offset))]
        return size
