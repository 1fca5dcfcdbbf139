"""Calls a handler written for `jax.ffi`, and gives it the services that it may call back.

A handler sees errors, futures and its own invocation as opaque handles, which here are keys of one
table. Tasks that it schedules run at once, on the calling thread.
"""

from __future__ import annotations

import ctypes
import itertools
import queue
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from hotplate.ir import configs
from hotplate.ir.errors import CompileError, describe_origin
from hotplate.ir.types import ArrayType, from_numpy
from hotplate.plan.executable import LibraryCall
from hotplate.runtime.errors import RuntimeFailure, Status
from hotplate.runtime.library import ffi_types as c
from hotplate.runtime.library.memory import capsule_pointer

_objects: dict[int, Any] = {}
_keys = itertools.count(1)


class _Error(NamedTuple):
    message: bytes
    code: int


class _Invocation(NamedTuple):
    partition: int
    states: dict[int, int]
    """What each stage has stored."""
    allocations: dict[int, Any]


def _handle(value: Any) -> int:
    key = next(_keys)
    _objects[key] = value
    return key


class _Arena(list[Any]):
    """Keeps alive whatever a structure points at."""

    def address(self, value: Any) -> int:
        self.append(value)
        return ctypes.addressof(value)

    def array(self, element: Any, values: Iterable[Any]) -> int:
        values = list(values)
        return self.address((element * len(values))(*values))

    def pointers(self, values: Iterable[Any]) -> int:
        return self.array(ctypes.c_void_p, map(self.address, values))


def _attributes(arena: _Arena, attributes: Mapping[str, Any]) -> Any:
    names = sorted(name.encode() for name in attributes)  # Handlers search them by bisection.
    typed = [_attribute(arena, attributes[name.decode()]) for name in names]
    return c.new(
        c.Attributes,
        len(names),
        arena.array(ctypes.c_int, [kind for kind, _ in typed]),
        arena.pointers(c.ByteSpan(name, len(name)) for name in names),
        arena.pointers(value for _, value in typed),
    )


def _attribute(arena: _Arena, value: Any) -> tuple[int, Any]:
    if isinstance(value, dict):
        return c.DICTIONARY, _attributes(arena, value)
    if isinstance(value, bytes):
        return c.STRING, c.ByteSpan(value, len(value))
    code = c.DTYPE_CODES[from_numpy(value.dtype).name]
    if value.ndim:
        return c.ARRAY, c.Array(code, value.size, value.tobytes())
    return c.SCALAR, c.Scalar(code, value.tobytes())


def _buffers(arena: _Arena, types: Sequence[ArrayType], addresses: Iterable[int]) -> Any:
    buffers = [
        c.new(
            c.Buffer, c.DTYPE_CODES[t.dtype.name], at, t.rank, arena.array(ctypes.c_int64, t.shape)
        )
        for t, at in zip(types, addresses)
    ]
    kinds = arena.array(ctypes.c_int, [c.BUFFER] * len(buffers))
    return c.new(c.Buffers, len(buffers), kinds, arena.pointers(buffers))


