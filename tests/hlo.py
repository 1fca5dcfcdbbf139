"""Helpers for tests that are written as HLO text.

A program is a module, or just the lines of its entry computation. The scalar functions `add_f32`,
`maximum_s32` and so on need no definition.
"""

import re
from collections import Counter

from hotplate.ir.evaluator import evaluate
from hotplate.ir.graph import Module
from hotplate.ir.parser import parse
from hotplate.ir.printer import to_text
from hotplate.ir.rewriting import computations
from hotplate.ir.values import differences, random_arrays
from hotplate.ir.verifier import verify
from hotplate.passes.context import PassContext
from hotplate.settings import Settings

_COMBINER = re.compile(r"=%?((add|multiply|maximum|minimum|and|or|xor)_(pred|[a-z]+\d+))\b")


def complete(text):
    """The text with its entry wrapped and its scalar functions defined."""
    if "HloModule" in text:
        return text
    if re.match(r"\s*(ROOT\s+)?\S+\s*=", text):
        text = f"ENTRY main {{\n{text}\n}}"
    definitions = [
        f"{name} {{ x = {t}[] parameter(0) y = {t}[] parameter(1) ROOT z = {t}[] {opcode}(x, y) }}"
        for name, opcode, t in sorted(set(_COMBINER.findall(text)))
        if not re.search(rf"^\s*%?{name}\b", text, re.MULTILINE)
    ]
    return " ".join(["HloModule test", *definitions, text])


def module(program):
    return program if isinstance(program, Module) else parse(complete(program))


def arguments(program, seed=0):
    return random_arrays([op.array for op in module(program).entry.parameters], seed)


def opcodes(program):
    """How often each opcode occurs in a program and its callees, parameters and tuples aside."""
    found = Counter(op.opcode for each in computations(module(program).entry) for op in each.ops)
    del found["parameter"], found["get-tuple-element"]
    return found


def assert_agree(found, expected, tolerance=None):
    faults = differences(found, expected, tolerance)
    assert not faults, "\n".join(faults)


def assert_same_values(before, after, inputs=None, tolerance=None):
    inputs = arguments(before) if inputs is None else inputs
    assert_agree(evaluate(module(after), inputs), evaluate(module(before), inputs), tolerance)


def transform(run, program, target=None, *, evaluated=True, **settings):
    """The module that a pass makes, verified and, unless told not to, compared with its input."""
    from hotplate.targets.cpu import host_target

    result = run(module(program), PassContext(target or host_target(), Settings(**settings)))
    verify(result)
    if evaluated:
        assert_same_values(program, result)
    return result


def after(run, program, target=None, **options):
    """The text that a pass makes."""
    return to_text(transform(run, program, target, **options))


def assert_unchanged(run, program, target=None, **options):
    assert after(run, program, target, **options) == to_text(module(program))


def run_compiled(program, inputs, target=None, **settings):
    """A program's results on hotplate."""
    from hotplate import compiler, runtime

    executable = compiler.compile_module(module(program), target, Settings(verify=True, **settings))
    return runtime.execute(executable, inputs)


def run_on_xla(program, inputs):
    from hotplate.cli.xla import XlaProgram

    text = to_text(program) if isinstance(program, Module) else complete(program)
    return XlaProgram(text, is_hlo=True).run(inputs)


def check_runs(program, inputs=None, tolerance=None, target=None, **settings):
    """Runs a program on hotplate, compares it with the evaluator, and returns its results."""
    inputs = arguments(program) if inputs is None else inputs
    results = run_compiled(program, inputs, target, **settings)
    assert_agree(results, evaluate(module(program), inputs), tolerance)
    return results
