import pytest
from hlo import assert_unchanged, check_runs, opcodes, transform

from hotplate.ir.builder import Builder
from hotplate.ir.graph import Module
from hotplate.ir.types import F32, ArrayType
from hotplate.kernel.lowering import lower
from hotplate.passes.fresh_state import freshen_state
from hotplate.passes.fusion import fuse
from hotplate.passes.fusion.loops import fuse_loops
from hotplate.passes.layouts import assign_layouts
from hotplate.targets.cpu import AVX2


def fusions(program, run=fuse):
    return [op for op in transform(run, program).entry.ops if op.opcode == "fusion"]


def call_of(program):
    (fusion,) = fusions(program)
    return lower(fusion, AVX2, False)


def softmax(rows, length, axis=1):
    full, kept = f"f32[{rows},{length}]", f"f32[{(length, rows)[axis]}]"
    return f"""
        x = {full} parameter(0)
        zero = f32[] constant(0)
        e = {full} exponential(x)
        sum = {kept} reduce(e, zero), dimensions={{{axis}}}, to_apply=add_f32
        wide = {full} broadcast(sum), dimensions={{{1 - axis}}}
        ROOT y = {full} divide(e, wide)"""


def test_a_whole_row_is_one_kernel():
    (fusion,) = fusions(softmax(64, 100))
    assert fusion.attrs["rows"] == 64


@pytest.mark.parametrize("program", [softmax(2, 100_000), softmax(300, 100, axis=0)])
def test_a_reduction_that_no_row_can_hold_ends_its_kernel(program):
    assert len(fusions(program)) == 2
    check_runs(program)


def test_siblings_read_their_operand_once():
    (fusion,) = fusions("""
        x = f32[300,100] parameter(0)
        zero = f32[] constant(0)
        rows = f32[300] reduce(x, zero), dimensions={1}, to_apply=add_f32
        columns = f32[100] reduce(x, zero), dimensions={0}, to_apply=add_f32
        sine = f32[300,100] sine(x)
        ROOT all = (f32[300], f32[100], f32[300,100]) tuple(rows, columns, sine)""")
    assert len(fusion.type.elements) == 3


def test_siblings_with_another_kernel_between_them_stay_apart():
    program = """
        x = f32[100,100] parameter(0)
        sine = f32[100,100] sine(x)
        barrier = f32[100,100] opt-barrier(sine)
        ROOT y = f32[100,100] add(x, barrier)"""
    assert len(fusions(program)) == 2


def test_costly_work_is_not_repeated_under_a_broadcast():
    program = """
        x = f32[300,100] parameter(0)
        w = f32[100] parameter(1)
        e = f32[100] exponential(w)
        wide = f32[300,100] broadcast(e), dimensions={1}
        ROOT y = f32[300,100] multiply(x, wide)"""
    assert len(fusions(program)) == 2


def test_an_update_never_reads_the_array_that_it_overwrites():
    program = """
        x = f32[200] parameter(0)
        head = f32[199] slice(x), slice={[0:199]}
        one = s32[] constant(1)
        ROOT y = f32[200] dynamic-update-slice(x, head, one)"""
    read, update = fusions(program)
    assert update.attrs["aliases"] == ((0, 0),)
    assert update.operands[1].operands == (read,)
    check_runs(program)


def test_only_an_operand_that_is_read_in_step_may_be_overwritten():
    program = """
        x = f32[64,64] parameter(0)
        y = f32[64,64] parameter(1)
        t = f32[64,64] transpose(y), dimensions={1,0}
        ROOT z = f32[64,64] add(x, t)"""
    (fusion,) = fusions(program)
    ((_, operand),) = call_of(program).reusable
    assert fusion.operands[operand].attrs["number"] == 0


