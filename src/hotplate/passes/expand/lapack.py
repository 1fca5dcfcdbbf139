"""Fits JAX's `lapack_*_ffi` calls to the Fortran routines, which the runtime calls as they are."""

from __future__ import annotations

from collections.abc import Callable

from hotplate.ir.builder import COMPONENT_TYPE, Builder
from hotplate.ir.graph import Op
from hotplate.ir.rewriting import Replacement, with_attrs
from hotplate.ir.types import ArrayType, TupleType, leaves
from hotplate.passes.expand.factorisations import unrolled_lu
from hotplate.passes.expand.matrices import ROWS

_OVERWRITTEN = {
    "geev": (), "geqp3": (0, 1), "gtsv": (0, 1, 2, 3), "ormqr": (2,), "trsm": (1,), "unmqr": (2,),
}  # fmt: skip
"""The operands that become a call's first results. For any other routine it is just the first."""
_NOT_FINITE = -4
"""What `info` says of a matrix with a NaN or an infinity."""


def expand_custom_call(b: Builder, op: Op) -> Replacement:
    target = op.attrs["custom_call_target"]
    if target == "hotplate_lu":
        return unrolled_lu(b, *op.operands)
    if not target.startswith("lapack_"):
        return None
    routine, types = target[len("lapack_s") :].removesuffix("_ffi"), leaves(op.type)
    overwritten = _OVERWRITTEN.get(routine, (0,))
    if [x.array for i, x in enumerate(op.operands) if i in overwritten] != [
        *types[: len(overwritten)]
    ]:
        return None  # The runtime will say that the call is malformed.
    op = with_attrs(op, aliases=tuple(enumerate(overwritten)))
    return _ADAPTERS[routine](b, op) if routine in _ADAPTERS and op.operands else b.insert(op)


def _finite_only(b: Builder, op: Op) -> list[Op]:
    """An iterative routine may never return from a NaN, so it gets zeros and we report failure."""
    (a,) = op.operands
    parts = [b.unary("real", a), b.unary("imag", a)]
    finite = b.binary("and", *[b.unary("is-finite", part) for part in parts])
    rank = len(a.shape)
    good = b.reduce_with("and", finite, True, [rank - 2, rank - 1])
    safe = b.select(b.broadcast(good, a.shape, range(rank - 2)), a, b.full_like(a, 0))
    *results, info = b.unpack(b.insert(op.with_operands([safe])))
    return [*results, b.select(good, info, b.full_like(info, _NOT_FINITE))]


def _with_scratch_copy(op: Op, types: list[ArrayType]) -> Op:
    """The same call with a first result that is its first operand, which the routine overwrites."""
    aliases = ((0, 0), *[(result + 1, operand) for result, operand in op.attrs.get("aliases", ())])
    type_ = TupleType((op.operands[0].array, *types))
    return Op(op.opcode, op.operands, type_, {**op.attrs, "aliases": aliases}, op.location)


def _apply_reflectors(b: Builder, op: Op) -> list[Op]:
    return b.unpack(b.insert(_with_scratch_copy(op, list(leaves(op.type)))))[1:]


def _eigenvectors(b: Builder, op: Op) -> list[Op]:
    types = list(leaves(op.type))
    if op.operands[0].dtype in COMPONENT_TYPE:
        return _finite_only(b, _with_scratch_copy(op, types))[1:]
    types[2:4] = [op.operands[0].array] * 2
    _, real, imaginary, left, right, info = _finite_only(b, _with_scratch_copy(op, types))
    return [real, imaginary, _unpack(b, left, imaginary), _unpack(b, right, imaginary), info]


def _unpack(b: Builder, vectors: Op, imaginary: Op) -> Op:
    """For a conjugate pair of eigenvalues, LAPACK stores a real and then an imaginary vector."""
    axis = len(vectors.shape) + ROWS  # The memory is column-major, so each of our rows is a vector.

    def shifted(by: int) -> Op:
        padding = [(-by, by, 0) if d == axis else (0, 0, 0) for d in range(axis + 2)]
        return b.pad(vectors, b.constant(0, vectors.dtype), padding)

    sign, zero = b.broadcast(imaginary, vectors.shape, range(axis + 1)), b.full_like(vectors, 0)
    first, second = b.compare("GT", sign, zero), b.compare("LT", sign, zero)
    return b.binary(
        "complex",
        b.select(second, shifted(-1), vectors),
        b.select(first, shifted(1), b.select(second, b.unary("negate", vectors), zero)),
    )


def _tridiagonal_solve(b: Builder, op: Op) -> list[Op]:
    """JAX's lower diagonal starts with an element that LAPACK does not expect."""
    lower, *others = op.operands
    padding = [(0, 0, 0)] * (len(lower.shape) - 1) + [(-1, 1, 0)]
    shifted = b.pad(lower, b.constant(0, lower.dtype), padding)
    return b.unpack(b.insert(op.with_operands([shifted, *others])))


_ADAPTERS: dict[str, Callable[[Builder, Op], list[Op]]] = {
    "gees": _finite_only,
    "geev": _eigenvectors,
    "gesdd": _finite_only,
    "gesvd": _finite_only,
    "gtsv": _tridiagonal_solve,
    "ormqr": _apply_reflectors,
    "unmqr": _apply_reflectors,
}
