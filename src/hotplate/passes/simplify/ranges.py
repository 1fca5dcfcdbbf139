"""The intervals in which integer values lie, worked out when a rule asks."""

from __future__ import annotations

from typing import NamedTuple

from hotplate.ir.graph import Op
from hotplate.ir.types import DType

_DEPTH = 12
_LARGEST_CONSTANT = 4096
_REARRANGING = frozenset(
    {"broadcast", "dynamic-slice", "gather", "reshape", "reverse", "slice", "transpose"}
)
_ARITHMETIC = frozenset({
    "add", "and", "clamp", "concatenate", "divide", "maximum", "minimum", "multiply", "remainder",
    "select", "shift-right-logical", "subtract",
})  # fmt: skip


class Range(NamedTuple):
    """Both ends are included."""

    low: int
    high: int

    @staticmethod
    def whole(dtype: DType) -> Range:
        if dtype.kind == "signed":
            return Range(-(1 << dtype.bits - 1), (1 << dtype.bits - 1) - 1)
        return Range(0, (1 << dtype.bits) - 1)

    def within(self, other: Range) -> bool:
        return other.low <= self.low and self.high <= other.high


class Ranges(dict[Op, Range]):
    def of(self, x: Op, depth: int = _DEPTH) -> Range:
        known = self.get(x)
        if known is None:
            whole = Range.whole(x.dtype)
            known = self._infer(x, depth - 1) if depth else None
            if known is None or not known.within(whole):  # It may wrap around.
                known = whole
            self[x] = known
        return known

    def _infer(self, x: Op, depth: int) -> Range | None:
        opcode = x.opcode
        if opcode == "constant":
            array = x.attrs["value"].array
            if not 0 < array.size <= _LARGEST_CONSTANT:
                return None
            values = array.ravel().tolist()
            return Range(int(min(values)), int(max(values)))
        if opcode == "iota":
            return Range(0, x.shape[x.attrs["iota_dimension"]] - 1)
        if opcode in _REARRANGING or opcode == "convert":
            source = x.operands[0]
            is_integral = source.dtype.is_integer or source.dtype.kind == "pred"
            return self.of(source, depth) if is_integral and x.dtype.is_integer else None
        if opcode in _ARITHMETIC and x.dtype.is_integer:
            return _arithmetic(opcode, [self.of(operand, depth) for operand in x.operands])
        return None


def _arithmetic(opcode: str, operands: list[Range]) -> Range | None:
    if opcode in ("select", "concatenate"):
        choices = operands[1:] if opcode == "select" else operands
        return Range(min(r.low for r in choices), max(r.high for r in choices))
    if opcode == "clamp":
        floor, value, ceiling = operands
        return Range(*map(min, map(max, floor, value), ceiling))
    a, b = operands
    match opcode:
        case "add":
            return Range(a.low + b.low, a.high + b.high)
        case "subtract":
            return Range(a.low - b.high, a.high - b.low)
        case "multiply":
            products = [p * q for p in a for q in b]
            return Range(min(products), max(products))
        case "maximum":
            return Range(*map(max, a, b))
        case "minimum":
            return Range(*map(min, a, b))
        case "divide" if a.low >= 0 and b.low > 0:
            return Range(a.low // b.high, a.high // b.low)
        case "remainder" if b.low > 0:
            return Range(max(min(a.low, 0), 1 - b.high), min(max(a.high, 0), b.high - 1))
        case "and" if a.low >= 0 or b.low >= 0:
            return Range(0, min(r.high for r in operands if r.low >= 0))
        case "shift-right-logical" if a.low >= 0 and b.low >= 0:
            return Range(0, a.high >> min(b.low, 64))
    return None
