"""Chooses what runs each library call and callback. Every library is imported at its first use."""

from __future__ import annotations

import functools
import os

from hotplate.ir.errors import UnsupportedError
from hotplate.ir.opcodes import SEED_TARGET
from hotplate.plan.executable import HostCallback, LibraryCall
from hotplate.runtime.encoding import Record, Site, encode, numbers
from hotplate.runtime.errors import RuntimeFailure, Status
from hotplate.runtime.library import HANDLER_SOURCES, callbacks
from hotplate.runtime.library.memory import Function, view


@encode.register(HostCallback)
def _host_callback(thunk: HostCallback, site: Site) -> Record:
    return _on_host(thunk, site, "python", callbacks.bind(thunk))


@encode.register(LibraryCall)
def _library_call(thunk: LibraryCall, site: Site) -> Record:
    if thunk.target.startswith("lapack_"):
        from hotplate.runtime.library import lapack

        try:
            return _on_host(thunk, site, "fortran", *lapack.bind(thunk))
        except lapack.MalformedCall as error:  # As with any handler, this fails when it is run.
            return Record(thunk, "python", function=functools.partial(_refuse, str(error)))
    if thunk.target == "hotplate_fft":
        from hotplate.runtime.library import fourier

        return _on_host(thunk, site, "python", fourier.bind(thunk))
    if thunk.target == SEED_TARGET:
        return _on_host(thunk, site, "python", _seed(thunk))
    if thunk.target == "dce_sink":  # It exists only so that its operands are computed.
        return Record(thunk, "python", function=lambda partition, addresses: None)
    for source in HANDLER_SOURCES:
        if (handler := source(thunk.target)) is not None:
            from hotplate.runtime.library import ffi

            return _on_host(thunk, site, "python", ffi.Call(thunk, handler))
    what = f"the custom call {thunk.target}, for which no typed FFI handler is registered"
    raise UnsupportedError(what, thunk.source)


def _refuse(message: str, partition: int, addresses: tuple[int, ...]) -> None:
    raise RuntimeFailure(Status.INVALID_ARGUMENT, message)


def _seed(thunk: LibraryCall) -> Function:
    (type_,) = thunk.result_types

    def fill(partition: int, addresses: tuple[int, ...]) -> None:
        view(addresses[-1], type_).data.cast("B")[:] = os.urandom(type_.nbytes)

    return fill


def _on_host(
    thunk: LibraryCall | HostCallback,
    site: Site,
    kind: str,
    function: int | Function,
    payload: bytes = b"",
) -> Record:
    buffers = thunk.reads + thunk.writes
    record = Record(thunk, kind, buffers, payload, function)
    if site.device.is_host:
        return record
    sizes = [type_.nbytes for type_ in thunk.operand_types + thunk.result_types]
    return Record(thunk, "on-host", buffers, numbers(len(thunk.reads), *sizes), 0, ([record],))
