"""A seeded sample of random programs, and proof that the fuzzer would notice a fault."""

import hlo
import pytest
from sampling import FULL

from fuzzing.shrinking import shrink
from fuzzing.trial import fault, on_hotplate, random_case
from hotplate.ir.evaluator import evaluate
from hotplate.ir.opcodes import ELEMENTWISE
from hotplate.ir.printer import to_text
from hotplate.ir.rewriting import rewrite_module
from hotplate.targets.cpu import CPU_TARGETS, runs_here

BATCH = 500 if FULL else 25
TARGETS = ("avx512", "avx2", "x86-64")


@pytest.mark.parametrize("batch", range(40 if FULL else 9))
def test_random_programs_agree_with_the_evaluator(batch):
    target = TARGETS[batch % len(TARGETS)]
    run = on_hotplate(target if runs_here(CPU_TARGETS[target]) else None)
    for seed in range(batch * BATCH, (batch + 1) * BATCH):
        case, _ = random_case(seed)
        assert not fault(case, run), f"seed {seed}\n{to_text(case.module)}"


def test_a_planted_fault_is_found_and_shrunk():
    def forgets_to_reverse(module, inputs):
        return evaluate(rewrite_module(module, {"reverse": lambda b, op: op.operands[0]}), inputs)

    def fails(case):
        return fault(case, forgets_to_reverse)

    large = (pair for pair in map(random_case, range(500)) if len(pair[0].module.entry.ops) > 20)
    case, ranges = next(pair for pair in large if fails(pair[0]))
    assert hlo.opcodes(shrink(case, ranges, fails).module).keys() - {"add"} == {"reverse"}


def test_programs_cover_what_is_risky():
    seen = set().union(*(hlo.opcodes(random_case(seed)[0].module) for seed in range(300)))
    assert seen - ELEMENTWISE >= {
        "broadcast", "concatenate", "conditional", "convolution", "cumulative", "dot",
        "dynamic-slice", "dynamic-update-slice", "gather", "pad", "reduce", "reduce-window",
        "reshape", "scatter", "select-and-scatter", "slice", "sort", "transpose", "while",
    }  # fmt: skip
