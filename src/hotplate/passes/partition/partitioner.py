"""The walk over a program that partitions each operation in turn."""

from __future__ import annotations

import logging
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from hotplate.ir.builder import Builder, trace
from hotplate.ir.errors import describe_origin
from hotplate.ir.graph import Computation, Module, Op
from hotplate.ir.opcodes import SEED_TARGET
from hotplate.ir.rewriting import remove_dead_code
from hotplate.ir.sharding import WHOLE, Sharding, Tiling
from hotplate.ir.types import TOKEN, TupleType, leaves
from hotplate.passes.collectives import look_up
from hotplate.passes.context import PassContext
from hotplate.passes.offloading.placement import ANNOTATION
from hotplate.passes.partition.choice import Choice, reshaped
from hotplate.passes.partition.local import LOCAL_FORMS, leaves_terms, unchanged
from hotplate.passes.partition.reshard import Resharder, Shard
from hotplate.passes.partition.rules import RULES, rule_for

Wanted = Sequence[Sharding | None]
"""For each result of an operation, the sharding that a constraint asks for, if one does."""

_LINEAR = frozenset({
    "add", "broadcast", "concatenate", "negate", "reverse", "slice", "subtract", "transpose",
})  # fmt: skip
_REUSE_DISTANCE = 64
"""A resharded array is used again only this few operations later. Further on it is made afresh, so
that a weight gathered for the forward pass does not stay until the backward pass."""


def partition_module(module: Module, context: PassContext) -> Module:
    entry = module.entry
    parameters = _or_replicated(module.attrs.get("parameter_shardings"), entry.parameters)
    results = _or_replicated(module.attrs.get("result_shardings"), entry.results)
    gathered: dict[str, None] = {}
    local = Partitioner(module.partitions, WHOLE, gathered).function(entry, parameters, results)
    if context.settings.explain:
        for reason in gathered:
            message = "hotplate: %s: %s, so it is computed on gathered operands"
            logging.getLogger("hotplate").warning(message, module.name, reason)
    shardings = {"parameter_shardings": parameters, "result_shardings": results}
    return replace(module, entry=local, attrs=module.attrs | shardings)


def _or_replicated(shardings: Wanted | None, values: Sequence[Op]) -> tuple[Sharding, ...]:
    return tuple(
        sharding or Sharding.replicated(len(value.shape))
        for sharding, value in zip(shardings or [None] * len(values), values)
    )


def _whole(values: Iterable[Op]) -> list[Shard]:
    return [Shard(x, Sharding.replicated(len(x.shape))) for x in values]


def _constraints(computation: Computation) -> dict[tuple[Op, int], Sharding]:
    """What the first constraint on each result of each operation asks for."""
    wanted = {}
    for op in reversed(computation.ops):
        if op.opcode == "sharding-constraint":
            (x,) = op.operands
            key = (x.operands[0], x.attrs["index"]) if x.opcode == "get-tuple-element" else (x, 0)
            wanted[key] = op.attrs["sharding"].fitting(op.shape)
    return wanted


INSPECTORS = weakref.WeakValueDictionary[str, Callable[[bytes], None]]()
"""Each is told the serialised sharding of what the `InspectSharding` of its name reads."""


