"""Runs one program two ways and says how the results differ.

The tolerance: integers, predicates and exact floats must be equal (but -0 equals +0). A rounded
float may be off by the `error` of its `Range`, which allows 5 units in the last place for a math
function and one for each other rounding on its way.
"""

import functools
import traceback
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import hlo
import numpy as np

from fuzzing.programs import random_input
from fuzzing.steps import random_program
from hotplate import compiler, runtime
from hotplate.ir.attributes import WindowDimension
from hotplate.ir.evaluator import evaluate
from hotplate.ir.evaluator.elementwise import widen
from hotplate.ir.graph import Module
from hotplate.ir.rewriting import rewrite_module
from hotplate.ir.values import difference
from hotplate.settings import current
from hotplate.targets.cpu import CPU_TARGETS


class Case(NamedTuple):
    module: Module
    inputs: list
    errors: list
    """How far off each result may be."""


def allowed_error(ranges, op):
    return ranges[op].error if op in ranges else 0.0


def random_case(seed):
    module, scope = random_program(seed)
    ranges = scope.ranges
    generator = np.random.default_rng(seed)
    inputs = [random_input(op.array, generator, scope.has_nans) for op in module.entry.parameters]
    return Case(module, inputs, [allowed_error(ranges, op) for op in module.entry.results]), ranges


def on_hotplate(target_name=None):
    target = CPU_TARGETS[target_name] if target_name else None

    def run(module, inputs):
        executable = compiler.compile_module(module, target, replace(current(), verify=True))
        return runtime.execute(executable, inputs, poisoned_device())

    return run


@functools.cache
def poisoned_device():
    return runtime.Device(settings=replace(current(), poison=True))


def suits_xla(case):
    """XLA has no operation for threefry."""
    return "threefry" not in hlo.opcodes(case.module)


def on_xla(module, inputs):
    def as_window(b, op):
        axis = op.attrs["dimension"]
        size = op.shape[axis]
        window = [WindowDimension(1)] * len(op.shape)
        window[axis] = WindowDimension(size, 1, *(size - 1, 0)[:: -1 if op.attrs["reverse"] else 1])
        attrs = {"window": tuple(window), "to_apply": op.attrs["to_apply"]}
        return b.emit("reduce-window", op.operands, op.type, **attrs)

    standard = rewrite_module(module, {"cumulative": as_window})
    return hlo.run_on_xla(replace(standard, donated={}), inputs)


def fault(case, run):
    """How `run(module, inputs)` departs from the evaluator, or None."""
    expected = evaluate(case.module, case.inputs)
    inputs = [array.copy() for array in case.inputs]
    try:
        found = run(case.module, inputs)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return f"{type(error).__name__}: {error} ({Path(frame.filename).name}:{frame.lineno})"
    for number, (given, original) in enumerate(zip(inputs, case.inputs)):
        if number not in case.module.donated and given.tobytes() != original.tobytes():
            return f"Overwritten: parameter {number}"
    for number, (x, y, error) in enumerate(zip(found, expected, case.errors, strict=True)):
        if error and x.shape == y.shape:
            with np.errstate(invalid="ignore"):
                x = np.where(np.abs(widen(x) - widen(y)) <= error, y, x)
        if words := difference(np.asarray(x), y, tolerance=0):
            return f"Wrong: result {number}: {words}"
    return None
