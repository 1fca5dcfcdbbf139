"""The structures of XLA's foreign function interface, as far as a caller needs them."""

from __future__ import annotations

import ctypes
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

ARRAY, DICTIONARY, SCALAR, STRING = 1, 2, 3, 4
BUFFER = 1
STAGES = ("instantiate", "prepare", "initialize", "execute")
API_VERSION = (0, 3)

_DTYPE_ORDER = """pred s8 s16 s32 s64 u8 u16 u32 u64 f16 f32 f64 - - c64 bf16 token c128 f8e5m2
    f8e4m3fn s4 u4 f8e4m3b11fnuz f8e5m2fnuz f8e4m3fnuz s2 u2 f8e4m3 f8e3m4 - - f4e2m1fn f8e8m0fnu"""
DTYPE_CODES = {name: code for code, name in enumerate(_DTYPE_ORDER.split(), 1)}

FUNCTIONS = (
    "error_create", "error_details", "error_destroy", "handler_register", "stream_get",
    "type_register", "context_get", "state_set", "state_get", "memory_allocate", "memory_free",
    "pool_schedule", "pool_threads", "future_create", "future_set_available", "future_set_error",
    "run_id", "device_ordinal", "find_extension", "custom_options",
)  # fmt: skip
Function = ctypes.CFUNCTYPE(c_void_p, c_void_p)
"""Every function and handler takes the address of a structure, and returns an error or NULL."""


def _plain(**fields: Any) -> Any:
    return type("Plain", (ctypes.Structure,), {"_fields_": list(fields.items())})


def _versioned(**fields: Any) -> Any:
    """A structure that opens with its own size, which `new` fills in, and a list of extensions."""
    return _plain(struct_size=c_size_t, extensions=c_void_p, **fields)


def new(structure: Any, *fields: Any) -> Any:
    return structure(ctypes.sizeof(structure), None, *fields)


ByteSpan = _plain(data=c_char_p, size=c_size_t)
Scalar = _plain(dtype=c_int, value=c_char_p)
Array = _plain(dtype=c_int, size=c_size_t, data=c_char_p)
Buffer = _versioned(dtype=c_int, data=c_void_p, rank=c_int64, dimensions=c_void_p)
Buffers = _versioned(size=c_int64, kinds=c_void_p, buffers=c_void_p)
Attributes = _versioned(size=c_int64, kinds=c_void_p, names=c_void_p, values=c_void_p)
Version = _versioned(major=c_int, minor=c_int)
Api = _versioned(version=Version, internal=c_void_p, **dict.fromkeys(FUNCTIONS, Function))
CallFrame = _versioned(
    api=c_void_p,
    context=c_void_p,
    stage=c_int,
    operands=Buffers,
    results=Buffers,
    attributes=Attributes,
    future=c_void_p,
)

ErrorCreate = _versioned(message=c_char_p, code=c_int)
ErrorDetails = _versioned(error=c_void_p, message=c_char_p, code=c_int)
ErrorDestroy = _versioned(error=c_void_p)
State = _versioned(context=c_void_p, stage=c_int, type_id=c_void_p, state=c_void_p)
Allocate = _versioned(context=c_void_p, size=c_size_t, alignment=c_size_t, data=c_void_p)
Free = _versioned(context=c_void_p, size=c_size_t, data=c_void_p)
Schedule = _versioned(context=c_void_p, task=ctypes.CFUNCTYPE(None, c_void_p), data=c_void_p)
Threads = _versioned(context=c_void_p, count=ctypes.POINTER(c_int64))
FutureCreate = _versioned(future=c_void_p)
FutureError = _versioned(future=c_void_p, error=c_void_p)
DeviceOrdinal = _versioned(context=c_void_p, ordinal=c_int)
