"""Joining dimensions changes no value, and leaves no arithmetic of high rank."""

import hlo
import pytest
from fuzzing.trial import fault, random_case
from sampling import FULL

from hotplate.ir.evaluator import evaluate
from hotplate.passes import ranks

STATE = "f32[2,2,2,2,2,2,2,2]"
GATE = f"""
    state = {STATE} parameter(0)
    gate = f32[2,2,2,2] parameter(1)
    turned = {STATE} dot(gate, state), lhs_contracting_dims={{2,3}}, rhs_contracting_dims={{3,4}}
    back = {STATE} transpose(turned), dimensions={{2,3,4,0,1,5,6,7}}
    r = {STATE} multiply(back, state)
"""


def test_a_gate_on_two_qubits_has_three_dimensions():
    module = hlo.transform(ranks.lower_ranks, GATE)
    shapes = {op.opcode: op.shape for op in module.entry.ops}
    assert (shapes["dot"], shapes["transpose"]) == ((4, 8, 8), (8, 4, 8))
    assert len(shapes["multiply"]) == 3


def test_ordinary_ranks_are_left_alone():
    program = "x = f32[2,3,4,5] parameter(0) r = f32[4,5,2,3] transpose(x), dimensions={2,3,0,1}"
    hlo.assert_unchanged(ranks.lower_ranks, program)


@pytest.mark.parametrize("high_rank", [2, 3])
def test_random_programs_keep_their_values(monkeypatch, high_rank):
    monkeypatch.setattr(ranks, "HIGH_RANK", high_rank)

    def run(module, inputs):
        return evaluate(hlo.transform(ranks.lower_ranks, module, evaluated=False), inputs)

    for seed in range(1000 if FULL else 60):
        assert not fault(random_case(seed)[0], run), f"seed {seed}"
