"""The verifier accepts what the builder makes, and names what is wrong with the rest."""

import pytest
from fuzzing.steps import random_program

from hotplate.ir.builder import Builder
from hotplate.ir.graph import Op
from hotplate.ir.opcodes import ATTRIBUTES
from hotplate.ir.type_rules import RULES
from hotplate.ir.types import F32, S32, ArrayType
from hotplate.ir.verifier import VerificationError, verify, verify_op


def test_every_operation_has_a_rule():
    assert RULES.keys() == ATTRIBUTES.keys()


def test_a_wrong_result_shape_is_always_caught():
    chosen_freely = ("iota", "parameter", "broadcast")
    for seed in range(150):
        module, _ = random_program(seed)
        verify(module)
        for op in module.entry.ops:
            if isinstance(op.type, ArrayType) and op.opcode not in chosen_freely and op.array.size:
                wrong = op.type._replace(shape=(*op.shape, 2))
                with pytest.raises(VerificationError, match=op.opcode):
                    verify_op(Op(op.opcode, op.operands, wrong, op.attrs))


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda c: c.ops.reverse(), "before one of its operands"),
        (lambda c: c.ops.append(c.ops[-1]), "listed twice"),
        (lambda c: c.ops.pop(), "a result is not among"),
        (lambda c: c.parameters.reverse(), "numbered in order"),
        (lambda c: setattr(c.parameters[1], "type", ArrayType(S32, ())), "element types differ"),
    ],
)
def test_a_fault_in_a_callee_is_found(damage, reason):
    inner, outer = Builder(), Builder()
    x, y = (inner.parameter(ArrayType(F32, ())) for _ in range(2))
    callee = inner.build("callee", [inner.add(x, y)])
    damage(callee)
    results = outer.call(callee, [outer.parameter(op.array) for op in callee.parameters])
    with pytest.raises(VerificationError, match=f"in callee: .*{reason}"):
        verify(outer.build("main", results))
