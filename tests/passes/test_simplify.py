"""The simplifier, as text in and opcodes out. `transform` also compares values with the input's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hlo import assert_same_values, assert_unchanged, opcodes, transform
from jax import lax

from hotplate.frontend import import_program
from hotplate.ir.builder import Builder, trace
from hotplate.ir.graph import Module
from hotplate.ir.rewriting import CONTROL, computations
from hotplate.ir.types import F32, S32, ArrayType
from hotplate.passes.hoist import hoist
from hotplate.passes.simplify import simplify
from hotplate.passes.sink import sink

X = "x = f32[4,6] parameter(0)\n"
N = "n = s32[4] parameter(0)\n"


def splat(name, dtype, shape, value):
    return (
        f"{name}0 = {dtype}[] constant({value})\n"
        f"{name} = {dtype}[{shape}] broadcast({name}0), dimensions={{}}\n"
    )


REWRITES = {
    "common subexpression": (
        X + "a = f32[4,6] sine(x) b = f32[4,6] sine(x) r = f32[4,6] add(a, b)",
        "sine add",
    ),
    "negative zero": (X + splat("z", "f32", "4,6", "-0") + "r = f32[4,6] add(z, x)", ""),
    "square": (X + splat("t", "f32", "4,6", 2) + "r = f32[4,6] power(x, t)", "multiply"),
    "offsets": (
        N + splat("c", "s32", 4, 3) + "a = s32[4] add(n, c) r = s32[4] subtract(a, c)",
        "",
    ),
    "lossless conversion": (X + "w = f64[4,6] convert(x) r = f32[4,6] convert(w)", ""),
    "iota is not negative": (
        N
        + splat("z", "s32", 4, 0)
        + "i = s32[4] iota(), iota_dimension=0 p = pred[4] compare(i, z), direction=LT "
        "r = s32[4] select(p, i, n)",
        "",
    ),
    "work before broadcast": (
        "v = f32[4] parameter(0) b = f32[4,6] broadcast(v), dimensions={0} e = f32[4,6] sine(b) "
        "r = f32[4,1] slice(e), slice={[0:4], [2:3]}",
        "sine reshape",
    ),
    "transposes cancel": (
        X + "a = f32[6,4] transpose(x), dimensions={1,0} "
        "r = f32[4,6] transpose(a), dimensions={1,0}",
        "",
    ),
    "strided slices": (
        X + "a = f32[4,3] slice(x), slice={[0:4], [1:6:2]} "
        "r = f32[2,2] slice(a), slice={[1:3], [0:3:2]}",
        "slice",
    ),
    "split and join": (
        X
        + "a = f32[1,6] slice(x), slice={[0:1], [0:6]} b = f32[3,6] slice(x), slice={[1:4], [0:6]} "
        "r = f32[4,6] concatenate(a, b), dimensions={0}",
        "",
    ),
    "constant start is clamped": (
        X + "i = s32[] constant(9) r = f32[2,2] dynamic-slice(x, i, i), dynamic_slice_sizes={2,2}",
        "slice",
    ),
    "gather of one row": (
        X + "i = s32[1] parameter(1) r = f32[1,6] gather(x, i), offset_dims={0,1}, "
        "collapsed_slice_dims={}, start_index_map={0}, index_vector_dim=0, slice_sizes={1,6}",
        "reshape constant dynamic-slice",
    ),
    "cumulative sum": (
        X + "z = f32[] constant(0) r = f32[4,6] reduce-window(x, z), "
        "window={size=1x6 pad=0_0x0_5}, to_apply=add_f32",
        "constant cumulative add",
    ),
    "sum of nothing": (
        "e = f32[0,3] parameter(0) z = f32[] constant(2) "
        "r = f32[3] reduce(e, z), dimensions={0}, to_apply=maximum_f32",
        "constant broadcast",
    ),
    "outer product": (
        X + "y = f32[3] parameter(1) r = f32[4,6,3] dot(x, y)",
        "broadcast broadcast multiply",
    ),
    "a narrow product is turned": (
        "a = f32[99,5] parameter(0) b = f32[5,3] parameter(1) z = f32[] constant(0) "
        "d = f32[99,3] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0} "
        "s = f32[99,3] sine(d) t = f32[3,99] transpose(s), dimensions={1,0} "
        "u = f32[3] reduce(d, z), dimensions={0}, to_apply=add_f32 "
        "v = f32[3,99] broadcast(u), dimensions={0} r = f32[3,99] divide(t, v)",
        "dot sine constant reduce add broadcast divide",
    ),
    "folding": ("a = f32[2] constant({1, 2}) r = f32[2] multiply(a, a)", "constant"),
}


@pytest.mark.parametrize("name", REWRITES)
def test_rewrites(name):
    text, expected = REWRITES[name]
    assert sorted(opcodes(transform(simplify, text)).elements()) == sorted(expected.split())


@pytest.mark.parametrize(
    "text",
    [
        X + splat("z", "f32", "4,6", 0) + "r = f32[4,6] add(x, z)",
        X + splat("z", "f32", "4,6", 0) + "r = f32[4,6] multiply(x, z)",
        X + splat("t", "f32", "4,6", 3) + "r = f32[4,6] divide(x, t)",
        X + splat("t", "f32", "4,6", 3) + "a = f32[4,6] add(x, t) r = f32[4,6] add(a, t)",
        X + "r = f32[4,6] subtract(x, x)",
        X + "r = pred[4,6] compare(x, x), direction=EQ",
        X + "h = bf16[4,6] convert(x) r = f32[4,6] convert(h)",
        N
        + splat("c", "s32", 4, 1)
        + "a = s32[4] add(n, c) r = pred[4] compare(a, n), direction=GT",
    ],
)
def test_unsound_rewrites_are_not_made(text):
    assert_unchanged(simplify, text)


@pytest.mark.parametrize("index", [-1, 0, 3, 4])
def test_a_scatter_of_one_row_is_dropped_when_out_of_bounds(index):
    text = (
        X + "i = s32[1] parameter(1) u = f32[6] parameter(2) r = f32[4,6] scatter(x, i, u), "
        "update_window_dims={0}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, "
        "index_vector_dim=0, to_apply=add_f32"
    )
    result = transform(simplify, text)
    assert "scatter" not in opcodes(result)
    inputs = [np.ones((4, 6), "f"), np.array([index], "i"), np.ones(6, "f")]
    assert_same_values(text, result, inputs)


@pytest.mark.parametrize("types", ["u8[3,4] f32[3]", "f64[3] s16[3,4]", "u4[2,2] u8[2]"])
def test_bitcasts_between_widths_become_shifts(types):
    source, target = types.split()
    result = transform(simplify, f"x = {source} parameter(0) r = {target} bitcast-convert(x)")
    casts = [op for op in result.entry.ops if op.opcode == "bitcast-convert"]
    assert all(op.dtype.bits == op.operands[0].dtype.bits for op in casts)


def test_large_constants_are_not_folded():
    b = Builder()
    module = Module("m", b.build("m", [b.unary("negate", b.constant(np.arange(5000.0)))]))
    assert opcodes(transform(simplify, module))["negate"] == 1


def test_a_long_chain_needs_no_recursion():
    def chain(b, x):
        for _ in range(5000):
            x = b.unary("sine", x)
        return x

    module = Module("m", trace("chain", [ArrayType(F32, ())], chain))
    assert opcodes(transform(simplify, module, evaluated=False))["sine"] == 5000


def loop(start=0, limit=5, step=1, dtype="s32", extra="", update="f32[4] add(v, w)"):
    state = f"({dtype}[], f32[4], f32[4], f32[4])"
    unpack = f"""s = {state} parameter(0) i = {dtype}[] get-tuple-element(s), index=0
        v = f32[4] get-tuple-element(s), index=1 w = f32[4] get-tuple-element(s), index=2
        dead = f32[4] get-tuple-element(s), index=3"""
    return f"""
    test {{ {unpack} n = {dtype}[] constant({limit}) p = pred[] compare(i, n), direction=LT }}
    body {{ {unpack} c = {dtype}[] constant({step}) j = {dtype}[] add(i, c) {extra}
        u = {update} d = f32[4] cosine(dead) r = {state} tuple(j, u, w, d) }}
    ENTRY main {{ x = f32[4] parameter(0) y = f32[4] parameter(1) z = {dtype}[] constant({start})
        t = {state} tuple(z, x, y, x) l = {state} while(t), condition=test, body=body
        r = f32[4] get-tuple-element(l), index=1 }}"""


def the_loop(module):
    (found,) = [op for op in module.entry.ops if op.opcode == "while"]
    return found


@pytest.mark.parametrize(("start", "limit", "step", "trips"), [(0, 5, 1, 5), (-3, 8, 4, 3)])
def test_trips_are_counted_and_dead_state_goes(start, limit, step, trips):
    found = the_loop(transform(simplify, loop(start, limit, step)))
    assert (found.attrs["trip_count"], len(found.operands)) == (trips, 3)


@pytest.mark.parametrize("limit", [-2, 0, 1])
def test_a_loop_of_at_most_one_trip_goes(limit):
    assert "while" not in opcodes(transform(simplify, loop(limit=limit)))


def test_a_counter_that_wraps_around_has_no_trip_count():
    assert "trip_count" not in the_loop(transform(simplify, loop(0, 127, 51, "s8"))).attrs


@pytest.mark.parametrize(("start", "selects"), [(0, 0), (-1, 1)])
def test_the_body_knows_the_range_of_its_counter(start, selects):
    extra = """o = s32[] constant(0) q = pred[] compare(i, o), direction=LT
        m = pred[4] broadcast(q), dimensions={} e = f32[4] select(m, v, w)"""
    text = loop(start, extra=extra, update="f32[4] add(v, e)")
    assert opcodes(transform(simplify, text))["select"] == selects


def test_invariant_work_is_hoisted():
    result = transform(hoist, loop(extra="e = f32[4] sine(w)", update="f32[4] add(v, e)"))
    assert "sine" in [op.opcode for op in result.entry.ops]
    assert opcodes(result)["sine"] == 1


@pytest.mark.parametrize("counted", [True, False])
def test_an_invariant_loop_is_hoisted_if_it_is_sure_to_end(counted):
    def f(x, y):
        def step(_, total):
            if counted:
                return total + lax.fori_loop(0, 9, lambda _, y: jnp.cos(y), y)
            return total + lax.while_loop(lambda y: y < 9, lambda y: 1 + y * y, y)

        return lax.fori_loop(0, 5, step, x)

    module = transform(simplify, import_program(jax.jit(f).lower(1.0, 2.0).as_text()))
    assert [op.opcode for op in transform(hoist, module).entry.ops].count("while") == 1 + counted


@pytest.mark.parametrize(("side", "loops"), [("left", 1), ("right", 2)])
def test_equal_loops_are_merged(side, loops):
    def f(x, y):
        return jnp.searchsorted(x, y), jnp.searchsorted(x, y, side=side)

    text = jax.jit(f).lower(np.ones(99, np.float32), 1.0).as_text()
    assert opcodes(transform(simplify, import_program(text)))["while"] == loops


def test_an_expansion_stays_in_the_loop():
    extra = """a = f32[4,4] broadcast(w), dimensions={0} b = f32[4,4] broadcast(w), dimensions={1}
        e = f32[4,4] multiply(a, b)"""
    update = "f32[4] dot(e, v), lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    result = transform(hoist, loop(extra=extra, update=update))
    assert "multiply" not in [op.opcode for op in result.entry.ops]


@pytest.mark.parametrize(("trips", "sunk"), [(5, True), (0, False)])
def test_a_result_that_no_trip_reads_is_made_after_the_loop(trips, sunk):
    def step(b, i, x, last):
        table = b.unary("sine", b.add(b.broadcast(x, (900, 4)), b.iota((900, 4), 0, F32)))
        return [b.add(i, b.full_like(i, 1)), b.add(x, x), b.reduce_with("add", table, 0, [0])]

    def main(b, x):
        state = [b.constant(0, S32), x, x]
        types = [value.array for value in state]
        test = trace("test", types, lambda b, i, *_: b.compare("LT", i, b.full_like(i, trips)))
        return b.while_loop(test, trace("step", types, step), state, trip_count=trips)[1:]

    result = transform(sink, Module("m", trace("main", [ArrayType(F32, (4,))], main)))
    assert ("sine" in [op.opcode for op in result.entry.ops], opcodes(result)["sine"]) == (sunk, 1)


@pytest.mark.parametrize(("size", "conditionals"), [(4, 0), (4096, 1)])
@pytest.mark.parametrize("index", [-1, 0, 1, 2])
def test_only_cheap_branches_become_selects(size, conditionals, index):
    t = f"f32[{size}]"
    text = f"""a {{ x = {t} parameter(0) r = {t} negate(x) }}
    b {{ x = {t} parameter(0) r = {t} abs(x) }}
    ENTRY main {{ i = s32[] parameter(0) x = {t} parameter(1)
        r = {t} conditional(i, x, x), branch_computations={{a, b}} }}"""
    result = transform(simplify, text)
    assert opcodes(result)["conditional"] == conditionals
    assert_same_values(text, result, [np.array(index, "i"), np.linspace(-1, 1, size, dtype="f")])


def test_side_effects_are_neither_merged_nor_removed():
    call = 'f32[4,6] custom-call(x), custom_call_target="log", custom_call_has_side_effect=true'
    text = f"{X} a = {call} b = {call} r = f32[4,6] negate(x)"
    assert opcodes(transform(simplify, text, evaluated=False))["custom-call"] == 2


def test_jaxs_own_functions_take_the_line_of_each_call():
    def f(x):
        places = jnp.searchsorted(x, x)
        once = jnp.fft.fft(places)
        return jnp.fft.fft(once.real * x)

    text = jax.jit(f).lower(np.ones(99, np.float32)).as_text(debug_info=True)
    module = transform(simplify, import_program(text), evaluated=False)
    ops = [op for part in computations(module.entry, CONTROL) for op in part.ops]
    lines = [
        (op.opcode, op.location.resolve().line - f.__code__.co_firstlineno)
        for op in ops
        if op.opcode in ("gather", "fft")
    ]
    assert lines == [("gather", 1), ("fft", 2), ("fft", 3)]
