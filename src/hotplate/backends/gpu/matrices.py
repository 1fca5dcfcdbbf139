"""How a target multiplies two tiles: in which types, at which precision, and with what."""

from __future__ import annotations

from typing import NamedTuple

from hotplate.backends.gpu.values import Value, Values, loaded
from hotplate.ir.types import (
    BF16,
    F8E4M3FN,
    F8E4M3FNUZ,
    F8E5M2,
    F8E5M2FNUZ,
    F16,
    F32,
    F64,
    S8,
    S32,
    DType,
)
from hotplate.kernel.expressions import Expr
from hotplate.targets.gpu import GpuTarget

_FP8_NAMES = {
    F8E4M3FN: "float8e4nv", F8E5M2: "float8e5", F8E4M3FNUZ: "float8e4b8", F8E5M2FNUZ: "float8e5b16",
}  # fmt: skip
_NATIVE = {(F16, F32), (BF16, F32), (S8, S32)}
SMALLEST_TILE = 16


class Multiplication(NamedTuple):
    factors: tuple[DType, DType]
    accumulator: DType
    precision: str | None
    """Triton's `input_precision`, or None where `tl.dot` cannot do it and plain arithmetic must."""

    @property
    def itemsize(self) -> int:
        return self.factors[0].itemsize

    @property
    def least_depth(self) -> int:
        return 1 if self.precision is None else max(SMALLEST_TILE, 32 // self.itemsize)


def multiplication(
    stored: tuple[DType, DType],
    multiplied_as: tuple[DType, DType],
    accumulator: DType,
    precision: object,
    target: GpuTarget,
    strict: bool,
) -> Multiplication:
    if stored == multiplied_as and set(stored) <= set(target.fp8_types) and accumulator is F32:
        return Multiplication(stored, accumulator, "ieee")
    for types in (stored, multiplied_as):
        left, right = (F16 if t.is_float and t.bits <= 8 else t for t in types)
        if left is right and (left, accumulator) in _NATIVE:
            return Multiplication((left, right), accumulator, "ieee")
    mode = (
        "ieee" if accumulator is F32 or (accumulator is F64 and target.has_f64_matrices) else None
    )
    if accumulator is F32 and precision != "highest" and not strict:
        mode = target.f32_products[precision == "high"]
    return Multiplication((accumulator, accumulator), accumulator, mode)


def converted(values: Values, value: str, source: DType, dtype: DType) -> str:
    argument = Expr("argument", source, (), None, 0)
    values.bind([argument], [Value(value)])
    return value if source is dtype else values(Expr("convert", dtype, (argument,), None, 0)).text


def load_factor(values: Values, pointers: str, mask: str, stored: DType, dtype: DType) -> str:
    if dtype in _FP8_NAMES:
        typed = f"{pointers}.to(tl.pointer_type(tl.{_FP8_NAMES[dtype]}))"
        return values.writer.let(f"tl.load({typed}, {mask}, 0.0)")
    tile = values.writer.let(loaded(pointers, stored, mask))
    return converted(values, tile, stored, dtype)


def product_added(how: Multiplication, left: str, right: str, total: str, depth: int) -> str:
    if how.precision is None:
        return f"{total} + tl.sum({left}[:, :, None] * {right}[None, :, :], 1)"
    options = f'input_precision="{how.precision}", out_dtype={total}.dtype'
    if how.factors[0] in _FP8_NAMES:  # Hopper's own accumulator is too narrow for a long sum.
        options += f", max_num_imprecise_acc={depth}"
    return f"tl.dot({left}, {right}, {total}, {options})"
