"""The state of a launch. A register is an array with one element for each thread of the grid."""

from __future__ import annotations

from collections.abc import Callable

import ml_dtypes
import numpy as np

from simulators.memory import SimulationError, resolve
from simulators.ptx.parser import (
    LOCAL_WINDOW,
    TABLE_WINDOW,
    Address,
    Instruction,
    Operand,
    Program,
)

WARP = 32
POISON = 0xFF
TYPES = {
    "pred": np.dtype(np.bool_),
    **{f"{kind}{8 * n}": np.dtype(f"u{n}") for kind in "bu" for n in (1, 2, 4, 8)},
    **{f"s{8 * n}": np.dtype(f"i{n}") for n in (1, 2, 4, 8)},
    **{f"f{8 * n}": np.dtype(f"f{n}") for n in (2, 4, 8)},
    "tf32": np.dtype(np.float32),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
}
UNSIGNED = {n: np.dtype(f"u{n}") for n in (1, 2, 4, 8)}
U32, U64, PRED = TYPES["u32"], TYPES["u64"], TYPES["pred"]

Handler = Callable[["Threads", Instruction], None]
HANDLERS: dict[str, Handler] = {}


def handles(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def types_of(instruction: Instruction) -> list[str]:
    """The modifiers that name types, packed pairs such as `f16x2` among them."""
    return [word for word in instruction.modifiers if word.removesuffix("x2") in TYPES]


class Threads:
    def __init__(
        self,
        program: Program,
        grid: tuple[int, int, int],
        shared_bytes: int,
        arena: np.ndarray,
        allocations: np.ndarray,
    ) -> None:
        blocks = int(np.prod(grid))
        self.count = blocks * program.threads
        self.index = np.arange(self.count)
        self.block, thread = np.divmod(self.index, program.threads)
        self.lane = thread % WARP
        self.active: np.ndarray | None = None
        """The threads that execute the current instruction, or None for all."""
        self.special = {"%tid.x": thread, "%laneid": self.lane}
        for axis, extent, at in zip("zyx", grid[::-1], np.unravel_index(self.block, grid[::-1])):
            self.special[f"%ctaid.{axis}"] = at
            self.special[f"%nctaid.{axis}"] = np.full(self.count, extent)
        self.registers: dict[str, np.ndarray] = {}
        self.parameters: dict[str, np.ndarray] = {}
        self.shared = np.full((blocks, -(-shared_bytes // 16) * 16), POISON, np.uint8)
        self._shared_bytes = shared_bytes
        self._local = np.full((self.count, program.local_bytes), POISON, np.uint8)
        self._tables = np.frombuffer(program.tables, np.uint8)[None]
        self._arena, self._allocations = arena, allocations

    def read(self, operand: Operand, dtype: np.dtype) -> np.ndarray:
        unsigned = UNSIGNED[dtype.itemsize]
        if isinstance(operand, int):
            raw = np.full(self.count, operand % 256**dtype.itemsize, unsigned)
        elif operand[0] == "!":
            return ~self.read(operand[1:], dtype)
        elif (raw := self.registers.get(operand, self.special.get(operand))) is None:
            raw = np.full(self.count, 256**dtype.itemsize - 1, unsigned)  # Undefined: poison.
        return raw != 0 if dtype == PRED else raw.astype(unsigned, copy=False).view(dtype)

    def write(self, register: str, value: np.ndarray) -> None:
        if value.dtype.kind == "i":  # The register may be wider than the type.
            value = value.astype(np.int64)
        raw = np.ascontiguousarray(value).reshape(self.count).view(UNSIGNED[value.itemsize])
        if self.active is not None and register in self.registers:
            raw = np.where(self.active, raw, self.registers[register])
        self.registers[register] = raw

    def chosen(self) -> np.ndarray:
        return self.index if self.active is None else self.index[self.active]

    def locate(
        self, address: Address, modifiers: tuple[str, ...], size: int, who: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The memory that some threads address, and the indices in it of each one's bytes."""
        span = np.arange(size)
        if any(word.startswith("shared") for word in modifiers):
            at = (self.read(address.base, U32)[who].astype(np.int64) + address.offset) % 2**32
            self._check(at, size, self._shared_bytes, "shared")
            return self.shared.reshape(-1), (self.block[who] * self.shared.shape[1] + at)[
                :, None
            ] + span
        at = self.read(address.base, U64)[who].view(np.int64) + address.offset
        if "local" in modifiers:
            at = at % 2**32
        if len(at) and LOCAL_WINDOW <= at[0] < 2 * TABLE_WINDOW:
            local = at[0] < TABLE_WINDOW
            memory, rows = (self._local, who) if local else (self._tables, 0)
            at = at - (LOCAL_WINDOW if local else TABLE_WINDOW)
            self._check(at, size, memory.shape[1], "local" if local else "constant")
            return memory.reshape(-1), (rows * memory.shape[1] + at)[:, None] + span
        if (at % size).any():
            raise SimulationError("misaligned global access")
        return self._arena, resolve(self._allocations, at.view(U64), size)[:, None] + span

    @staticmethod
    def _check(at: np.ndarray, size: int, limit: int, space: str) -> None:
        if ((at < 0) | (at + size > limit)).any():
            raise SimulationError(f"{space} access out of bounds")
        if (at % size).any():
            raise SimulationError(f"misaligned {space} access")
