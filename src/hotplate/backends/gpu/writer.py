"""Collects the lines, parameters and helper functions of one Triton kernel.

A kernel takes its numbers first, eight bytes each, and then its pointers. It is named after its
text, so equal kernels have equal names whatever was compiled before them.
"""

from __future__ import annotations

import contextlib
import hashlib
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hotplate.backends.gpu.library import FUNCTIONS
from hotplate.backends.gpu.toolchain import Options
from hotplate.backends.protocol import Source
from hotplate.ir.types import BF16, F16, F32, F64, PRED, U8, DType, integer_type

_IMPORTS = (
    "import triton\nimport triton.language as tl\nfrom triton.language.extra import libdevice"
)
_FLOATS = {F16: "float16", BF16: "bfloat16", F32: "float32", F64: "float64"}


def carrier(dtype: DType) -> DType:
    """The type that holds a value in registers. Those that Triton lacks are held as their bits."""
    return (
        dtype if dtype in _FLOATS or dtype is PRED or (dtype.is_integer and dtype.bits >= 8) else U8
    )


def type_name(dtype: DType) -> str:
    dtype = carrier(dtype)
    if dtype.is_float:
        return f"tl.{_FLOATS[dtype]}"
    return f"tl.{'u' if dtype.kind == 'unsigned' else ''}int{dtype.bits}"


def stored_type(dtype: DType) -> DType:
    return U8 if dtype is PRED else carrier(dtype)


def _signature_name(dtype: DType) -> str:
    return (
        dtype.name.replace("s", "i")
        if dtype.is_integer
        else dtype.name.replace("f", "fp", dtype is not BF16)
    )


def viewed(value: str, dtype: DType) -> str:
    """The same bits under another type."""
    return f"{value}.to({type_name(dtype)}, bitcast=True)"


def pointing_to(pointer: str, dtype: DType) -> str:
    """The same address, as that of another type."""
    return f"{pointer}.to(tl.pointer_type({type_name(stored_type(dtype))}))"


def literal(dtype: DType, value: Any) -> str:
    """A scalar of a type. Triton has no way to write NaN, an infinity or -0.0 but by its bits."""
    if not dtype.is_float:
        return f"tl.full((), {int(value)}, {type_name(dtype)})"
    if dtype.bits >= 32 and math.isfinite(value) and (value or math.copysign(1, value) > 0):
        return f"tl.full((), {float(value)!r}, {type_name(dtype)})"
    bits = integer_type(8 * dtype.itemsize, signed=False)
    return viewed(literal(bits, np.array(value, dtype.numpy).view(bits.numpy)), dtype)


class Writer:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 1
        self._names = 0
        self._functions: dict[str, str] = {}
        self._numbers: dict[int, tuple[str, bool]] = {}
        self._pointers: dict[int, DType] = {}

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    def name(self, prefix: str = "v") -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def let(self, text: str, prefix: str = "v") -> str:
        """A new variable with that value."""
        name = self.name(prefix)
        self.line(f"{name} = {text}")
        return name

    def assign(self, names: Sequence[str], texts: Sequence[str]) -> None:
        """Changes several variables at once."""
        for name, value in zip(
            names, [self.let(text) for text in texts] if len(names) > 1 else texts
        ):
            self.line(f"{name} = {value}")

    def barrier(self) -> None:
        """After this, every thread of the block sees what the others have written."""
        self.line("tl.debug_barrier()")

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1

    @contextlib.contextmanager
    def function(self, name: str, parameters: Sequence[str]) -> Iterator[None]:
        """What is written meanwhile is the body of a helper function."""
        outer = self._lines, self._depth
        self._lines, self._depth = [f"def {name}({', '.join(parameters)}):"], 1
        yield
        self._functions[name] = "\n".join(self._lines)
        self._lines, self._depth = outer

    def number(self, position: int, dtype: DType, *, divisible: bool = False) -> str:
        """A scalar parameter. `divisible` promises that 16 divides it, which lets loads be wide."""
        self._numbers[position] = _signature_name(dtype), divisible
        return f"n{position}"

    def pointer(self, position: int, dtype: DType) -> str:
        """An array parameter, as a pointer to that type."""
        dtype = stored_type(dtype)
        if self._pointers.setdefault(position, dtype) is dtype:
            return f"p{position}"
        return pointing_to(f"p{position}", dtype)

    def finish(self, kind: str, numbers: int, warps: int, stages: int = 1) -> Source:
        """The source of a kernel that is launched with that many numbers."""
        parameters = [(f"n{n}", *self._numbers.get(n, ("i64", False))) for n in range(numbers)]
        parameters += [
            (f"p{n}", f"*{_signature_name(self._pointers.get(n, U8))}", True)
            for n in range(max(self._pointers, default=-1) + 1)
        ]
        body = "\n".join(self._lines or ["    pass"])
        functions = list(self._functions.values())
        for name, text in reversed(FUNCTIONS.items()):
            if any(re.search(rf"(?<![\w.]){name}\(", caller) for caller in (body, *functions)):
                functions.insert(0, text)
        digest = hashlib.sha256(repr((functions, body, parameters, warps, stages)).encode())
        name = f"{kind}_{digest.hexdigest()[:16]}"
        functions.append(f"def {name}({', '.join(row[0] for row in parameters)}):\n{body}")
        text = "\n\n\n@triton.jit\n".join([_IMPORTS, *functions]) + "\n"
        return Source(text, Options(name, tuple(parameters), warps, stages))
