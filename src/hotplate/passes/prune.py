"""Removes the state of loops, and the operands and results of conditionals, that nothing needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from hotplate.ir.builder import Builder
from hotplate.ir.graph import Computation, Module, Op
from hotplate.ir.rewriting import has_side_effect, remove_dead_code
from hotplate.passes.context import PassContext

_PRUNED = frozenset({"conditional", "while"})


def prune(module: Module, context: PassContext) -> Module:
    entry = module.entry
    if not any(op.opcode in _PRUNED for op in entry.ops):
        return module
    liveness = _Liveness(entry)
    liveness.need(entry.results)
    return replace(module, entry=liveness.pruned(range(len(entry.parameters)), entry.results))


class _Liveness:
    """What one computation needs. It only grows, so each operation is visited once."""

    def __init__(self, computation: Computation) -> None:
        self.computation = computation
        self.live: set[Op] = set()
        self.new_parameters: list[int] = []
        """The parameters that became live since the caller last emptied this list."""
        self.inner: dict[Op, list[_Liveness]] = {}
        self.outputs: dict[Op, set[int]] = defaultdict(set)
        self.need(filter(has_side_effect, computation.ops))

    def need(self, values: Iterable[Op]) -> None:
        stack = list(values)
        while stack:
            op = stack.pop()
            if op in self.live:
                continue
            self.live.add(op)
            if op.opcode == "parameter":
                self.new_parameters.append(op.attrs["number"])
            elif op.opcode in _PRUNED:
                stack += self._enter(op, [])
            elif op.opcode == "get-tuple-element" and op.operands[0].opcode in _PRUNED:
                stack += [op.operands[0], *self._enter(op.operands[0], [op.attrs["index"]])]
            else:
                stack += op.operands

    def _enter(self, op: Op, outputs: list[int]) -> list[Op]:
        """The further operands that a loop or a conditional needs, to give some more outputs."""
        needed = []
        if op.opcode == "conditional":
            if op not in self.inner:
                self.inner[op] = [_Liveness(branch) for branch in op.attrs["branch_computations"]]
                needed.append(op.operands[0])
            self.outputs[op].update(outputs)
            for branch in self.inner[op]:
                branch.need(branch.computation.results[index] for index in outputs)
                needed += [op.operands[1 + number] for number in branch.take_new_parameters()]
            return needed
        if op not in self.inner:
            condition = _Liveness(op.attrs["condition"])
            condition.need(condition.computation.results)
            self.inner[op] = [condition, _Liveness(op.attrs["body"])]
        condition, body = self.inner[op]
        pending = outputs + condition.take_new_parameters() + body.take_new_parameters()
        while pending:
            self.outputs[op].update(pending)
            needed += [op.operands[index] for index in pending]
            body.need(body.computation.results[index] for index in pending)
            pending = body.take_new_parameters()
        return needed

    def take_new_parameters(self) -> list[int]:
        numbers, self.new_parameters = self.new_parameters, []
        return numbers

    def pruned(self, parameters: Iterable[int], results: Sequence[Op]) -> Computation:
        """The live part, with only the given parameters and results."""
        old, builder = self.computation, Builder()
        kept = [old.parameters[number] for number in parameters]
        values = {x: builder.parameter(x.array, x.attrs) for x in kept}
        elements: dict[Op, dict[int, Op]] = {}
        for op in old.ops:
            if op not in self.live or op.opcode == "parameter":
                continue
            if op.opcode in _PRUNED:
                builder.location = op.location
                outputs = sorted(self.outputs[op])
                elements[op] = dict(zip(outputs, self._control(builder, op, outputs, values)))
            elif op.opcode == "get-tuple-element" and op.operands[0] in elements:
                values[op] = elements[op.operands[0]][op.attrs["index"]]
            else:
                values[op] = builder.insert(op.with_operands([values[x] for x in op.operands]))
        return remove_dead_code(builder.build(old.name, [values[x] for x in results]))

    def _control(self, b: Builder, op: Op, outputs: list[int], values: dict[Op, Op]) -> list[Op]:
        def giving_outputs(inner: _Liveness, parameters: list[int]) -> Computation:
            return inner.pruned(parameters, [inner.computation.results[i] for i in outputs])

        if op.opcode == "while":
            condition, body = self.inner[op]
            attrs = {k: v for k, v in op.attrs.items() if k not in ("condition", "body")}
            return b.while_loop(
                condition.pruned(outputs, condition.computation.results),
                giving_outputs(body, outputs),
                [values[op.operands[index]] for index in outputs],
                **attrs,
            )
        index, *operands = op.operands
        branches = self.inner[op]
        read = [
            number
            for number in range(len(operands))
            if any(branch.computation.parameters[number] in branch.live for branch in branches)
        ]
        return b.conditional(
            values[index],
            [giving_outputs(branch, read) for branch in branches],
            [values[operands[number]] for number in read],
        )
