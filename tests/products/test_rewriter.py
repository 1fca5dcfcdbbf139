"""The GEMM rewriter's patterns fold and compute the right values, and near misses do not fold."""

import hlo
import numpy as np
import pytest
from contractions import check, kernels, rewriter, rewritten

from hotplate.ir.types import BF16, DTYPES, F32
from hotplate.kernel.contraction import size_of
from hotplate.kernel.contraction_lowering import lower_contraction
from hotplate.passes.products.weights import pack_weights
from hotplate.targets.cpu import host_target
from hotplate.targets.gpu import GFX90A, GFX942, GFX950, SM_80, SM_90

HOST = host_target()
OUT = "f32[24,40]"
CONTRACT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
PRODUCT = (
    f"a = f32[24,16] parameter(0) b = f32[16,40] parameter(1) d = {OUT} dot(a, b), {CONTRACT} "
)
BIASED = PRODUCT + (
    f"v = f32[40] parameter(2) vs = {OUT} broadcast(v), dimensions={{1}} x = {OUT} add(d, vs) "
)


def splat(name, value, type_=OUT):
    scalar = type_.split("[")[0]
    return f"""{name}0 = {scalar}[] constant({value})
        {name} = {type_} broadcast({name}0), dimensions={{}} """


def gelu(cubic=0.044715):
    numbers = splat("half", 0.5) + splat("one", 1) + splat("k", cubic) + splat("root", 0.7978846)
    return f"""{BIASED} {numbers}
        x2 = {OUT} multiply(x, x) x3 = {OUT} multiply(x2, x) kx3 = {OUT} multiply(k, x3)
        sum = {OUT} add(x, kx3) inner = {OUT} multiply(root, sum) t = {OUT} tanh(inner)
        t1 = {OUT} add(one, t) cdf = {OUT} multiply(half, t1) y = {OUT} multiply(x, cdf) """


def outside(program, target=HOST, **settings):
    """The operations that no kernel took."""
    ops = rewritten(program, target, evaluated=False, **settings).entry.ops
    free = ("parameter", "get-tuple-element", "fusion", "constant", "broadcast")
    return sorted(op.opcode for op in ops if op.opcode not in free)


FOLDED = {
    "alpha": PRODUCT + splat("s", 3) + f"p = {OUT} multiply(d, s) ROOT q = {OUT} multiply(s, p)",
    "matrix bias": PRODUCT + f"c = {OUT} parameter(2) ROOT y = {OUT} add(c, d)",
    "sliced matrix bias": PRODUCT + f"""c = f32[30,50] parameter(2)
        s = {OUT} slice(c), slice={{[3:27], [1:41]}} ROOT y = {OUT} add(s, d)""",
    "converted matrix bias": PRODUCT + f"""c = bf16[24,40] parameter(2) w = {OUT} convert(c)
        ROOT y = {OUT} add(w, d)""",
    "vector bias": BIASED,
    "bias along rows": PRODUCT + f"""v = f32[24] parameter(2)
        vs = {OUT} broadcast(v), dimensions={{0}} ROOT y = {OUT} add(d, vs)""",
    "relu": BIASED + splat("zero", 0) + f"ROOT y = {OUT} maximum(x, zero)",
    "gelu": gelu(),
    "nearly gelu": gelu(0.3),
    "silu": BIASED + f"s = {OUT} logistic(x) ROOT y = {OUT} multiply(x, s)",
    "transposed result": BIASED + "ROOT y = f32[40,24] transpose(x), dimensions={1,0}",
    "split into heads": BIASED + """h = f32[2,6,2,40] reshape(x)
        ROOT y = f32[2,2,6,40] transpose(h), dimensions={0,2,1,3}""",
    "narrowed result": BIASED + "ROOT y = bf16[24,40] convert(x)",
    "mask": BIASED + f"""m = pred[24,40] compare(x, d), direction=GT
        ROOT y = ({OUT}, pred[24,40]) tuple(x, m)""",
    "viewed operands": f"""a = bf16[16,50] parameter(0) b = s8[2,8,40] parameter(1)
        s = bf16[16,24] slice(a), slice={{[0:16], [1:49:2]}} w = f32[16,24] convert(s)
        t = f32[24,16] transpose(w), dimensions={{1,0}} r = s8[16,40] reshape(b)
        f = f32[16,40] convert(r) ROOT d = {OUT} dot(t, f), {CONTRACT}""",
    "two products": PRODUCT + f"""c = f32[24,16] parameter(2) e = {OUT} dot(c, b), {CONTRACT}
        ROOT y = {OUT} subtract(d, e)""",
}  # fmt: skip


