"""An executable's buffers and thunks, for people to read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from hotplate.ir.graph import SourceLine
from hotplate.plan import executable as e


def place(source: SourceLine | None) -> str:
    """`file:line`, or nothing if it is not known."""
    return f"{source.file}:{source.line}" if source and source.file else ""


def _remark(source: SourceLine | None) -> str:
    return f"  // {place(source)}" if place(source) else ""


def buffers_text(executable: e.Executable) -> str:
    """Each allocation, and the buffers that lie in it."""
    members = defaultdict(list)
    for number, buffer in enumerate(executable.buffers):
        span = f"[{buffer.offset}, {buffer.offset + buffer.size})"
        members[buffer.allocation].append(f"  b{number} {span}{_remark(buffer.source)}")
    results = {result.allocation: number for number, result in enumerate(executable.results)}
    lines = []
    for number, allocation in enumerate(executable.allocations):
        facts = [allocation.kind, f"{allocation.size} bytes"]
        if allocation.space:
            facts.append(f"memory space {allocation.space}")
        if number in results:
            facts.append(f"holds result {results[number]}")
        lines += [f"allocation {number}: {', '.join(facts)}", *members[number]]
    return "".join(f"{line}\n" for line in lines)


def thunk_name(thunk: e.Thunk) -> str:
    """What a thunk is called in listings and in traces."""
    match thunk:
        case e.Kernel():
            return thunk.name
        case e.Collective():
            return thunk.opcode
        case e.LibraryCall():
            return thunk.target
        case e.HostCallback():
            return "host-callback"
    return type(thunk).__name__.lower()


def thunks_text(executable: e.Executable) -> str:
    """The thunks in order, each with the buffers that it reads and writes."""
    return "".join(f"{line}\n" for line in _lines(executable.main))


def _buffers(numbers: Iterable[int]) -> str:
    return ", ".join(f"b{number}" for number in numbers)


def _block(title: str, body: e.Sequence) -> Iterator[str]:
    yield f"{title}:"
    yield from (f"  {line}" for line in _lines(body))


def _lines(thunk: e.Thunk) -> Iterator[str]:
    match thunk:
        case e.Sequence(thunks):
            for child in thunks:
                yield from _lines(child)
        case e.While(condition, predicate, body, trip_count, swaps):
            title = f"repeat {trip_count} times"
            if trip_count is None:
                yield from _block(f"while b{predicate}, after", condition)
                title = "do"
            swapping = "".join(f", swapping b{state} and b{spare}" for state, spare in swaps)
            yield from _block(title + swapping, body)
        case e.Conditional(index, branches):
            for number, branch in enumerate(branches):
                yield from _block(f"branch {number} of b{index}", branch)
        case e.AsyncStart(event, stream, body):
            yield from _block(f"start event {event} on stream {stream}", body)
        case e.AsyncDone(event):
            yield f"wait for event {event}"
        case e.Copy(source, destination):
            yield f"b{destination} = copy(b{source})"
        case _:
            call = f"{thunk_name(thunk)}({_buffers(thunk.reads)})"
            yield f"{_buffers(thunk.writes)} = {call}{_remark(thunk.source)}"
