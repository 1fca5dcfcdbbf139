"""Failures as they cross between Python and the core, which has a status code and a message."""

from __future__ import annotations

import heapq
from enum import IntEnum
from typing import TYPE_CHECKING

from hotplate.ir.errors import CompileError, UnsupportedError, describe_origin
from hotplate.plan.saved import SavedFormError
from hotplate.settings import SettingsError

if TYPE_CHECKING:
    from hotplate.plan.executable import Executable

REPORTED_BUFFERS = 8

Status = IntEnum(
    "Status",
    "CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS "
    "PERMISSION_DENIED RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED "
    "INTERNAL UNAVAILABLE DATA_LOSS UNAUTHENTICATED",
)


class RuntimeFailure(RuntimeError):
    """A failure with a status code, which reaches a user of JAX as a `JaxRuntimeError`."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(status, message)
        self.status = status
        self.message = message

    def __str__(self) -> str:
        return f"{self.status.name}: {self.message}"


_EXPECTED: tuple[tuple[type[BaseException], Status], ...] = (
    (UnsupportedError, Status.UNIMPLEMENTED),
    (CompileError, Status.INVALID_ARGUMENT),
    (SavedFormError, Status.INVALID_ARGUMENT),
    (SettingsError, Status.INVALID_ARGUMENT),
    (MemoryError, Status.RESOURCE_EXHAUSTED),
    (KeyboardInterrupt, Status.CANCELLED),
)


def exception_of(status: int, message: bytes) -> RuntimeFailure:
    return RuntimeFailure(Status(status), message.decode(errors="replace"))


def status_of(error: BaseException) -> tuple[int, bytes]:
    """An exception that nobody expected keeps its traceback."""
    if isinstance(error, RuntimeFailure):
        return error.status, _for_c(error.message)
    for kind, status in _EXPECTED:
        if isinstance(error, kind):
            return status, _for_c(str(error) or kind.__name__)
    import traceback

    return Status.INTERNAL, _for_c("".join(traceback.format_exception(error)).rstrip())


def memory_report(executable: Executable) -> bytes:
    """What an executable that ran out of memory needs, and for which lines."""
    needs: dict[str, int] = {}
    kinds = [f"{'host ' if each.space else ''}{each.kind}" for each in executable.allocations]
    for kind, allocation in zip(kinds, executable.allocations):
        needs[kind] = needs.get(kind, 0) + allocation.size
    totals = ", ".join(f"{kind} {format_size(size)}" for kind, size in needs.items() if size)
    lines = [f"{executable.name} needs: {totals}. Its largest buffers:"]
    for buffer in heapq.nlargest(REPORTED_BUFFERS, executable.buffers, key=lambda each: each.size):
        origin = describe_origin(buffer.source)
        lines.append(f"  {format_size(buffer.size):>10}  {kinds[buffer.allocation]}{origin}")
    return _for_c("\n".join(lines))


def format_size(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 5)
    return f"{size / 1024**power:.1f} {'KMGTP'[power - 1]}iB" if power else f"{size} B"


def _for_c(message: str) -> bytes:
    return message.replace("\0", "\\0").encode(errors="backslashreplace")
