"""The argument lists of the LAPACK routines, whose addresses come from SciPy.

The calls are JAX's `lapack_*_ffi`: matrices are column-major, and a routine that overwrites an
operand has it as a result too. An argument list is worked out once, when a program is loaded; the
core then calls the routine for each matrix of the batch, without Python.
"""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hotplate.ir import configs
from hotplate.ir.errors import UnsupportedError
from hotplate.ir.types import C64, C128, F32, F64, S32, ArrayType, DType
from hotplate.plan.executable import LibraryCall
from hotplate.runtime.library.extensions import scipy_extension
from hotplate.runtime.library.memory import capsule_pointer

_TYPES = {"s": (F32, F32), "d": (F64, F64), "c": (C64, F32), "z": (C128, F64)}
_ARGUMENT = struct.Struct("iiq16s")  # FortranArgument, in csrc/thunks/library.c
_CONSTANT, _BUFFER, _WORKSPACE = range(3)
_LARGEST_INTEGER = 2**31 - 1
_SMALLEST_PARALLEL_WORK = 1 << 12
_SELF_THREADED_SIZE = 96
"""LAPACK starts threads of its own on matrices larger than this."""


class MalformedCall(Exception):
    pass


class Buffer(NamedTuple):
    position: int
    type: ArrayType


class Work(NamedTuple):
    """Temporary memory. Without a size, the routine is asked, and the size is passed next."""

    dtype: DType
    size: int | None = None


Argument: TypeAlias = Buffer | Work | int | str | np.generic


class Call:
    """What an argument list is written in terms of. The first operand is `m` by `n`."""

    def __init__(self, thunk: LibraryCall, prefix: str) -> None:
        buffers = [Buffer(*pair) for pair in enumerate(thunk.operand_types + thunk.result_types)]
        self.operands, self.results = buffers[: len(thunk.reads)], buffers[len(thunk.reads) :]
        self.config = configs.decode(thunk.config)
        self.dtype, self.real = _TYPES[prefix]
        self.is_complex = self.dtype is not self.real
        self.m, self.n = (1, *thunk.operand_types[0].shape)[-2:]
        if thunk.operand_types[0].dtype is not self.dtype or thunk.writes[0] not in thunk.reads:
            raise ValueError
        self.work = Work(self.dtype)
        self.unused_info = Work(S32, 1)

    def letter(self, name: str) -> str:
        return chr(self.config[name])

    def real_work(self, count: int) -> list[Argument]:
        """The extra workspace that only the complex routines take."""
        return [Work(self.real, count)] if self.is_complex else []


def _matrix(buffer: Buffer) -> list[Argument]:
    """A matrix and its leading dimension."""
    return [buffer, max(buffer.type.shape[-2], 1)]


def _potrf(c: Call) -> list[Argument]:
    a, info = c.results
    return [c.letter("uplo"), c.n, *_matrix(a), info]


def _trsm(c: Call) -> list[Argument]:
    (b,) = c.results
    letters = map(c.letter, ("side", "uplo", "trans_x", "diag"))
    one = c.dtype.numpy.type(1)
    return [*letters, *b.type.shape[-2:], one, *_matrix(c.operands[0]), *_matrix(b)]


def _getrf(c: Call) -> list[Argument]:
    a, pivots, info = c.results
    return [c.m, c.n, *_matrix(a), pivots, info]


def _geqrf(c: Call) -> list[Argument]:
    a, taus = c.results
    return [c.m, c.n, *_matrix(a), taus, c.work, c.unused_info]


def _geqp3(c: Call) -> list[Argument]:
    a, pivots, taus = c.results
    return [c.m, c.n, *_matrix(a), pivots, taus, c.work, *c.real_work(2 * c.n), c.unused_info]


def _orgqr(c: Call) -> list[Argument]:
    (a,), taus = c.results, c.operands[1]
    return [c.m, c.n, taus.type.shape[-1], *_matrix(a), taus, c.work, c.unused_info]


def _ormqr(c: Call) -> list[Argument]:
    (a, other), taus = c.results, c.operands[1]
    side = "L" if c.config["left"] else "R"
    transpose = ("C" if c.is_complex else "T") if c.config["transpose"] else "N"
    sizes = [*other.type.shape[-2:], taus.type.shape[-1]]
    return [side, transpose, *sizes, *_matrix(a), taus, *_matrix(other), c.work, c.unused_info]


def _syevd(c: Call) -> list[Argument]:
    a, values, info = c.results
    work = [c.work, *([Work(c.real)] if c.is_complex else []), Work(S32)]
    return [c.letter("mode"), c.letter("uplo"), c.n, *_matrix(a), values, *work, info]


def _singular_values(c: Call) -> list[Argument]:
    a, values, u, vt, _ = c.results
    return [c.m, c.n, *_matrix(a), values, *_matrix(u), *_matrix(vt), c.work]


def _gesdd(c: Call) -> list[Argument]:
    small, large = sorted((c.m, c.n))
    with_vectors = small * max(5 * small + 7, 2 * large + 2 * small + 1)
    work = c.real_work(7 * small if c.letter("mode") == "N" else with_vectors)
    return [c.letter("mode"), *_singular_values(c), *work, Work(S32, 8 * small), c.results[-1]]


def _gesvd(c: Call) -> list[Argument]:
    mode, work = c.letter("mode"), c.real_work(5 * min(c.m, c.n))
    return [mode, mode, *_singular_values(c), *work, c.results[-1]]