class Partitioner:
    """Builds one computation of the partitions' program."""

    def __init__(self, partitions: int, manual: Tiling, gathered: dict[str, None]) -> None:
        self.partitions = partitions
        self.builder = Builder()
        self.mover = Resharder(self.builder, manual)
        self.gathered = gathered
        self._moved: dict[tuple[Shard, Sharding], tuple[Op, int]] = {}

    def function(
        self, computation: Computation, parameters: Sequence[Sharding], results: Sequence[Sharding]
    ) -> Computation:
        """A computation that takes and gives shards of these shardings."""
        inner = Partitioner(self.partitions, self.mover.manual, self.gathered)
        arguments = [
            Shard(inner.builder.parameter(sharding.local(x.array), x.attrs), sharding)
            for x, sharding in zip(computation.parameters, parameters)
        ]
        shards = inner.moved_all(inner.inline(computation, arguments), results)
        return remove_dead_code(inner.builder.build(computation.name, shards))

    def inline(self, computation: Computation, arguments: Sequence[Shard]) -> list[Shard]:
        constraints = _constraints(computation)
        values: dict[Op, Sequence[Shard]] = {
            parameter: [x] for parameter, x in zip(computation.parameters, arguments)
        }
        for op in computation.ops:
            if op.opcode == "get-tuple-element":
                values[op] = [values[op.operands[0]][op.attrs["index"]]]
            elif op.opcode != "parameter":
                self.builder.location = op.location
                wanted = [constraints.get((op, i)) for i in range(len(leaves(op.type)))]
                handler = _HANDLERS.get(op.opcode, Partitioner._by_rule)
                values[op] = handler(self, op, [values[x][0] for x in op.operands], wanted)
        return [values[result][0] for result in computation.results]

    def moved(self, x: Shard, target: Sharding) -> Op:
        if x.sharding == target:
            return x.op
        op, when = self._moved.get((x, target), (None, 0))
        if op is None or len(self.builder.ops) - when > _REUSE_DISTANCE:
            op = self.mover.reshard(x, target)
        self._moved[x, target] = op, len(self.builder.ops)
        return op

    def moved_all(self, xs: Iterable[Shard], targets: Iterable[Sharding]) -> list[Op]:
        return list(map(self.moved, xs, targets))

    def _report(self, op: Op, reason: str) -> None:
        name = op.attrs.get("custom_call_target", op.opcode)
        self.gathered[f"{name}{describe_origin(op)} {reason}"] = None

    def _by_rule(self, op: Op, operands: Sequence[Shard], wanted: Wanted) -> Sequence[Shard]:
        b = self.builder
        if all(x.sharding.is_replicated for x in operands) and not (
            op.opcode in RULES and any(s and not s.is_replicated for s in wanted)
        ):
            return _whole(b.unpack(b.insert(op.with_operands([x.op for x in operands]))))
        rule = rule_for(op)
        for labels, x in zip(rule.operands, operands):
            if any(t and label is None for label, t in zip(labels, x.sharding.dimensions)):
                self._report(op, "has no rule for this sharding")
        pending = _pending_sum(op, operands)
        choice = Choice(rule, operands, next(filter(None, wanted), None), pending)
        shards = tuple(
            self.moved(x, choice.sharding(labels, x.sharding.unreduced and pending))
            for x, labels in zip(operands, rule.operands)
        )
        if op.opcode not in RULES:
            return _whole(b.unpack(b.insert(op.with_operands(shards))))

        rows = [[*rule.result, *[None] * t.rank][: t.rank] for t in leaves(op.type)]
        shardings = [choice.sharding(labels, pending) for labels in rows]
        types = tuple(map(Sharding.local, shardings, leaves(op.type)))
        type_ = TupleType(types) if isinstance(op.type, TupleType) else types[0]
        local = Op(op.opcode, shards, type_, op.attrs, op.location)
        results = LOCAL_FORMS.get(op.opcode, unchanged)(self.mover, local, rule, choice)
        terms = choice.reduced(rule.result) if leaves_terms(op) else WHOLE
        if not terms:
            return list(map(Shard, results, shardings))
        (sharding,) = shardings
        summed = wanted[0] or sharding
        term = Shard(results[0], sharding._replace(unreduced=pending.then(terms)))
        return [Shard(self.moved(term, summed), summed)]

    def _constraint(self, op: Op, operands: Sequence[Shard], wanted: Wanted) -> Sequence[Shard]:
        sharding = op.attrs["sharding"].fitting(op.shape)
        return [Shard(self.moved(operands[0], sharding), sharding)]

    def _reshape(self, op: Op, operands: Sequence[Shard], wanted: Wanted) -> Sequence[Shard]:
        (x,) = operands
        before, after = reshaped(x.sharding.dimensions, op.operands[0].shape, op.shape)
        if before != x.sharding.dimensions:
            self._report(op, "would interleave the shards")
        shard = self.moved(x, x.sharding._replace(dimensions=before))
        sharding = x.sharding._replace(dimensions=after)
        return [Shard(self.builder.reshape(shard, sharding.local(op.array).shape), sharding)]

    def _barrier(self, op: Op, operands: Sequence[Shard], wanted: Wanted) -> Sequence[Shard]:
        shards = [x.op for x in operands]
        results = self.builder.emit_many(op.opcode, shards, [x.array for x in shards])
        return [Shard(result, x.sharding) for result, x in zip(results, operands)]

    def _call(self, op: Op, operands: Sequence[Shard], wanted: Wanted) -> Sequence[Shard]:
        return self.inline(op.attrs["to_apply"], operands)

    def _while(self, op: Op, operands: Sequence[Shard], wanted: Wanted) -> Sequence[Shard]:
        state = _or_replicated(wanted, op.operands)
        attrs = dict(op.attrs)
        condition = self.function(attrs.pop("condition"), state, [Sharding.replicated(0)])
        body = self.function(attrs.pop("body"), state, state)
        results = self.builder.while_loop(condition, body, self.moved_all(operands, state), **attrs)
        return list(map(Shard, results, state))

    def _conditional(self, op: Op, operands: Sequence[Shard], wanted: Wanted) -> Sequence[Shard]:
        index, *arguments = operands
        branches = op.attrs["branch_computations"]
        shardings = _or_replicated(wanted, branches[0].results)
        results = self.builder.conditional(
            self.moved(index, Sharding.replicated(0)),
            [self.function(c, [x.sharding for x in arguments], shardings) for c in branches],
            [x.op for x in arguments],
        )
        return list(map(Shard, results, shardings))

    def _manual(self, op: Op, operands: Sequence[Shard], wanted: Wanted) -> Sequence[Shard]:
        """shard_map. Its body sees the shards along its axes as whole arrays, to divide again."""
        axes, body, outer = op.attrs["axes"], op.attrs["to_apply"], self.mover
        arguments = []
        for x, manual, parameter in zip(operands, op.attrs["in_shardings"], body.parameters):
            free = x.sharding.beyond(manual).fitting(parameter.shape)
            if not axes.then(free.tiling).is_even():
                free = Sharding.replicated(len(parameter.shape))
            arguments.append(Shard(self.moved(x, manual.then(free)), free))
        self.mover = outer._replace(manual=outer.manual.then(axes))
        results = self.inline(body, arguments)
        self.mover = outer
        return [
            Shard(x.op, manual.then(x.sharding))
            for x, manual in zip(results, op.attrs["out_shardings"])
        ]

    def _custom_call(self, op: Op, operands: Sequence[Shard], wanted: Wanted) -> Sequence[Shard]:
        otherwise = Partitioner._on_one_device if "device" in op.attrs else Partitioner._by_rule
        return _TARGETS.get(op.attrs["custom_call_target"], otherwise)(self, op, operands, wanted)

    def _placement(self, op: Op, operands: Sequence[Shard], wanted: Wanted) -> Sequence[Shard]:
        """Each device moves its own shard."""
        (x,) = operands
        (moved,) = self.builder.emit_many(op.opcode, [x.op], [x.op.array], **op.attrs)
        return [Shard(moved, x.sharding)]

    def _inspection(self, op: Op, operands: Sequence[Shard], wanted: Wanted) -> Sequence[Shard]:
        if report := INSPECTORS.get(op.attrs.get("backend_config", "")):
            report(operands[0].sharding.serialize())
        return operands

    def _seed(self, op: Op, operands: Sequence[Shard], wanted: Wanted) -> Sequence[Shard]:
        """Partitions that hold copies of a value must draw the same one."""
        b = self.builder
        (seed,) = b.unpack(b.insert(op.with_operands(())))
        pieces = self.mover.manual.held or (0,) * self.partitions
        pairs = tuple((pieces.index(piece), partition) for partition, piece in enumerate(pieces))
        return _whole([b.emit("collective-permute", [seed], seed.type, source_target_pairs=pairs)])

    def _on_one_device(self, op: Op, operands: Sequence[Shard], wanted: Wanted) -> Sequence[Shard]:
        """A host callback outside shard_map is called once, and everybody gets its results."""
        b, attrs, types = self.builder, dict(op.attrs), leaves(op.type)
        device = attrs.pop("device")
        arguments = self.moved_all(operands, _or_replicated(None, op.operands))

        def call(b: Builder, *xs: Op) -> list[Op]:
            b.location = op.location
            return b.emit_many(op.opcode, xs, types, **attrs)

        def idle(b: Builder, *_: Op) -> list[Op]:
            return [
                b.emit("after-all", (), t) if t.dtype is TOKEN else b.full(t.shape, 0, t.dtype)
                for t in types
            ]

        branches = [trace(f.__name__, [x.array for x in arguments], f) for f in (idle, call)]
        chosen = look_up(b, [int(p == device) for p in range(self.partitions)])
        pairs = tuple((device, p) for p in range(self.partitions))
        return _whole(
            x
            if x.dtype is TOKEN
            else b.emit("collective-permute", [x], x.type, source_target_pairs=pairs)
            for x in b.conditional(chosen, branches, arguments)
        )


_Handler = Callable[[Partitioner, Op, Sequence[Shard], Wanted], Sequence[Shard]]
_TARGETS: dict[str, _Handler] = {
    ANNOTATION: Partitioner._placement,
    "InspectSharding": Partitioner._inspection,
    SEED_TARGET: Partitioner._seed,
}
_HANDLERS: dict[str, _Handler] = {
    "call": Partitioner._call,
    "conditional": Partitioner._conditional,
    "manual-computation": Partitioner._manual,
    "custom-call": Partitioner._custom_call,
    "opt-barrier": Partitioner._barrier,
    "reshape": Partitioner._reshape,
    "sharding-constraint": Partitioner._constraint,
    "while": Partitioner._while,
}


def _pending_sum(op: Op, operands: Sequence[Shard]) -> Tiling:
    """The sum that the operands still await, if the operation can be done term by term."""
    sums = [x.sharding.unreduced for x in operands]
    if op.opcode in ("multiply", "dot") and not all(sums):
        return sums[0] or sums[1]
    between_floats = op.opcode == "convert" and op.dtype.is_float and op.operands[0].dtype.is_float
    if (op.opcode in _LINEAR or between_floats) and len(set(sums)) == 1:
        return sums[0]
    return WHOLE