@pytest.mark.parametrize("name", FOLDED)
def test_folds(name):
    check(FOLDED[name], HOST)
    for target in (HOST, SM_90, GFX942):
        assert outside(FOLDED[name], target) == []


ROW_SUM = "zero = f32[] constant(0) r = f32[24] reduce(d, zero), dimensions={1}, to_apply=add_f32 "
NEAR_MISSES = {
    "a bias that needs the whole product": (
        PRODUCT + ROW_SUM + f"rs = {OUT} broadcast(r), dimensions={{0}} ROOT y = {OUT} add(d, rs)",
        ["add", "reduce"],
    ),
    "the product and its transpose": (
        f"""a = f32[24,24] parameter(0) d = f32[24,24] dot(a, a), {CONTRACT}
        t = f32[24,24] transpose(d), dimensions={{1,0}} ROOT y = f32[24,24] add(d, t)""",
        ["add", "transpose"],
    ),
    "an operand that is rounded": (
        f"""a = f32[24,16] parameter(0) b = bf16[16,40] parameter(1) n = bf16[24,16] convert(a)
        ROOT d = {OUT} dot(n, b), {CONTRACT}""",
        ["convert"],
    ),
    "an integer that is rounded": (
        f"""a = s16[24,16] parameter(0) b = bf16[16,40] parameter(1) n = bf16[24,16] convert(a)
        ROOT d = {OUT} dot(n, b), {CONTRACT}""",
        ["convert"],
    ),
    "a reshape that strides cannot follow": (
        f"""a = f32[24,16] parameter(0) b = f32[64,10] parameter(1)
        t = f32[10,64] transpose(b), dimensions={{1,0}} r = f32[16,40] reshape(t)
        ROOT d = {OUT} dot(a, r), {CONTRACT}""",
        ["transpose"],
    ),
    "a slice of the result": (
        PRODUCT + "ROOT y = f32[24,8] slice(d), slice={[0:24], [0:8]}",
        ["slice"],
    ),
    "a transpose that chops the rows up": (
        PRODUCT
        + "h = f32[24,10,4] reshape(d) ROOT y = f32[10,24,4] transpose(h), dimensions={1,0,2}",
        ["reshape", "transpose"],
    ),
    "a tiny product": (
        f"a = f32[6,6] parameter(0) ROOT d = f32[6,6] dot(a, a), {CONTRACT}",
        ["dot"],
    ),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name):
    program, left = NEAR_MISSES[name]
    check(program, HOST)
    assert outside(program) == left


def test_gelu_stores_its_input_for_the_gradient():
    program = (
        gelu()
        + f"""zero = f32[] constant(0) slope = {OUT} multiply(t, x2)
        r = f32[] reduce(slope, zero), dimensions={{0,1}}, to_apply=add_f32
        ROOT all = ({OUT}, f32[]) tuple(y, r)"""
    )
    (kernel,) = check(program, HOST)
    assert [output.op for output in kernel.epilogue.outputs] == ["multiply", "add"]
    assert "dot" not in outside(program)


def test_products_that_feed_each_others_epilogues():
    program = (
        PRODUCT
        + f"""c = f32[24,16] parameter(2) e = {OUT} dot(c, b), {CONTRACT}
        p = {OUT} add(d, e) q = {OUT} multiply(e, d) n = {OUT} negate(d)
        ROOT y = ({OUT}, {OUT}, {OUT}) tuple(p, q, n)"""
    )
    assert len(check(program, HOST)) == 2


def test_scale_is_no_part_of_the_kernel():
    one, other = (
        rewritten(PRODUCT + splat("s", s) + f"ROOT y = {OUT} multiply(d, s)") for s in (3, 7)
    )
    assert kernels(one) == kernels(other)