class Call:
    """One call site. It is instantiated once; every run goes through the other stages."""

    def __init__(self, thunk: LibraryCall, handler: Any) -> None:
        self._thunk = thunk
        self._capsules = handler if isinstance(handler, dict) else {"execute": handler}
        self._stages = {
            stage: c.Function(capsule_pointer(self._capsules[name]))
            for stage, name in enumerate(c.STAGES)
            if name in self._capsules
        }
        self._arena = _Arena()
        try:
            self._attributes = _attributes(self._arena, configs.decode(thunk.config))
        except ValueError as error:
            raise CompileError(f"{thunk.target}{describe_origin(thunk.source)}: {error}") from None
        self._states: dict[int, int] = {}
        if 0 in self._stages:
            nowhere = (0,) * len(thunk.reads + thunk.writes)
            self._run(0, _Invocation(0, self._states, {}), nowhere)

    def __call__(self, partition: int, addresses: tuple[int, ...]) -> None:
        invocation = _Invocation(partition, dict(self._states), {})
        for stage in self._stages:
            if stage:
                self._run(stage, invocation, addresses)

    def _run(self, stage: int, invocation: _Invocation, addresses: tuple[int, ...]) -> None:
        thunk, arena, context = self._thunk, _Arena(), _handle(invocation)
        frame = c.new(
            c.CallFrame,
            ctypes.addressof(_API),
            context,
            stage,
            _buffers(arena, thunk.operand_types, addresses),
            _buffers(arena, thunk.result_types, addresses[len(thunk.reads) :]),
            self._attributes,
        )
        frame.struct_size = c.CallFrame.future.offset  # Handlers insist on this historical size.
        failure = self._stages[stage](ctypes.addressof(frame))
        if frame.future:
            failure = _objects[frame.future].get() or failure
            del _objects[frame.future]
        del _objects[context]
        if failure:
            message, code = _objects.pop(failure)
            status = Status(code) if 1 <= code <= len(Status) else Status.UNKNOWN
            raise RuntimeFailure(status, message.decode(errors="replace"))


def _error_details(args: Any) -> None:
    args.message, code = _objects[args.error]
    if args.struct_size > c.ErrorDetails.code.offset:
        args.code = code


def _error_destroy(args: Any) -> None:
    del _objects[args.error]


def _state_set(args: Any) -> None:
    _objects[args.context].states[args.stage] = args.state


def _state_get(args: Any) -> int | None:
    args.state = _objects[args.context].states.get(args.stage)
    return None if args.state else _handle(_Error(b"no state was set", Status.NOT_FOUND))


def _allocate(args: Any) -> int | None:
    alignment = max(args.alignment, 64)
    try:
        memory = ctypes.create_string_buffer(args.size + alignment)
    except (MemoryError, OverflowError):
        return _handle(_Error(b"out of memory", Status.RESOURCE_EXHAUSTED))
    args.data = -(-ctypes.addressof(memory) // alignment) * alignment
    _objects[args.context].allocations[args.data] = memory
    return None


def _free(args: Any) -> None:
    _objects[args.context].allocations.pop(args.data, None)


def _threads(args: Any) -> None:
    args.count[0] = 1


def _future_create(args: Any) -> None:
    args.future = _handle(queue.SimpleQueue())


def _device_ordinal(args: Any) -> None:
    args.ordinal = _objects[args.context].partition


_SERVICES: dict[str, tuple[Any, Callable[[Any], int | None]]] = {
    "error_create": (c.ErrorCreate, lambda args: _handle(_Error(args.message, args.code))),
    "error_details": (c.ErrorDetails, _error_details),
    "error_destroy": (c.ErrorDestroy, _error_destroy),
    "state_set": (c.State, _state_set),
    "state_get": (c.State, _state_get),
    "memory_allocate": (c.Allocate, _allocate),
    "memory_free": (c.Free, _free),
    "pool_schedule": (c.Schedule, lambda args: args.task(args.data)),
    "pool_threads": (c.Threads, _threads),
    "future_create": (c.FutureCreate, _future_create),
    "future_set_available": (c.FutureCreate, lambda args: _objects[args.future].put(None)),
    "future_set_error": (c.FutureError, lambda args: _objects[args.future].put(args.error)),
    "device_ordinal": (c.DeviceOrdinal, _device_ordinal),
}


def _service(name: str) -> Any:
    if name not in _SERVICES:
        refusal = _Error(f"hotplate's FFI lacks {name}".encode(), Status.UNIMPLEMENTED)
        return c.Function(lambda address: _handle(refusal))
    structure, function = _SERVICES[name]
    return c.Function(lambda address: function(structure.from_address(address)))


_API = c.new(c.Api, c.new(c.Version, *c.API_VERSION), None, *map(_service, c.FUNCTIONS))
