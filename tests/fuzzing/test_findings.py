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
    "one element of a concatenation": """
        x = s32[6,13] parameter(0)  i = s32[] parameter(1)  y = s32[78] reshape(x)
        z = s32[156] concatenate(y, y), dimensions={0}
        r = s32[1] dynamic-slice(z, i), dynamic_slice_sizes={1}""",
    "distinct indices into one element": """
        x = u16[1] parameter(0)  updates = u16[2] parameter(1)  i = s32[2,1] constant({{-1}, {0}})
        r = u16[1] scatter(x, i, updates), update_window_dims={}, inserted_window_dims={0},
            scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add_u16,
            unique_indices=true""",
    "a narrowing store of one lane, which LLVM widens": """
        more {
          s = (bf16[17,2], s32[]) parameter(0)
          i = s32[] get-tuple-element(s), index=1  n = s32[] constant(8)
          ROOT less = pred[] compare(i, n), direction=LT
        }
        body {
          s = (bf16[17,2], s32[]) parameter(0)
          x = bf16[17,2] get-tuple-element(s), index=0  i = s32[] get-tuple-element(s), index=1
          zero = s32[] constant(0)  one = s32[] constant(1)  j = s32[] add(i, one)
          d = bf16[17,1] dynamic-slice(x, zero, i), dynamic_slice_sizes={17,1}
          e = bf16[17,1] add(d, d)
          u = bf16[17,2] dynamic-update-slice(x, e, zero, i)  v = bf16[17,2] negate(u)
          ROOT t = (bf16[17,2], s32[]) tuple(v, j)
        }
        ENTRY main {
          x = bf16[17,2] parameter(0)  zero = s32[] constant(0)
          s = (bf16[17,2], s32[]) tuple(x, zero)
          ROOT w = (bf16[17,2], s32[]) while(s), condition=more, body=body
        }""",
}


@pytest.mark.parametrize("name", FINDINGS)
def test_a_finding_stays_fixed(name):
    module, generator = hlo.module(FINDINGS[name]), np.random.default_rng(0)
    inputs = [random_input(op.array, generator) for op in module.entry.parameters]
    hlo.check_runs(module, inputs, tolerance=0)
