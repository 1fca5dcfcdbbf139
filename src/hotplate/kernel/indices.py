"""Index arithmetic: sums of terms with known bounds, which most divisions leave exact."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from hotplate.ir.types import PRED, S64
from hotplate.kernel.expressions import Axis, Expr, Expressions, value_of

Index: TypeAlias = tuple[tuple[tuple[Expr, int], ...], int]
"""Terms with their coefficients, oldest first, and a constant."""

ZERO: Index = ((), 0)


def fixed(value: int) -> Index:
    return ((), value)


def shifted(index: Index, amount: int) -> Index:
    return (index[0], index[1] + amount)


class Indexing:
    """Makes indices. Equal indices are equal tuples."""

    def __init__(self, expressions: Expressions) -> None:
        self._expressions = expressions
        self._terms: dict[Expr, tuple[int, int, int]] = {}  # age, least and greatest value
        self._divisions: dict[Expr, tuple[Expr, Index]] = {}  # modulo: quotient and dividend

    def term(self, value: Expr, low: int, high: int) -> Index:
        """An s64 value that is known to lie in [low, high]."""
        if low == high:
            return fixed(low)
        self._terms.setdefault(value, (len(self._terms), low, high))
        return (((value, 1),), 0)

    def along(self, axis: Axis) -> Index:
        return self.term(axis, 0, value_of(axis.extent) - 1)

    def combine(self, indices: Iterable[Index], scales: Iterable[int], offset: int = 0) -> Index:
        """The sum of scaled indices."""
        sums: dict[Expr, int] = {}
        for (terms, constant), scale in zip(indices, scales):
            offset += constant * scale
            for term, coefficient in terms:
                sums[term] = sums.get(term, 0) + coefficient * scale
        if self._divisions:
            offset += self._undo_divisions(sums)
        kept = [item for item in sums.items() if item[1]]
        if len(kept) > 1:
            kept.sort(key=lambda item: self._terms[item[0]])
        return (tuple(kept), offset)

    def _undo_divisions(self, sums: dict[Expr, int]) -> int:
        """Rewrites x // d * d + x % d as x, in place. Returns the constant that this adds."""
        offset, changed = 0, True
        while changed:
            changed = False
            for term, scale in list(sums.items()):
                if scale and term in self._divisions and sums[term] == scale:
                    quotient, (terms, constant) = self._divisions[term]
                    if sums.get(quotient) == scale * term.attr:
                        sums[term] = sums[quotient] = 0
                        offset += constant * scale
                        for inner, coefficient in terms:
                            sums[inner] = sums.get(inner, 0) + coefficient * scale
                        changed = True
        return offset

    def bounds(self, index: Index) -> tuple[int, int]:
        low = high = index[1]
        for term, coefficient in index[0]:
            _, least, greatest = self._terms[term]
            low += coefficient * (least if coefficient > 0 else greatest)
            high += coefficient * (greatest if coefficient > 0 else least)
        return low, high

    def divide(self, index: Index, divisor: int) -> tuple[Index, Index]:
        """The quotient, rounded down, and the remainder."""
        if divisor == 1:
            return index, ZERO
        whole = tuple((term, c // divisor) for term, c in index[0] if c % divisor == 0)
        rest: Index = (tuple((term, c) for term, c in index[0] if c % divisor), index[1])
        low, high = self.bounds(rest)
        blocks = low // divisor
        rest, high = shifted(rest, -blocks * divisor), high - blocks * divisor
        if high < divisor:
            return (whole, blocks), rest
        quotient, remainder = self._divide_inexactly(rest, high, divisor)
        return self.combine([(whole, blocks), quotient], (1, 1)), remainder

    def _divide_inexactly(self, index: Index, high: int, divisor: int) -> tuple[Index, Index]:
        # The fastest terms often stay within a factor of the divisor. Keeping them out of the
        # division keeps accesses along them contiguous.
        for factor in sorted({math.gcd(divisor, c) for _, c in index[0]} - {1}, reverse=True):
            low, top = self.bounds((tuple(t for t in index[0] if t[1] % factor), index[1]))
            if low // factor == top // factor:
                slow, fast = self.divide(index, factor)
                quotient, remainder = self.divide(slow, divisor // factor)
                return quotient, self.combine([remainder, fast], (factor, 1))
        dividend = (self.expression(index),)
        whole = self._expressions.make("quotient", S64, dividend, divisor)
        part = self._expressions.make("modulo", S64, dividend, divisor)
        self._divisions[part] = whole, index
        return self.term(whole, 0, high // divisor), self.term(part, 0, divisor - 1)

    def flatten(self, coordinates: Sequence[Index], shape: Sequence[int]) -> Index:
        """The row-major position of an element."""
        return self.combine(coordinates, [math.prod(shape[d + 1 :]) for d in range(len(shape))])

    def unflatten(self, position: Index, shape: Sequence[int]) -> list[Index]:
        coordinates = [ZERO] * len(shape)
        long = [d for d, size in enumerate(shape) if size > 1]
        for d in reversed(long[1:]):
            position, coordinates[d] = self.divide(position, shape[d])
        if long:
            coordinates[long[0]] = position
        return coordinates

    def expression(self, index: Index) -> Expr:
        terms, coefficients = zip(*index[0]) if index[0] else ((), ())
        return self._expressions.make("affine", S64, terms, (coefficients, index[1]))

    def within(self, index: Index, limit: int) -> list[Expr] | None:
        """The conditions under which 0 <= index < limit, or None if it never holds."""
        low, high = self.bounds(index)
        if high < 0 or low >= limit:
            return None
        conditions = []
        if low < 0:
            conditions.append(self.sign_is("GE", index))
        if high >= limit:
            conditions.append(self.sign_is("LT", shifted(index, -limit)))
        return conditions

    def sign_is(self, direction: str, index: Index) -> Expr:
        args = (self.expression(index), self._expressions.constant(S64, 0))
        return self._expressions.make("compare", PRED, args, (direction, False))