def _geev(c: Call) -> list[Argument]:
    a, *values, left, right, info = c.results
    letters = map(c.letter, ("compute_left", "compute_right"))
    vectors = [*_matrix(left), *_matrix(right)]
    return [*letters, c.n, *_matrix(a), *values, *vectors, c.work, *c.real_work(2 * c.n), info]


def _gees(c: Call) -> list[Argument]:
    a, vectors, *values, selected, info = c.results
    unsorted: list[Argument] = ["N", 0]  # So the function that selects is never called.
    outputs = [*_matrix(a), selected, *values, *_matrix(vectors)]
    work = [c.work, *c.real_work(c.n), Work(S32, c.n)]
    return [c.letter("mode"), *unsorted, c.n, *outputs, *work, info]


def _gehrd(c: Call) -> list[Argument]:
    a, taus, info = c.results
    return [c.n, int(c.config["low"]), int(c.config["high"]), *_matrix(a), taus, c.work, info]


def _sytrd(c: Call) -> list[Argument]:
    a, *vectors, info = c.results
    return [c.letter("uplo"), c.n, *_matrix(a), *vectors, c.work, info]


def _gtsv(c: Call) -> list[Argument]:
    lower, diagonal, upper, b, info = c.results
    return [*b.type.shape[-2:], lower, diagonal, upper, *_matrix(b), info]


_ROUTINES: dict[str, Callable[[Call], list[Argument]]] = {
    "gees": _gees, "geev": _geev, "gehrd": _gehrd, "geqp3": _geqp3, "geqrf": _geqrf,
    "gesdd": _gesdd, "gesvd": _gesvd, "getrf": _getrf, "gtsv": _gtsv, "heevd": _syevd,
    "hetrd": _sytrd, "orgqr": _orgqr, "ormqr": _ormqr, "potrf": _potrf, "syevd": _syevd,
    "sytrd": _sytrd, "trsm": _trsm, "ungqr": _orgqr, "unmqr": _ormqr,
}  # fmt: skip


def bind(thunk: LibraryCall) -> tuple[int, bytes]:
    """The address of a routine, and the payload that tells the core how to call it."""
    name = thunk.target.removeprefix("lapack_").removesuffix("_ffi")
    library = scipy_extension(
        f"scipy.linalg.cython_{'blas' if name.endswith('trsm') else 'lapack'}"
    )
    capsule = library.__pyx_capi__.get(name) if library else None
    if capsule is None or name[1:] not in _ROUTINES or not thunk.target.endswith("_ffi"):
        raise UnsupportedError(f"the custom call {thunk.target}", thunk.source)
    address = capsule_pointer(capsule)
    try:
        arguments = _with_work_sizes(address, _ROUTINES[name[1:]](Call(thunk, name[0])))
    except (ValueError, LookupError):
        raise MalformedCall(f"{thunk.target} cannot take these arrays and attributes") from None

    matrices = max(thunk.operand_types, key=lambda type_: type_.rank)
    batch, size = math.prod(matrices.shape[:-2]), max(matrices.shape[-2:])
    records, workspace = [], 0
    for x in arguments:
        if isinstance(x, Buffer):
            records.append(_ARGUMENT.pack(_BUFFER, x.position, x.type.nbytes // (batch or 1), b""))
        elif isinstance(x, Work):
            records.append(_ARGUMENT.pack(_WORKSPACE, 0, workspace, b""))
            workspace += -(-(x.size or 1) * x.dtype.itemsize // 64) * 64
        else:
            records.append(_ARGUMENT.pack(_CONSTANT, 0, 0, _bytes(x)))
    is_serial = size <= _SELF_THREADED_SIZE or name.endswith("gtsv")
    parallel = batch > 1 and matrices.size >= _SMALLEST_PARALLEL_WORK and is_serial
    return address, struct.pack("4q", batch, workspace, parallel, len(records)) + b"".join(records)


def _bytes(constant: int | str | np.generic) -> bytes:
    if isinstance(constant, str):
        return constant.encode()
    if isinstance(constant, int) and constant > _LARGEST_INTEGER:
        raise UnsupportedError("a matrix too large for LAPACK's 32-bit integers")
    return (np.int32(constant) if isinstance(constant, int) else constant).tobytes()


def _with_work_sizes(address: int, arguments: list[Argument]) -> list[Argument]:
    """Given a size of -1, a routine only writes the size that it wants into its workspace."""
    if not any(isinstance(x, Work) and x.size is None for x in arguments):
        return arguments
    cells: list[Any] = []
    pointers = []
    for x in arguments:
        contents = b"" if isinstance(x, Buffer | Work) else _bytes(x)
        cells.append(ctypes.create_string_buffer(contents, 16))
        pointers.append(cells[-1])
        if isinstance(x, Work) and x.size is None:
            pointers.append(ctypes.create_string_buffer(_bytes(-1)))
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(pointers))(address)(*pointers)
    sized: list[Argument] = []
    for x, cell in zip(arguments, cells):
        if isinstance(x, Work) and x.size is None:
            # The answer is a float, which may have been rounded down.
            count = math.ceil(float(np.frombuffer(cell, x.dtype.numpy)[0].real) * (1 + 2**-22)) or 1
            sized += [Work(x.dtype, count), count]
        else:
            sized.append(x)
    return sized
