"""Lowers a fusion of kind `nest` to a kernel."""

from __future__ import annotations

import functools
import math

from hotplate.ir.graph import Computation, Op
from hotplate.ir.rewriting import attribute_keys, computations
from hotplate.ir.types import ArrayType, leaves
from hotplate.kernel import folding, movement
from hotplate.kernel.costs import COSTS, work_of
from hotplate.kernel.expressions import Expr, mask_of, value_of
from hotplate.kernel.form import Buffer, KernelCall, Nest, Stage, Store
from hotplate.kernel.generalising import WIDE, generalise
from hotplate.kernel.locality import POINTWISE, UNROLLED_EXTENT, is_flat, rereading, shape_of
from hotplate.kernel.looping import LoopMaterialiser, lower_loop
from hotplate.kernel.materialising import Materialiser, Outputs
from hotplate.kernel.policy import Policy, policy_for
from hotplate.kernel.reading import InMemory, Reader
from hotplate.kernel.staging import FEWEST_LANES, MOST_UNROLLED, Staging
from hotplate.kernel.tidying import tidy
from hotplate.targets.base import Target

RULES = movement.RULES | folding.RULES

TASK_WORK = 24_000
"""About a microsecond, which is what handing work to another thread costs."""
MOST_TASKS = 128
SHORT_ROW = 32


class _Fusion:
    """A fusion that equals any other of the same structure, as the layers of a model do."""

    def __init__(self, op: Op) -> None:
        self.op = op
        self._key = (op.type, *[x.type for x in op.operands], *attribute_keys(op))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Fusion) and self._key == other._key


def lower_nest(fusion: Op, target: Target, strict: bool) -> KernelCall:
    return _lower(_Fusion(fusion), policy_for(target), strict)


@functools.lru_cache(maxsize=256)
def _lower(key: _Fusion, policy: Policy, strict: bool) -> KernelCall:
    fusion = key.op
    del key.op  # The cache must not keep the program, and its constants, alive.
    computation: Computation = fusion.attrs["calls"]
    types = [*(operand.array for operand in fusion.operands), *leaves(fusion.type)]
    reader = Reader(RULES, _rows(fusion, types), contract=not strict)
    arguments = [
        InMemory(reader, Buffer(type_.dtype, "argument", place, type_.size), type_)
        for place, type_ in enumerate(types)
    ]
    reader.sources.update(zip(computation.parameters, arguments))
    results = list(zip(computation.results, arguments[len(fusion.operands) :]))
    shapes = dict.fromkeys(shape_of(op) for op in reversed(computation.ops))
    staging = Staging(reader, shapes)
    loop = next((op for op in computation.ops if op.opcode == "while"), None)
    if loop is not None:
        places = {result.attrs["index"]: place for result, place in results}
        lower_loop(LoopMaterialiser(staging, policy), loop, places)
        nest = Nest([], staging.take())
    else:
        materialiser = Materialiser(staging, policy)
        outputs: Outputs = {}
        for result, place in results:
            outputs.setdefault(result, []).append(place)
        materialiser.run(computation, outputs)
        chunked = materialiser.chunks, materialiser.opening, materialiser.closing
        nest = Nest(staging.rows, staging.take(), *chunked)
    nodes = tidy(nest)
    nest.tasks = _tasks(nest, computation)
    nest.wide = any(
        math.prod(shape_of(op)) >= WIDE for part in computations(computation) for op in part.ops
    )
    reusable = () if fusion.attrs.get("aliases") else _reusable(nest, nodes, len(fusion.operands))
    constants, repeats = generalise(nest, nodes), fusion.attrs.get("repeats", 1)
    return KernelCall(nest, constants, reusable, _flops(computation), repeats)


def _rows(fusion: Op, types: list[ArrayType]) -> int:
    """The fusion's rows, less any short last dimensions, unless all is one flat loop anyway."""
    rows: int = fusion.attrs.get("rows", 1)
    computation: Computation = fusion.attrs["calls"]
    shape = shape_of(computation.results[0])
    if (block := _block_of_rows(computation, rows)) > 1:
        return rows // block
    if rows != math.prod(shape) or (
        all(type_.layout is None for type_ in types) and is_flat(computation)
    ):
        return rows
    for size in reversed(shape):
        copies = math.prod(shape) // rows * size
        if size > UNROLLED_EXTENT or copies > MOST_UNROLLED or rows < size * FEWEST_LANES:
            break
        rows //= size
    return rows


def _block_of_rows(computation: Computation, rows: int) -> int:
    """How many short rows to take as one, so that costly work on their totals has a vector too."""
    inner = [shape_of(op) for op in computation.ops if op.operands]
    length = max(map(math.prod, inner), default=0) // rows
    if not UNROLLED_EXTENT < length <= SHORT_ROW or all(shape[-1:] != (length,) for shape in inner):
        return 1
    for op in computation.ops:
        if COSTS.get(op.opcode, 0) >= COSTS["exponential"] and math.prod(shape_of(op)) == rows:
            last = next(size for size in (*reversed(shape_of(op)), 0) if size != 1)
            return next((n for n in range(64, 15, -1) if last % n == 0 and rows >= 16 * n), 1)
    return 1


def _reusable(nest: Nest, nodes: list[Expr], operands: int) -> tuple[tuple[int, int], ...]:
    """An operand may be overwritten if each element is read only by the step that replaces it."""
    stages = [stage for stage in nest.body if isinstance(stage, Stage)]
    if len(stages) != len(nest.body):
        return ()
    read: dict[Buffer, set[Expr]] = {}
    for node in nodes:
        if node.op == "load" and node.attr.role == "argument":
            read.setdefault(node.attr, set()).add(node.args[0])
    written: dict[Buffer, list[tuple[Stage, Expr]]] = {}
    for stage in stages:
        for sink in stage.sinks:
            if isinstance(sink, Store) and sink.buffer.role == "argument":
                written.setdefault(sink.buffer, []).append((stage, sink.offset))
    pairs = []
    for result, writes in written.items():
        stage, offsets = writes[0][0], {offset for _, offset in writes}
        only_here = len(stages) == 1 or all(x.axes & mask_of(stage.axes) for x in offsets)
        if only_here and all(other is stage for other, _ in writes):
            pairs += [
                (result.place - operands, operand.place)  # type: ignore[operator]
                for operand, loads in read.items()
                if (operand.size, operand.dtype.itemsize) == (result.size, result.dtype.itemsize)
                and loads <= offsets
            ]
    return tuple(sorted(pairs))  # type: ignore[arg-type]


def _tasks(nest: Nest, computation: Computation) -> int:
    if nest.chunks is not None:
        return value_of(nest.chunks.extent)
    work = sum(work_of(op) for op in computation.ops)
    rows = math.prod(value_of(axis.extent) for axis in nest.rows)
    return max(min(work // TASK_WORK, rows, MOST_TASKS), 1)


def _flops(computation: Computation) -> int:
    total = 0
    for op in computation.ops:
        if op.opcode in ("convolution", "dot"):
            total += 2 * op.array.size * rereading(op, 0)
        elif op.opcode in POINTWISE or op.opcode in ("cumulative", "reduce", "reduce-window"):
            total += math.prod(shape_of(op)) * rereading(op, 0) * (op.opcode != "copy")
        elif op.opcode == "while":
            total += _flops(op.attrs["body"]) * op.attrs.get("trip_count", 1)
    return total
