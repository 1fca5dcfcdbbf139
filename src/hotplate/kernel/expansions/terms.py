"""Expressions with operators, so that an expansion reads as its formula."""

from __future__ import annotations

from typing import Any

from hotplate.ir.types import PRED, DType
from hotplate.kernel.expressions import Expr, Expressions


class Term:
    """An expression and its maker. A Python number takes the type of the term that it meets."""

    __slots__ = ("dtype", "expr", "expressions")

    def __init__(self, expressions: Expressions, expr: Expr) -> None:
        self.expressions = expressions
        self.expr = expr
        self.dtype = expr.dtype

    def like(self, other: Term | float) -> Term:
        if isinstance(other, Term):
            return other
        return Term(self.expressions, self.expressions.constant(self.dtype, other))

    def apply(
        self, op: str, *others: Term | float, dtype: DType | None = None, attr: Any = None
    ) -> Term:
        args = (self.expr, *(self.like(other).expr for other in others))
        return Term(self.expressions, self.expressions.make(op, dtype or self.dtype, args, attr))

    def to(self, dtype: DType) -> Term:
        return self if dtype is self.dtype else self.apply("convert", dtype=dtype)

    def view(self, dtype: DType) -> Term:
        return self if dtype is self.dtype else self.apply("bitcast", dtype=dtype)

    def replaced(self, condition: Term, other: Term | float) -> Term:
        """`other` where `condition` holds, and this term elsewhere."""
        return condition.apply("select", self.like(other), self, dtype=self.dtype)

    def compare(self, direction: str, other: Term | float) -> Term:
        return self.apply("compare", other, dtype=PRED, attr=(direction, False))

    def eq(self, other: Term | float) -> Term:
        return self.compare("EQ", other)

    def __lt__(self, other: Term | float) -> Term:
        return self.compare("LT", other)

    def __gt__(self, other: Term | float) -> Term:
        return self.compare("GT", other)

    def __add__(self, other: Term | float) -> Term:
        return self.apply("add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self.apply("subtract", other)

    def __mul__(self, other: Term | float) -> Term:
        return self.apply("multiply", other)

    def __and__(self, other: Term | int) -> Term:
        return self.apply("and", other)

    def __or__(self, other: Term | int) -> Term:
        return self.apply("or", other)

    def __xor__(self, other: Term | int) -> Term:
        return self.apply("xor", other)

    def __lshift__(self, count: int) -> Term:
        return self.apply("shift-left", count)

    def __rshift__(self, count: int) -> Term:
        kind = "arithmetic" if self.dtype.kind == "signed" else "logical"
        return self.apply(f"shift-right-{kind}", count)
