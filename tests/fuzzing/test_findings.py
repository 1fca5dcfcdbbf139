"""Programs that the fuzzer found wrong, as it shrank them."""

import hlo
import numpy as np
import pytest

from fuzzing.programs import random_input

FINDINGS = {
    "state that takes its value from state with another layout": """
        more {
          s = (s32[48,4], s32[48,4], s32[]) parameter(0)
          i = s32[] get-tuple-element(s), index=2  n = s32[] constant(2)
          ROOT less = pred[] compare(i, n), direction=LT
        }
        body {
          s = (s32[48,4], s32[48,4], s32[]) parameter(0)
          x = s32[48,4] get-tuple-element(s), index=1  y = s32[48,4] add(x, x)
          i = s32[] get-tuple-element(s), index=2  one = s32[] constant(1)  j = s32[] add(i, one)
          ROOT t = (s32[48,4], s32[48,4], s32[]) tuple(y, x, j)
        }
        ENTRY main {
          x = s32[48,4] parameter(0)  y = s32[48,4] parameter(1)  zero = s32[] constant(0)
          s = (s32[48,4], s32[48,4], s32[]) tuple(x, y, zero)
          w = (s32[48,4], s32[48,4], s32[]) while(s), condition=more, body=body
          ROOT r = s32[48,4] get-tuple-element(w), index=0
        }""",
}


@pytest.mark.parametrize("name", FINDINGS)
def test_a_finding_stays_fixed(name):
    module, generator = hlo.module(FINDINGS[name]), np.random.default_rng(0)
    inputs = [random_input(op.array, generator) for op in module.entry.parameters]
    hlo.check_runs(module, inputs, tolerance=0)