@pytest.mark.parametrize(
    ("bias", "reusable"),
    [
        ("c = f32[24,24] parameter(1)", ((0, 1),)),
        ("p = f32[24,24] parameter(1) c = f32[24,24] transpose(p), dimensions={1,0}", ()),
        ("c = f32[24,24] negate(a)", ()),
    ],
)
def test_result_may_overwrite_only_a_bias_that_nothing_else_reads(bias, reusable):
    program = f"""a = f32[24,24] parameter(0) {bias} d = f32[24,24] dot(a, a), {CONTRACT}
        ROOT y = f32[24,24] add(d, c)"""
    (fusion,) = [op for op in rewritten(program).entry.ops if op.opcode == "fusion"]
    assert lower_contraction(fusion.attrs["calls"]).reusable == reusable


def fp8(left="f8e4m3fn", right="f8e4m3fn", scale="f32[]", precision=""):
    dimensions = "" if scale == "f32[]" else "1"
    return f"""a = {left}[24,16] parameter(0) b = {right}[16,40] parameter(1)
        s = {scale} parameter(2) t = f32[] parameter(3)
        aw = f32[24,16] convert(a) bw = f32[16,40] convert(b)
        ss = f32[24,16] broadcast(s), dimensions={{{dimensions}}}
        ts = f32[16,40] broadcast(t), dimensions={{}}
        x = f32[24,16] multiply(ss, aw) w = f32[16,40] divide(bw, ts)
        d = {OUT} dot(x, w), {CONTRACT}{precision} """


def quantised(to="f8e4m3fn"):
    return f"""{splat("low", -448)} {splat("high", 448)}
        ds = {OUT} broadcast(t), dimensions={{}} scaled = {OUT} multiply(d, ds)
        clamped = {OUT} clamp(low, scaled, high) y = {to}[24,40] convert(clamped) """


def amax(of="abs(d)", dimensions="0,1", type_="f32[]", initial="-inf"):
    return f"""m = {OUT} {of} least = f32[] constant({initial})
        amax = {type_} reduce(m, least), dimensions={{{dimensions}}}, to_apply=maximum_f32 """


def test_fp8_with_scales_an_output_scale_and_amax():
    program = fp8() + quantised() + amax() + "ROOT all = (f8e4m3fn[24,40], f32[]) tuple(y, amax)"
    (kernel,) = check(program, HOST)
    assert [array.dtype.name for array in kernel.arrays[:2]] == ["f8e4m3fn"] * 2
    assert len(kernel.epilogue.maxima) == 1
    assert outside(program) == outside(program, SM_90) == []


def test_fp8_scales_stay_if_not_scalar_or_in_strict_mode():
    check(fp8(scale="f32[16]"), HOST)
    unfolded = ["convert", "convert", "divide", "multiply"]
    assert outside(fp8(scale="f32[16]")) == outside(fp8(), strict=True) == unfolded


@pytest.mark.parametrize(
    ("pattern", "folds"),
    [
        (amax(), True),
        (splat("zero", 0) + amax("maximum(d, zero)"), True),
        (amax("negate(d)"), False),
        (amax(initial=100), False),
        (amax(dimensions="1", type_="f32[24]"), False),
    ],
)
def test_amax(pattern, folds):
    check(PRODUCT + pattern, HOST)
    assert ("reduce" not in outside(PRODUCT + pattern)) == folds


def test_amax_of_nan_is_nan():
    inputs = hlo.arguments(PRODUCT)
    inputs[0][3, 3] = -np.nan
    check(PRODUCT + amax(), HOST, inputs=inputs)


