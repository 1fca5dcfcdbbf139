"""The walks that passes are made of.

Operations and computations are treated as immutable, so whatever a walk leaves unchanged is shared
with its input, and one computation may be called from several places.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from hotplate.ir.builder import Builder
from hotplate.ir.graph import Computation, Module, Op
from hotplate.ir.types import TOKEN, TupleType, leaves

Replacement: TypeAlias = Op | Sequence[Op] | None
"""What stands for an operation: a value, a value for each of its results, or None to keep it."""
Rewrite: TypeAlias = Callable[[Builder, Op], Replacement]

CONTROL = frozenset({"call", "conditional", "while"})
CALLERS = CONTROL | {
    "all-reduce", "cumulative", "fusion", "reduce", "reduce-scatter", "reduce-window", "scatter",
    "select-and-scatter", "sort",
}  # fmt: skip


def reopened(computation: Computation) -> tuple[Builder, dict[Op, Op]]:
    """A builder with a computation's own parameters, and the map from old values to new so far."""
    builder = Builder()
    builder.parameters, builder.ops = list(computation.parameters), list(computation.parameters)
    return builder, {parameter: parameter for parameter in computation.parameters}


def rebuild(computation: Computation, rewrite: Rewrite) -> Computation:
    """A computation with `rewrite(builder, op)` in place of each operation, and no dead code.

    `op` already reads the new values of its operands. Parameters are kept and not offered.
    """
    builder, _ = reopened(computation)
    results = inline(builder, computation, computation.parameters, rewrite)
    return remove_dead_code(builder.build(computation.name, results))


def inline(
    builder: Builder,
    computation: Computation,
    arguments: Sequence[Op],
    rewrite: Rewrite | None = None,
) -> list[Op]:
    """Adds a copy of a computation's operations to a builder, and returns its results."""
    values = dict(zip(computation.parameters, arguments))
    replaced_tuples: dict[Op, Sequence[Op]] = {}
    for op in computation.ops:
        opcode = op.opcode
        if opcode == "parameter":
            continue
        if opcode == "get-tuple-element" and op.operands[0] in replaced_tuples:
            values[op] = replaced_tuples[op.operands[0]][op.attrs["index"]]
            continue
        new = Op(opcode, tuple([values[x] for x in op.operands]), op.type, op.attrs, op.location)
        builder.location = op.location
        replacement = rewrite(builder, new) if rewrite else None
        if replacement is None or replacement is new:
            values[op] = builder.insert(new)
        elif isinstance(replacement, Op):
            values[op] = replacement
        elif isinstance(op.type, TupleType):
            replaced_tuples[op] = replacement
        else:
            (values[op],) = replacement
    return [values[result] for result in computation.results]


def with_attrs(op: Op, **attrs: object) -> Op:
    """A copy of an operation with some attributes added or changed."""
    return Op(op.opcode, op.operands, op.type, {**op.attrs, **attrs}, op.location)


def structure(computation: Computation) -> Hashable:
    """A key that is equal for computations that differ only in names and locations."""
    number = {op: i for i, op in enumerate(computation.ops)}.__getitem__
    steps = [
        (op.opcode, op.type, *attribute_keys(op), *map(number, op.operands))
        for op in computation.ops
    ]
    return (*map(number, computation.results), *steps)


def attribute_keys(op: Op) -> list[Hashable]:
    """An operation's attributes, with the `structure` of each that is a computation."""
    return [(k, structure(v) if isinstance(v, Computation) else v) for k, v in op.attrs.items()]


def computations(root: Computation, through: Collection[str] = CALLERS) -> list[Computation]:
    """`root` and all that it calls through the given opcodes, once each, callees first."""
    order: dict[Computation, None] = {}
    opened: set[Computation] = set()
    stack = [root]
    while stack:
        top = stack[-1]
        if top in opened:
            order[stack.pop()] = None
            continue
        opened.add(top)
        stack += [
            c for op in top.ops if op.opcode in through for c in op.called() if c not in opened
        ]
    return list(order)


def map_computations(
    module: Module,
    transform: Callable[[Computation], Computation],
    through: Collection[str] = CONTROL,
) -> Module:
    """Transforms the entry, loop bodies and conditions, and branches, callees first.

    With `through=CALLERS`, reducers, comparators and the insides of fusions are transformed too.
    """
    done: dict[Computation, Computation] = {}
    for computation in computations(module.entry, through):
        done[computation] = transform(_redirect_calls(computation, done, through))
    return replace(module, entry=done[module.entry])


def rewrite_module(
    module: Module,
    rewrites: Mapping[str, Rewrite],
    through: Collection[str] = CONTROL,
) -> Module:
    """Rebuilds a module by a table of rewrites, skipping computations with none of its opcodes."""

    def rewrite(builder: Builder, op: Op) -> Replacement:
        return rewrites[op.opcode](builder, op) if op.opcode in rewrites else None

    def transform(computation: Computation) -> Computation:
        affected = any(op.opcode in rewrites for op in computation.ops)
        return rebuild(computation, rewrite) if affected else computation

    return map_computations(module, transform, through)


def map_called(op: Op, transform: Callable[[Computation], Computation]) -> Op:
    """A copy of an operation that calls `transform(c)` in place of each computation `c`."""
    attrs = {k: transform(v) if isinstance(v, Computation) else v for k, v in op.attrs.items()}
    if "branch_computations" in attrs:
        attrs["branch_computations"] = tuple(map(transform, op.attrs["branch_computations"]))
    return Op(op.opcode, op.operands, op.type, attrs, op.location)


def _redirect_calls(
    computation: Computation, done: Mapping[Computation, Computation], through: Collection[str]
) -> Computation:
    changed: dict[Op, Op] = {}
    for op in computation.ops:
        new = op
        if op.opcode in through and any(done[callee] is not callee for callee in op.called()):
            new = map_called(op, done.__getitem__)
        if changed and not changed.keys().isdisjoint(op.operands):
            new = new.with_operands([changed.get(x, x) for x in op.operands])
        if new is not op:
            changed[op] = new
    if not changed:
        return computation
    ops = [changed.get(op, op) for op in computation.ops]
    results = [changed.get(op, op) for op in computation.results]
    return Computation(computation.name, computation.parameters, ops, results)


def has_side_effect(op: Op) -> bool:
    """Whether an operation must run even if nothing reads its result."""
    if op.opcode == "custom-call":
        return bool(op.attrs.get("has_side_effect")) or any(
            leaf.dtype is TOKEN for leaf in leaves(op.type)
        )
    return op.opcode in CONTROL and any(
        inner.opcode == "custom-call" and has_side_effect(inner)
        for callee in op.called()
        for computation in computations(callee, CONTROL)
        for inner in computation.ops
    )


_MAY_HAVE_EFFECT = CONTROL | {"custom-call"}


def live_ops(computation: Computation, results: Iterable[Op]) -> set[Op]:
    """The operations that some results, or a side effect, depend on."""
    live = set(results)
    for op in reversed(computation.ops):
        if op in live or (op.opcode in _MAY_HAVE_EFFECT and has_side_effect(op)):
            live.add(op)
            live.update(op.operands)
    return live


def remove_dead_code(computation: Computation) -> Computation:
    """A computation without the operations that nothing needs. Parameters stay."""
    live = live_ops(computation, computation.results)
    live.update(computation.parameters)
    if len(live) == len(computation.ops):
        return computation
    ops = [op for op in computation.ops if op in live]
    return Computation(computation.name, computation.parameters, ops, computation.results)