def test_new_extents_and_scalars_are_the_same_kernel():
    def scaled(size, rate):
        return call_of(f"""
            x = f32[{size}] parameter(0)
            rate = f32[] constant({rate})
            wide = f32[{size}] broadcast(rate), dimensions={{}}
            ROOT y = f32[{size}] multiply(x, wide)""")

    for first, second in [
        (scaled("100", 0.5), scaled("7,333", 0.01)),
        (call_of(softmax(64, 128)), call_of(softmax(777, 1024))),
    ]:
        assert first.kernel == second.kernel
        assert first.constants != second.constants
    assert call_of(softmax(64, 3)).kernel != call_of(softmax(64, 4)).kernel


def test_a_long_chain_needs_no_deep_recursion():
    b = Builder()
    x = b.parameter(ArrayType(F32, (6, 6)))
    for step in range(3000):
        x = b.transpose(x, (1, 0)) if step % 3 == 0 else b.unary("sine", x)
    check_runs(Module("chain", b.build("main", [x])))


def loop(state, update, trips=20):
    """A loop over a counter `i` and one array `x`, which starts at zero."""
    both = f"(s32[], {state})"
    return f"""
    condition {{
        state = {both} parameter(0)
        i = s32[] get-tuple-element(state), index=0
        limit = s32[] constant({trips})
        ROOT more = pred[] compare(i, limit), direction=LT
    }}
    body {{
        state = {both} parameter(0)
        i = s32[] get-tuple-element(state), index=0
        x = {state} get-tuple-element(state), index=1
        one = s32[] constant(1)
        next = s32[] add(i, one)
        {update}
        ROOT result = {both} tuple(next, y)
    }}
    ENTRY main {{
        start = s32[] constant(0)
        zero = f32[] constant(0)
        zeros = {state} broadcast(zero), dimensions={{}}
        state = {both} tuple(start, zeros)
        ROOT final = {both} while(state), condition=condition, body=body,
            backend_config={{"known_trip_count":{{"n":"{trips}"}}}}
    }}"""


def test_a_loop_over_small_arrays_is_one_kernel():
    program = loop("f32[3]", "y = f32[3] cosine(x)")
    assert len(fusions(program, fuse_loops)) == 1
    check_runs(program)


def test_a_loop_over_large_arrays_is_not():
    assert_unchanged(fuse_loops, loop("f32[5000]", "y = f32[5000] cosine(x)"))


@pytest.mark.parametrize(
    ("trips", "index", "filled"), [(20, "i", False), (19, "i", True), (20, "next", True)]
)
def test_an_array_is_filled_unless_a_loop_overwrites_all_of_it(trips, index, filled):
    update = f"""
        row = f32[1,100] iota(), iota_dimension=1
        left = s32[] constant(0)
        y = f32[20,100] dynamic-update-slice(x, row, {index}, left)"""
    program = loop("f32[20,100]", update, trips)
    if not filled:
        program = transform(lambda module, _: module, program)
        next(op for op in program.entry.ops if op.opcode == "while").attrs["trip_count"] = trips
    assert len(fusions(program, freshen_state)) == (not filled)
    check_runs(program)


def laid_out(module, context):
    return assign_layouts(fuse(module, context), context)


def test_a_batch_of_tiny_arrays_is_stored_batch_minor_inside_a_loop():
    update = """
        swapped = f32[500,2] reverse(x), dimensions={1}
        ramp = f32[500,2] iota(), iota_dimension=0
        y = f32[500,2] add(swapped, ramp)"""
    program = loop("f32[500,2]", update)
    entry = transform(laid_out, program).entry
    (inner,) = [op for op in entry.ops if op.opcode == "while"]
    assert inner.type.elements[1].layout == (0, 1)
    assert entry.results[1].type.layout is None
    check_runs(program)


def test_long_rows_stay_row_major():
    program = transform(fuse, loop("f32[500,20]", "y = f32[500,20] reverse(x), dimensions={1}"))
    assert_unchanged(assign_layouts, program)
    assert opcodes(program)["copy"] == 0
