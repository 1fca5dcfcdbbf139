"""Operations that no back end has an instruction for, written over plainer expressions.

A narrow value is carried as its bits, so an expansion begins or ends with a `bitcast` from or to
the unsigned integer of its size. An expansion may hold plain converts, but none that needs another.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hotplate.ir.types import F32, F64, DType
from hotplate.kernel.expansions.conversions import convert, reduce_precision
from hotplate.kernel.expansions.terms import Term
from hotplate.kernel.expansions.threefry import threefry
from hotplate.kernel.expressions import Expr, Expressions


def is_narrow(dtype: DType) -> bool:
    """Whether a type has no arithmetic of its own."""
    return (dtype is not F32 and dtype is not F64) if dtype.is_float else 1 < dtype.bits < 8


def expand(
    expressions: Expressions, op: str, dtype: DType, args: Sequence[Expr], attr: Any = None
) -> tuple[Expr, ...] | None:
    """An operation's results in plainer terms, or None if it is plain already.

    f16 and bf16 are expanded too: a back end that has them should convert those itself.
    """
    terms = [Term(expressions, arg) for arg in args]
    if op == "threefry":
        return tuple(word.expr for word in threefry(*terms))
    if op == "reduce-precision":
        return (reduce_precision(terms[0], *attr).expr,)
    if op == "convert" and (is_narrow(dtype) or is_narrow(args[0].dtype)):
        return (convert(terms[0], dtype).expr,)
    return None
