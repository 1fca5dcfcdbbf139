"""Runs a chain of matrix products a tile at a time, when what lies between them is large.

A *chain* starts at products with large results, passes through pointwise work and reductions, and
ends at a product with a small result: attention is the usual case. It becomes a loop over tiles of
that result's batch and row dimensions, so the large arrays shrink to what a cache holds. A chain
whose insides are read elsewhere, as in a training step, is left alone.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

from hotplate.ir.builder import Builder, trace
from hotplate.ir.graph import Computation, Module, Op
from hotplate.ir.opcodes import ELEMENTWISE
from hotplate.ir.rewriting import map_computations, remove_dead_code, reopened
from hotplate.ir.types import DEVICE_MEMORY, S32, ArrayType, Shape
from hotplate.passes.context import PassContext
from hotplate.passes.partition.rules import Rule, rule_for
from hotplate.passes.simplify import simplify

LARGE_BYTES = 32 << 20
"""Below about this the last-level cache holds the whole array, and tiles gain nothing."""
TILE_BYTES = 2 << 20
"""Fixed, and not a multiple of the thread count, so that results do not depend on that."""

_TILEABLE = ELEMENTWISE | {"broadcast", "dot", "iota", "reduce", "reshape", "transpose"}

Tiling: TypeAlias = tuple[int | None, ...]
"""For each dimension of an array, which dimension of the chain's result it is cut with."""


def tile_chains(module: Module, context: PassContext) -> Module:
    tiled = map_computations(module, _tile_all)
    return module if tiled.entry is module.entry else simplify(tiled, context)


def _tile_all(computation: Computation) -> Computation:
    inside: set[Op] = set()
    ends: set[Op] = set()
    for op in computation.ops:
        follows = bool(inside) and not inside.isdisjoint(op.operands)
        if op.opcode != "dot":
            if follows and _is_tileable(op):
                inside.add(op)
        elif follows and op.array.size < max(x.array.size for x in op.operands):
            ends.add(op)
        elif op.array.nbytes >= LARGE_BYTES and op.array.size > max(
            x.array.size for x in op.operands
        ):
            inside.add(op)
    if not ends:
        return computation

    users = computation.users()
    for result in computation.results:
        users[result].append(result)  # Its own user, which no chain allows.
    position = {op: i for i, op in enumerate(computation.ops)}
    chains = {end: chain for end in ends if (chain := _chain(end, inside, users, position))}
    if not chains:
        return computation

    b, values = reopened(computation)
    for op in computation.ops:
        if op in chains:
            b.location = op.location
            values[op] = chains[op].loop(b, values)
        elif op not in values:
            values[op] = b.insert(op.with_operands([values[x] for x in op.operands]))
    return remove_dead_code(b.build(computation.name, [values[op] for op in computation.results]))


def _is_tileable(op: Op) -> bool:
    type_ = op.type
    return op.opcode in _TILEABLE and isinstance(type_, ArrayType) and type_.space == DEVICE_MEMORY


def _chain(
    end: Op, inside: set[Op], users: Mapping[Op, list[Op]], position: Mapping[Op, int]
) -> _Chain | None:
    members, pending = {end}, [end]
    while pending:
        for x in pending.pop().operands:
            if x not in members and (x in inside or _is_recomputed(x)):
                members.add(x)
                pending.append(x)
    core = members & inside
    if any(user is op or user not in members for op in core for user in users[op]):
        return None
    chain = _Chain(sorted(members, key=position.__getitem__), core)
    return chain if chain.sizes != end.shape else None


def _is_recomputed(op: Op) -> bool:
    """Masks and biases are made for each tile, as they would be large if made beforehand."""
    if op.opcode in ("broadcast", "iota") or (op.opcode == "constant" and not op.shape):
        return True
    return op.opcode in ELEMENTWISE and all(map(_is_from_counters, op.operands))


def _is_from_counters(op: Op, depth: int = 6) -> bool:
    if op.opcode in ELEMENTWISE:
        return depth > 0 and all(_is_from_counters(x, depth - 1) for x in op.operands)
    return op.opcode in ("broadcast", "iota")


def _operand_tilings(op: Op, tiling: Tiling) -> list[Tiling] | None:
    """How to cut the operands to get a cut of the result, or None if that cannot be done."""
    if op.opcode == "reshape":
        result, operand = (
            [(math.prod(x.shape[:d]), size) for d, size in enumerate(x.shape)]
            for x in (op, op.operands[0])
        )
        rule = Rule([operand], result)
        if any(cut is not None and label not in operand for label, cut in zip(result, tiling)):
            return None
    else:
        rule = rule_for(op)
    cuts = dict(zip(rule.result, tiling))
    return [tuple(cuts.get(label) for label in labels) for labels in rule.operands]


