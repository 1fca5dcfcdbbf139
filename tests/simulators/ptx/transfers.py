"""Loads, stores, atomics and exchanges between the lanes of a warp."""

from __future__ import annotations

import numpy as np

from simulators.ptx.parser import Instruction, Operand
from simulators.ptx.threads import PRED, TYPES, U32, UNSIGNED, WARP, Threads, handles, types_of

_PARAMETER_BYTES = 32


def as_tuple(operand: Operand) -> tuple[Operand, ...]:
    return operand if isinstance(operand, tuple) else (operand,)


def _is_parameter(instruction: Instruction) -> bool:
    return any(word.startswith("param") for word in instruction.modifiers)


@handles("ld")
def _load(threads: Threads, instruction: Instruction) -> None:
    results, address = as_tuple(instruction.operands[0]), instruction.operands[1]
    dtype = TYPES[instruction.modifiers[-1]]
    size = dtype.itemsize * len(results)
    data = np.zeros((threads.count, size), np.uint8)
    if _is_parameter(instruction):
        data[:] = threads.parameters[address.base][:, address.offset : address.offset + size]
    else:
        who = threads.chosen()
        memory, at = threads.locate(address, instruction.modifiers, size, who)
        data[who] = memory[at]
    for register, column in zip(results, data.view(dtype).T):
        threads.write(register, column)


@handles("st")
def _store(threads: Threads, instruction: Instruction) -> None:
    address, sources = instruction.operands[0], as_tuple(instruction.operands[1])
    dtype = TYPES[instruction.modifiers[-1]]
    data = np.stack([threads.read(source, dtype) for source in sources], 1).view(np.uint8)
    who, size = threads.chosen(), data.shape[1]
    if _is_parameter(instruction):
        empty = np.zeros((threads.count, _PARAMETER_BYTES), np.uint8)
        slot = threads.parameters.setdefault(address.base, empty)
        slot[who, address.offset : address.offset + size] = data[who]
    else:
        memory, at = threads.locate(address, instruction.modifiers, size, who)
        memory[at] = data[who]


@handles("cp")
def _copy_to_shared(threads: Threads, instruction: Instruction) -> None:
    """`cp.async`, which ends at once here. A thread that reads nothing writes zeros."""
    if instruction.modifiers[1] not in ("ca", "cg"):
        return
    destination, source, size, *wanted = instruction.operands
    who = threads.chosen()
    reads = threads.read(wanted[0] if wanted else size, U32)[who] != 0
    data = np.zeros((len(who), size), np.uint8)
    memory, at = threads.locate(source, ("global",), size, who[reads])
    data[reads] = memory[at]
    memory, at = threads.locate(destination, ("shared",), size, who)
    memory[at] = data


_ATOMIC = {
    "add": np.add, "and": np.bitwise_and, "cas": lambda old, a, b: np.where(old == a, b, old),
    "exch": lambda _, new: new, "max": np.maximum, "min": np.minimum, "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}  # fmt: skip


@handles("atom", "red")
def _atomic(threads: Threads, instruction: Instruction) -> None:
    """Threads take turns: in each round, the first of those that name an address."""
    operands = list(instruction.operands)
    results = as_tuple(operands.pop(0)) if instruction.name == "atom" else ()
    address, *sources = operands
    (combine,) = (_ATOMIC[word] for word in instruction.modifiers if word in _ATOMIC)
    (name,) = types_of(instruction)
    dtype = TYPES[name.removesuffix("x2")]
    word = UNSIGNED[dtype.itemsize * (2 if name.endswith("x2") else 1)]
    values = [
        np.stack([threads.read(x, word) for x in as_tuple(source)], 1).view(dtype)
        for source in sources
    ]
    old = np.zeros_like(values[0])
    who = threads.chosen()
    memory, at = threads.locate(address, instruction.modifiers, old[0].nbytes, who)
    while len(who):
        first = np.unique(at[:, 0], return_index=True)[1]
        turn = who[first]
        old[turn] = memory[at[first]].view(dtype)
        memory[at[first]] = combine(old[turn], *(value[turn] for value in values)).view(np.uint8)
        who, at = np.delete(who, first), np.delete(at, first, 0)
    for register, column in zip(results, old.view(word).T):
        threads.write(register, column)


@handles("shfl")
def _shuffle(threads: Threads, instruction: Instruction) -> None:
    result, source, amount, clamp, _ = instruction.operands
    lane, amount = threads.lane, threads.read(amount, U32).astype(np.int64) % WARP
    segment = clamp >> 8 & 31
    limit = lane & segment | clamp & 31 & ~segment
    mode = instruction.modifiers[1]
    other = {
        "up": lane - amount,
        "down": lane + amount,
        "bfly": lane ^ amount,
        "idx": lane & segment | amount & ~segment,
    }[mode]
    other = np.where(other >= limit if mode == "up" else other <= limit, other, lane)
    threads.write(result, threads.read(source, U32)[threads.index - lane + other])


@handles("redux")
def _reduce_warp(threads: Threads, instruction: Instruction) -> None:
    result, source, _ = instruction.operands
    values = threads.read(source, TYPES[instruction.modifiers[-1]]).reshape(-1, WARP)
    total = _ATOMIC[instruction.modifiers[1]].reduce(values, 1, values.dtype)
    threads.write(result, total.repeat(WARP))


@handles("elect")
def _elect(threads: Threads, instruction: Instruction) -> None:
    threads.write(instruction.operands[0].split("|")[1], (threads.lane == 0).astype(PRED))


@handles("ldmatrix", "stmatrix")
def _move_matrices(threads: Threads, instruction: Instruction) -> None:
    """Lanes 8i to 8i + 7 address the rows of the ith 8x8 matrix; a lane holds two neighbours."""
    loads = instruction.name == "ldmatrix"
    registers, address = instruction.operands[:: 1 if loads else -1]
    warps = threads.chosen().reshape(-1, WARP)
    for number, register in enumerate(as_tuple(registers)):
        rows = warps[:, 8 * number : 8 * number + 8].reshape(-1)
        memory, at = threads.locate(address, ("shared",), 16, rows)
        at = at.reshape(-1, 8, 8, 2)
        at = (at.swapaxes(1, 2) if "trans" in instruction.modifiers else at).reshape(-1, 4)
        if loads:
            data = np.zeros((threads.count, 4), np.uint8)
            data[warps.reshape(-1)] = memory[at]
            threads.write(register, data.view(U32))
        else:
            memory[at] = threads.read(register, U32)[warps.reshape(-1), None].view(np.uint8)


@handles("bar", "barrier", "fence", "membar")
def _order(threads: Threads, instruction: Instruction) -> None:
    """Every access ends at once, and the interpreter has gathered the threads already."""
