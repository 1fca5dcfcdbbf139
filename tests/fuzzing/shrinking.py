"""Cuts a failing program down to the few operations that fail."""

from dataclasses import replace

from fuzzing.programs import is_inexact
from fuzzing.trial import Case, allowed_error
from hotplate.ir.builder import Builder
from hotplate.ir.evaluator import evaluate
from hotplate.ir.graph import Computation
from hotplate.ir.rewriting import live_ops
from hotplate.ir.types import ArrayType


def shrink(case, ranges, fails):
    """A smaller case that still `fails`.

    It keeps as few results as it can, and turns as many operations as it can into parameters that
    are given the values those operations had.
    """
    entry = case.module.entry
    arrays = [op for op in entry.ops if isinstance(op.type, ArrayType)]
    everything = Computation(entry.name, entry.parameters, entry.ops, arrays)
    values = dict(zip(arrays, evaluate(everything, case.inputs)))
    donated = {entry.parameters[number] for number in case.module.donated}

    def cut(results, sources):
        needed = set(results)
        for op in reversed(entry.ops):
            if op in needed and op not in sources:
                needed.update(op.operands)
        builder, new = Builder(), {}
        for op in filter(needed.__contains__, entry.ops):
            if op in sources:
                new[op] = builder.parameter(op.type)
            else:
                new[op] = builder.insert(op.with_operands([new[x] for x in op.operands]))
        inputs = [op for op in new if op in sources]
        module = replace(
            case.module,
            entry=builder.build(entry.name, [new[op] for op in results]),
            donated={number: None for number, op in enumerate(inputs) if op in donated},
        )
        errors = [allowed_error(ranges, op) for op in results]
        return Case(module, [values[op].copy() for op in inputs], errors)

    results, sources = list(entry.results), set(entry.parameters)
    offered = [op for op in arrays if op.operands and (op in ranges or not is_inexact(op.dtype))]
    results = next(([op] for op in offered if fails(cut([op], sources))), results)
    for op in results[:]:
        fewer = [other for other in results if other is not op]
        if fewer and fails(cut(fewer, sources)):
            results = fewer
    live = live_ops(entry, results)
    for op in reversed(arrays):
        if op.operands and op in live and op not in results and fails(cut(results, sources | {op})):
            sources.add(op)
    smaller = cut(results, sources)
    return smaller if fails(smaller) else case