class _Chain:
    """`ops` end with the last product. Those in `core` must be cut, each in one way."""

    def __init__(self, ops: list[Op], core: set[Op]) -> None:
        self.ops, self.core, self.end = ops, core, ops[-1]
        self.sizes = self.end.shape
        """The shape of a tile of the result."""
        self.uses: dict[Op, dict[Tiling, list[Tiling]]] = {}
        """Each way in which an operation or an input is cut, and its operands' cuts then."""
        for d, extent in enumerate(self.end.shape):
            for size in _divisors(extent):
                sizes = (*self.sizes[:d], size, *self.sizes[d + 1 :])
                uses = self._propagate(sizes)
                if uses is None or not self._pays(uses, sizes):
                    break
                self.sizes, self.uses = sizes, uses

    def _propagate(self, sizes: Shape) -> dict[Op, dict[Tiling, list[Tiling]]] | None:
        cuts = tuple(d if size < self.end.shape[d] else None for d, size in enumerate(sizes))
        uses: dict[Op, dict[Tiling, list[Tiling]]] = {self.end: {cuts: []}}
        for op in reversed(self.ops):
            ways = uses[op]
            if op in self.core and (len(ways) > 1 or not set(cuts) - {None} <= set(*ways)):
                return None
            for tiling in ways:
                if (operands := _operand_tilings(op, tiling)) is None:
                    return None
                ways[tiling] = operands
                for x, of_operand in zip(op.operands, operands):
                    uses.setdefault(x, {}).setdefault(of_operand, [])
        return uses

    def _pays(self, uses: Mapping[Op, Collection[Tiling]], sizes: Shape) -> bool:
        """Whether a tile still fills the cache, and outweighs the operands that it reads."""
        nbytes = {
            op: max(_tile_type(op, tiling, sizes).nbytes for tiling in ways)
            for op, ways in uses.items()
        }
        products = [op for op in self.ops if op.opcode == "dot"]
        read = sum(nbytes[x] for op in products for x in op.operands if x not in self.core)
        return max(nbytes[op] for op in self.core) >= max(TILE_BYTES, read)

    def loop(self, b: Builder, values: Mapping[Op, Op]) -> Op:
        members = set(self.ops)
        inputs = [op for op in self.uses if op not in members]
        counts = [extent // size for extent, size in zip(self.end.shape, self.sizes)]

        def body(b: Builder, step: Op, result: Op, *arrays: Op) -> list[Op]:
            b.location, starts = self.end.location, []
            for d, size in enumerate(self.sizes):
                index = b.binary("divide", step, b.constant(math.prod(counts[d + 1 :]), S32))
                index = b.binary("remainder", index, b.constant(counts[d], S32))
                starts.append(b.multiply(index, b.constant(size, S32)))
            tile = self._tile(b, dict(zip(inputs, arrays)), starts)
            following = b.add(step, b.constant(1, S32))
            return [following, b.dynamic_update_slice(result, tile, starts), *arrays]

        def condition(b: Builder, step: Op, *_: Op) -> Op:
            return b.compare("LT", step, b.constant(math.prod(counts), S32))

        state = [b.constant(0, S32), b.full_like(self.end, 0), *(values[x] for x in inputs)]
        types = [x.array for x in state]
        callees = trace("more_tiles", types, condition), trace("tile", types, body)
        return b.while_loop(*callees, state, trip_count=math.prod(counts))[1]

    def _tile(self, b: Builder, inputs: Mapping[Op, Op], starts: Sequence[Op]) -> Op:
        tiles: dict[tuple[Op, Tiling], Op] = {}
        for op in (*inputs, *self.ops):
            b.location = op.location
            for tiling, of_operands in self.uses[op].items():
                type_ = _tile_type(op, tiling, self.sizes)
                origin = [b.constant(0, S32) if cut is None else starts[cut] for cut in tiling]
                if op in inputs:
                    tile = (
                        b.dynamic_slice(inputs[op], origin, type_.shape) if origin else inputs[op]
                    )
                elif op.opcode == "iota":
                    d = op.attrs["iota_dimension"]
                    count = b.add(b.iota(type_.shape, d), b.broadcast(origin[d], type_.shape))
                    tile = b.convert(count, op.dtype)
                else:
                    operands = [tiles[use] for use in zip(op.operands, of_operands)]
                    tile = b.emit(op.opcode, operands, type_, **op.attrs)
                tiles[op, tiling] = tile
        return tile


def _tile_type(op: Op, tiling: Tiling, sizes: Shape) -> ArrayType:
    shape = tuple(extent if cut is None else sizes[cut] for extent, cut in zip(op.shape, tiling))
    return ArrayType(op.dtype, shape)


def _divisors(extent: int) -> list[int]:
    """Those less than `extent`, largest first."""
    small = [n for n in range(1, math.isqrt(extent) + 1) if extent % n == 0]
    return sorted({*small, *(extent // n for n in small)} - {extent}, reverse=True)