@pytest.mark.parametrize(
    ("target", "left", "right", "native"),
    [
        (SM_90, "f8e4m3fn", "f8e5m2", True),
        (SM_90, "f8e5m2", "f8e5m2", False),
        (SM_90, "f8e4m3fnuz", "f8e4m3fnuz", False),
        (SM_90.with_toolkit((11, 8)), "f8e4m3fn", "f8e4m3fn", False),
        (SM_80, "f8e4m3fn", "f8e4m3fn", False),
        (GFX942, "f8e4m3fnuz", "f8e5m2fnuz", True),
        (GFX942, "f8e4m3fn", "f8e4m3fn", False),
        (GFX942.with_toolkit((5, 7)), "f8e4m3fnuz", "f8e4m3fnuz", False),
        (GFX950, "f8e4m3fn", "f8e4m3fn", True),
        (GFX90A, "f8e4m3fnuz", "f8e4m3fnuz", False),
    ],
)
def test_fp8_is_widened_where_the_target_lacks_it(target, left, right, native):
    (kernel,) = kernels(rewritten(fp8(left, right), target))
    assert kernel.multiplied_as == ((DTYPES[left], DTYPES[right]) if native else (BF16, BF16))
    assert [array.dtype.name for array in kernel.arrays[:2]] == [left, right]


@pytest.mark.parametrize("to", ["bf16", "f8e4m3fnuz"])
def test_narrow_results_of_fp8_products_need_rocm_6_2(to):
    program = fp8("f8e4m3fnuz", "f8e4m3fnuz") + quantised(to)
    assert outside(program, GFX942.with_toolkit((6, 2))) == []
    assert outside(program, GFX942.with_toolkit((6, 1))) == ["convert"]


def test_precision_reaches_the_kernel():
    program = fp8(precision=", operand_precision={highest,highest}")
    (kernel,) = kernels(rewritten(program, SM_90))
    assert (kernel.precision, kernel.multiplied_as) == ("highest", (BF16, BF16))
    assert kernel.accumulator is F32


def test_transposed_convolution_skips_the_holes():
    program = """x = f32[2,8,8,16] parameter(0) w = f32[3,3,16,16] parameter(1)
        ROOT y = f32[2,16,16,16] convolution(x, w), dim_labels=b01f_01io->b01f,
            window={size=3x3 pad=2_1x2_1 lhs_dilate=2x2}"""
    with_holes = 2 * 16 * 16 * 16 * 3 * 3 * 16
    assert sum(kernel.multiply_adds for kernel in check(program, HOST)) == with_holes // 4


def test_depthwise_convolution_pads_itself_on_a_cpu_only():
    program = """x = f32[2,8,8,24] parameter(0) w = f32[3,3,1,24] parameter(1)
        ROOT y = f32[2,8,8,24] convolution(x, w), dim_labels=b01f_01io->b01f,
            window={size=3x3 pad=1_1x1_1}, feature_group_count=24"""
    (kernel,) = check(program, HOST)
    assert len(kernel.edges) == 2
    assert outside(program) == []
    hlo.assert_unchanged(rewriter, program, SM_90)


def looped(state):
    return f"""
    body {{ i = s32[] parameter(0) x = f32[8,32] parameter(1) w = f32[32,32] parameter(2)
        one = s32[] constant(1) j = s32[] add(i, one) n = f32[32,32] negate(w)
        y = f32[8,32] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}
        ROOT t = (s32[], f32[8,32], f32[32,32]) tuple(j, y, {state}) }}
    test {{ i = s32[] parameter(0) x = f32[8,32] parameter(1) w = f32[32,32] parameter(2)
        end = s32[] constant(5) ROOT c = pred[] compare(i, end), direction=LT }}
    ENTRY main {{ x = f32[8,32] parameter(0) w = f32[32,32] parameter(1) i = s32[] constant(0)
        loop = (s32[], f32[8,32], f32[32,32]) while(i, x, w), condition=test, body=body
        ROOT y = f32[8,32] get-tuple-element(loop), index=1 }}"""


def test_weights_are_transposed_once_unless_the_loop_changes_them():
    assert "transpose" in [op.opcode for op in hlo.transform(pack_weights, looped("w")).entry.ops]
    hlo.assert_unchanged(pack_weights, looped("n"))


def test_a_long_sum_with_few_results_is_cut_into_parts():
    program = """a = f32[4,2,3,6000] parameter(0) b = f32[6000,5,3,2] parameter(1)
        ROOT d = f32[2,4,5] dot(a, b), lhs_batch_dims={1}, rhs_batch_dims={3},
            lhs_contracting_dims={3,2}, rhs_contracting_dims={0,2}"""
    (kernel,) = check(program, HOST)
    assert size_of(kernel.depth) == 3 * 6000 // 4
