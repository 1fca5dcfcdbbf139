"""Modules, and the functions that follow the kernel ABI.

void kernel(void *const *args, const void *constants, Context *context);
void task(void *const *args, const void *constants, Context *own, void *shared,
          int64_t begin, int64_t end);
struct Context { parallel, workspace, scratch, cancel, threads };
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from hotplate.backends.cpu.linker import ENTRY
from hotplate.backends.cpu.llvm.builder import Builder
from hotplate.backends.cpu.llvm.values import Pointer, Value, type_text
from hotplate.ir.types import PRED, S32, S64, U8, DType
from hotplate.targets.cpu import CpuTarget

SCRATCH_BYTES = 4 << 20

_PARALLEL, _WORKSPACE, _SCRATCH, _CANCEL, _THREADS = range(5)

Parameter: TypeAlias = DType | list[DType] | tuple[DType, int]
"""A scalar `F32`, a pointer `[F32]` or a vector `(F32, 8)`."""


class Module:
    """The functions and data of one object file."""

    def __init__(self, target: CpuTarget) -> None:
        self.target = target
        self.functions: dict[str, Builder] = {}
        self._exported: set[str] = set()
        self._declarations: dict[str, str] = {}
        self._tables: dict[str, str] = {}

    def function(
        self, name: str, parameters: Sequence[Parameter], *, export: bool = False
    ) -> Builder:
        """Start a function. Several may be under way at once. Export a shared routine."""
        builder = Builder(self, name)
        self._add(builder, parameters, export)
        return builder

    def kernel(self, name: str = ENTRY) -> KernelBuilder:
        """Start the entry point, or a shared routine with the same signature."""
        builder = KernelBuilder(self, name)
        self._add(builder, [[U8]] * 3, True)
        return builder

    def task(self, name: str | None = None) -> KernelBuilder:
        """Start a function for `KernelBuilder.parallel`. With a name, it is exported."""
        builder = KernelBuilder(self, name or f"task{len(self.functions)}")
        self._add(builder, [[U8], [U8], [U8], [U8], S64, S64], name is not None)
        return builder

    def _add(self, builder: Builder, parameters: Sequence[Parameter], export: bool) -> None:
        self.functions[builder.name] = builder
        if export:
            self._exported.add(builder.name)
        for number, kind in enumerate(parameters):
            name = f"%p{number}"
            if isinstance(kind, list):
                builder.parameters.append(Pointer(builder, name, kind[0], 0))
            else:
                dtype, lanes = kind if isinstance(kind, tuple) else (kind, 1)
                builder.parameters.append(Value(builder, name, dtype, lanes, 0))

    def declare(self, symbol: str, result: str, parameters: Sequence[str]) -> None:
        self._declarations[symbol] = f'declare hidden {result} @"{symbol}"({", ".join(parameters)})'

    def table(self, numbers: Sequence[float], dtype: DType) -> str:
        data = np.array(numbers, dtype.numpy).tobytes()
        escaped = data.hex("\\")
        contents = f'[{len(data)} x i8] c"\\{escaped}"'
        return self._tables.setdefault(contents, f"@table{len(self._tables)}")

    def text(self) -> str:
        lines = [
            f"{name} = private constant {data}, align 64" for data, name in self._tables.items()
        ]
        lines += [text for name, text in self._declarations.items() if name not in self.functions]
        for name, function in self.functions.items():
            linkage = "hidden" if name in self._exported else "internal"
            result, parameters = function.returned, ", ".join(map(str, function.parameters))
            result_type = "void" if result is None else result.type
            lines.append(
                f'define {linkage} {result_type} @"{name}"({parameters}) nounwind {{\nentry:'
            )
            lines += function.allocas
            lines += function.scopes[0].lines
            lines.append(f"ret {'void' if result is None else result}\n}}")
        return "\n".join(lines)


class KernelBuilder(Builder):
    """A kernel's entry point or one of its tasks. What the ABI gives is loaded once, on entry."""

    def argument(self, number: int, dtype: DType) -> Pointer:
        """The buffer of an operand or, counting on, of a result."""
        return self._entry_pointer(self.parameters[0], number, dtype)

    @property
    def constants(self) -> Pointer:
        pointer: Pointer = self.parameters[1]
        return pointer

    def slot(self, byte_offset: int, dtype: DType) -> Value:
        """A scalar among the kernel's constants."""
        stored = U8 if dtype is PRED else dtype
        with self.at(0):
            text = f"load {type_text(stored)}, {self.constants + byte_offset}, align 1"
            return self.pure(text, stored, 1, 0).to(dtype)

    @property
    def context(self) -> Pointer:
        pointer: Pointer = self.parameters[2]
        return pointer

    def shared(self, dtype: DType = U8) -> Pointer:
        """In a task, the pointer that was given to `parallel`."""
        pointer: Pointer = self.parameters[3]
        return pointer.view(dtype)

    @property
    def bounds(self) -> tuple[Value, Value]:
        """In a task, its `begin` and `end`."""
        return self.parameters[4], self.parameters[5]

    def scratch(self, dtype: DType = U8) -> Pointer:
        """This thread's `SCRATCH_BYTES`."""
        return self._entry_pointer(self.context, _SCRATCH, dtype)

    def threads(self) -> Value:
        return self.load(self.context.view(S64) + _THREADS)

    def cancelled(self) -> Value:
        flag = self._entry_pointer(self.context, _CANCEL, S32)
        return self.instruction(f"load volatile i32, {flag}", S32).ne(0)

    def parallel(
        self, task: KernelBuilder | str, tasks: Value | int, shared: Pointer | None = None
    ) -> None:
        """Run tasks `[0, tasks)` on the pool and wait. A name is that of a shared routine."""
        name = task if isinstance(task, str) else task.name
        self.module.declare(name, "void", ["ptr"] * 4 + ["i64"] * 2)
        run = self._entry_pointer(self.context, _PARALLEL, U8)
        self.emit(
            f'call void {run.name}({self.context}, ptr @"{name}", {self.parameters[0]}, '
            f"{self.constants}, {'ptr null' if shared is None else shared}, {self.index(tasks)})"
        )

    @contextmanager
    def workspace(self, nbytes: Value | int) -> Iterator[Pointer]:
        """Memory until the kernel returns, once a call. The block is skipped if there is none."""
        allocate = self._entry_pointer(self.context, _WORKSPACE, U8)
        text = f"call ptr {allocate.name}({self.context}, {self.index(nbytes)})"
        memory = Pointer(self, self.instruction(text, U8).name, U8, self.depth)
        with self.if_(self.address(memory).ne(0)):
            yield memory

    def _entry_pointer(self, table: Pointer, index: int, dtype: DType) -> Pointer:
        with self.at(0):
            name, _ = self.pure_name(f"load ptr, {table.view(S64) + index}", 0)
        return Pointer(self, name, dtype, 0)
