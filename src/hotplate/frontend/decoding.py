"""MLIR's types, constants and locations as ours."""

from __future__ import annotations

from typing import Any

import numpy as np
from jaxlib.mlir import ir

from hotplate.ir.errors import UnsupportedError
from hotplate.ir.graph import SourceLine
from hotplate.ir.types import C64, C128, DTYPES, PRED, S64, TOKEN_TYPE, ArrayType, DType

Array = np.ndarray[Any, Any]

_ELEMENT_TYPES = {
    **{name: dtype for name, dtype in DTYPES.items() if dtype.is_float},
    **{f"i{dtype.bits}": dtype for dtype in DTYPES.values() if dtype.kind == "signed"},
    **{f"si{dtype.bits}": dtype for dtype in DTYPES.values() if dtype.kind == "signed"},
    **{f"ui{dtype.bits}": dtype for dtype in DTYPES.values() if dtype.kind == "unsigned"},
    "i1": PRED,
    "ui1": PRED,
    "index": S64,
    "complex<f32>": C64,
    "complex<f64>": C128,
}


class MlirLocation:
    """The location of an MLIR operation, left undecoded because few are ever read."""

    __slots__ = ("_module", "_op")

    def __init__(self, op: ir.Operation, module: ir.Module | None = None) -> None:
        self._op = op
        self._module = module  # An operation does not keep its module alive.

    def resolve(self) -> SourceLine | None:
        # JAX writes "name"(callsite("function"(file:line) at ...)), the innermost frame first.
        location, name = self._op.location, ""
        while not isinstance(location, ir.FileLineColLoc):
            if isinstance(location, ir.NameLoc):
                if not name or name.endswith(":"):
                    name = location.name_str
                location = location.child_loc
            elif isinstance(location, ir.CallSiteLoc):
                location = location.callee
            elif isinstance(location, ir.FusedLoc) and location.locations:
                location = location.locations[-1]
            else:
                return SourceLine("", 0, name) if name else None
        return SourceLine(location.filename, location.start_line, name)


def element_type(type_: ir.Type, user: ir.Operation) -> DType:
    dtype = _ELEMENT_TYPES.get(str(type_).lower())
    if dtype is None:
        raise UnsupportedError(f"the element type {type_}", MlirLocation(user))
    return dtype


def array_type(type_: ir.Type, user: ir.Operation) -> ArrayType:
    if isinstance(type_, ir.RankedTensorType) and type_.has_static_shape:
        return ArrayType(element_type(type_.element_type, user), tuple(type_.shape))
    if str(type_).endswith(".token"):
        return TOKEN_TYPE
    problem = "the dynamic shape" if isinstance(type_, ir.ShapedType) else "the type"
    raise UnsupportedError(f"{problem} {type_}", MlirLocation(user))


def dense_array(attribute: ir.Attribute, type_: ArrayType) -> Array:
    """The elements of a dense attribute, not copied; just a scalar if they are all the same."""
    try:
        array = np.asarray(memoryview(attribute))
    except (BufferError, TypeError):  # Only NumPy's own real types come as buffers.
        return parse_dense(str(attribute), type_)
    return np.array(array.flat[0]) if array.size and attribute.is_splat else array


def parse_dense(text: str, type_: ArrayType) -> Array:
    """Like `dense_array`, from printed text: hexadecimal when long, and decimal when short."""
    dtype = type_.dtype.numpy
    if not type_.size:
        return np.zeros(type_.shape, dtype)
    start = text.index("dense<") + len("dense<")
    body = text[start : text.index(">", start)]
    if body.startswith('"0x'):
        flat = np.frombuffer(bytes.fromhex(body[3:-1]), dtype)
    else:
        part = np.finfo(dtype).dtype if dtype.kind == "c" else dtype
        words = body.translate(str.maketrans("[](),", "     ")).split()
        flat = np.array([_number(word, part) for word in words], part).view(dtype)
    return flat.reshape(() if flat.size == 1 else type_.shape)


def _number(word: str, dtype: np.dtype[Any]) -> Any:
    if word.startswith("0x"):  # The bits of a NaN, an infinity or a number with no short form.
        return np.array(int(word, 16), f"u{dtype.itemsize}").view(dtype)[()]
    return dtype.type(int(word) if "int" in dtype.name else float(word))


def integers(attribute: ir.Attribute) -> tuple[int, ...]:
    """An array attribute, or a dense one, as a flat tuple."""
    if isinstance(attribute, ir.DenseElementsAttr):
        return tuple(np.asarray(memoryview(attribute)).ravel().tolist())
    return tuple(attribute)


def enum_name(attribute: ir.Attribute) -> str:
    """`EQ`, from `#stablehlo<comparison_direction EQ>`."""
    return str(attribute).rstrip(">").replace("<", " ").rpartition(" ")[2]
