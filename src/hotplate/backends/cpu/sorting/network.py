"""A bitonic sorting network over a few vector registers.

Values are not put back in place after a stage. Each register is instead labelled with the network's
wires that it holds, and is shuffled only when a stage needs other neighbours. The wires that are
compared most start out in different registers, where a stage is just a minimum and a maximum.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hotplate.backends.cpu.llvm import Pointer, Value
from hotplate.ir.types import S32, DType


class _Register(NamedTuple):
    value: Value
    wires: list[int]


def greatest(dtype: DType) -> float:
    return math.inf if dtype.is_float else (1 << dtype.bits - 1) - 1


def sort_short(
    source: Pointer,
    data: Pointer,
    count: Value,
    registers: int,
    prepare: Callable[[Value], Value] = lambda x: x,
) -> None:
    """Sort into `data` as many elements as fit in `registers`, a power of two above 1."""
    b = data.builder
    lanes, padding = b.target.lanes(data.dtype), greatest(data.dtype)
    starts = range(0, registers * lanes, lanes)
    if b.target.has_masked_moves:
        size = b.splat(count.to(S32), lanes)
        masks = [b.vector(range(start, start + lanes), S32) < size for start in starts]
        values = [
            prepare(b.load(source + start, lanes, mask, padding))
            for start, mask in zip(starts, masks)
        ]
        for start, mask, value in zip(starts, masks, _sorted(values)):
            b.store(data + start, value, mask)
        return
    padded = b.alloca(data.dtype, registers * lanes)
    for start in starts:
        b.store(padded + start, b.const(padding, data.dtype, lanes))
    b.copy(padded, source, count)
    values = [prepare(b.load(padded + start, lanes)) for start in starts]
    for start, value in zip(starts, _sorted(values)):
        b.store(padded + start, value)
    b.copy(data, padded, count)


def _sorted(values: Sequence[Value]) -> list[Value]:
    count, lanes = len(values), values[0].lanes
    registers = [_Register(x, list(range(i, count * lanes, count))) for i, x in enumerate(values)]
    bits = [1 << i for i in range((count * lanes).bit_length() - 1)]
    for level, top in enumerate(bits):
        for stage in range(level, -1, -1):
            distance = 2 * top - 1 if stage == level else bits[stage]
            # If wires must move, bring in the bit that will be needed last.
            spare = bits[level + 1 :][::-1] + bits[stage + 1 : level + 1] + bits[:stage]
            registers = _compare(registers, distance, spare)
    for bit in bits:
        if bit >= lanes and len({wire & bit for wire in registers[0].wires}) > 1:
            registers = [half for pair in _pairs(registers, bits) for half in _halves(pair, bit)]
    registers.sort(key=lambda register: register.wires[0])
    return [_pick([register], sorted(register.wires)) for register in registers]


def _pairs(registers: list[_Register], distances: list[int]) -> list[list[_Register]]:
    """The registers two by two, at the first distance that leads out of a register."""
    wires = registers[0].wires
    distance = next(d for d in distances if wires[0] ^ d not in wires)
    home = {wire: i for i, register in enumerate(registers) for wire in register.wires}
    partners = [home[register.wires[0] ^ distance] for register in registers]
    return [[registers[i], registers[j]] for i, j in enumerate(partners) if i < j]


def _compare(registers: list[_Register], distance: int, spare: list[int]) -> list[_Register]:
    b, result = registers[0].value.builder, []
    for pair in _pairs(registers, [distance, *spare]):
        first, second = pair[0].wires, pair[1].wires
        if first[0] ^ distance in first:
            # Lane by lane, so that most shuffles stay within their 128-bit parts.
            first = [x if x < x ^ distance else y for x, y in zip(first, second)]
            if len({min(wire, wire ^ distance) for wire in first}) < len(first):
                first = [wire for wire in pair[0].wires + second if wire < wire ^ distance]
        x, y = _pick(pair, first), _pick(pair, [wire ^ distance for wire in first])
        result.append(_Register(b.minimum(x, y), [min(wire, wire ^ distance) for wire in first]))
        result.append(_Register(b.maximum(y, x), [max(wire, wire ^ distance) for wire in first]))
    return result


def _halves(pair: list[_Register], bit: int) -> list[_Register]:
    wires = sorted(pair[0].wires + pair[1].wires)
    halves = [[wire for wire in wires if wire & bit == side] for side in (0, bit)]
    return [_Register(_pick(pair, half), half) for half in halves]


def _pick(sources: list[_Register], wires: list[int]) -> Value:
    sources = [source for source in sources if not set(wires).isdisjoint(source.wires)]
    held = [wire for source in sources for wire in source.wires]
    first, *second = (source.value for source in sources)
    return first.builder.shuffle(first, [held.index(wire) for wire in wires], *second)
