"""Proves that no two streams touch the same bytes unless an event orders them.

Starting a transfer waits for the main stream, and each stream keeps its own order. So the only
work that can race with a thunk is what has been started on another stream and not yet waited for.
The check reads the finished executable, in terms of addresses, and trusts nothing of the planner.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from hotplate.plan.executable import (
    AsyncDone,
    AsyncStart,
    Conditional,
    Copy,
    Executable,
    Sequence,
    Thunk,
    While,
    walk,
)


class RaceError(RuntimeError):
    """A plan would let two streams use the same memory at once."""


class _Access(NamedTuple):
    buffer: int
    is_write: bool


class _Flight(NamedTuple):
    start: AsyncStart
    accesses: list[_Access]


def check_races(executable: Executable) -> None:
    if executable.events:
        _Checker(executable).check_scope(executable.main, [])


def _own_accesses(thunk: Thunk) -> Iterator[_Access]:
    """What a thunk touches by itself, leaving out its children."""
    reads: tuple[int, ...] = ()
    writes: tuple[int, ...] = ()
    match thunk:
        case Copy():
            reads, writes = (thunk.source,), (thunk.destination,)
        case While():
            reads = (thunk.predicate,) if thunk.trip_count is None else ()
            writes = tuple(buffer for pair in thunk.swaps for buffer in pair)
        case Conditional():
            reads = (thunk.index,)
        case Sequence() | AsyncStart() | AsyncDone():
            pass
        case _:
            reads, writes = thunk.reads, thunk.writes
    yield from (_Access(buffer, False) for buffer in reads)
    yield from (_Access(buffer, True) for buffer in writes)


class _Checker:
    def __init__(self, executable: Executable) -> None:
        self.executable = executable

    def check_scope(self, sequence: Sequence, outer: list[_Flight]) -> None:
        """A loop's body, a branch or the program must wait for all that it starts."""
        flights = list(outer)
        self._check(sequence, flights)
        for flight in flights:
            if not any(flight is each for each in outer):
                raise self._error(f"nothing waits for event {flight.start.event}")

    def _check(self, thunk: Thunk, flights: list[_Flight]) -> None:
        if flights:
            self._check_apart(list(_own_accesses(thunk)), flights, stream=0)
        match thunk:
            case Sequence(children):
                for child in children:
                    self._check(child, flights)
            case While():
                self.check_scope(thunk.condition, flights)
                self.check_scope(thunk.body, flights)
            case Conditional():
                for branch in thunk.branches:
                    self.check_scope(branch, flights)
            case AsyncStart():
                self._start(thunk, flights)
            case AsyncDone(event):
                self._wait(event, flights)

    def _start(self, start: AsyncStart, flights: list[_Flight]) -> None:
        body = list(walk(start.body))
        if start.stream < 1 or any(isinstance(each, AsyncStart | AsyncDone) for each in body):
            raise self._error(f"event {start.event} is not of plain work on a side stream")
        if any(flight.start.event == start.event for flight in flights):
            raise self._error(f"event {start.event} is recorded again before it is waited for")
        accesses = [access for each in body for access in _own_accesses(each)]
        self._check_apart(accesses, flights, start.stream)
        flights.append(_Flight(start, accesses))

    @staticmethod
    def _wait(event: int, flights: list[_Flight]) -> None:
        """An event stands for all the earlier work of its stream too."""
        for i, flight in enumerate(flights):
            if flight.start.event == event:
                stream = flight.start.stream
                flights[: i + 1] = [each for each in flights[:i] if each.start.stream != stream]
                return

    def _check_apart(self, accesses: list[_Access], flights: list[_Flight], stream: int) -> None:
        for flight in flights:
            if flight.start.stream == stream:
                continue
            for access in accesses:
                for other in flight.accesses:
                    if (access.is_write or other.is_write) and self._overlap(access, other):
                        raise self._error(
                            f"stream {stream} {_verb(access)} while stream {flight.start.stream} "
                            f"{_verb(other)}, with no wait for event {flight.start.event}"
                        )

    def _overlap(self, one: _Access, other: _Access) -> bool:
        a, b = self.executable.buffers[one.buffer], self.executable.buffers[other.buffer]
        end = min(a.offset + a.size, b.offset + b.size)
        return a.allocation == b.allocation and max(a.offset, b.offset) < end

    def _error(self, problem: str) -> RaceError:
        return RaceError(f"the plan of {self.executable.name} has a race: {problem}")


def _verb(access: _Access) -> str:
    return f"{'writes' if access.is_write else 'reads'} buffer {access.buffer}"
