"""Products and convolutions through the whole compiler and runtime."""

import hlo
import jax
import numpy as np
import pytest
from jax import lax

from hotplate import compiler, runtime
from hotplate.settings import Settings

LARGE = {
    "many blocks": """a = f32[1100,600] parameter(0) b = f32[600,530] parameter(1)
        ROOT d = f32[1100,530] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}""",
    "both transposed": """a = bf16[300,200] parameter(0) b = bf16[2100,300] parameter(1)
        ROOT d = f32[200,2100] dot(a, b), lhs_contracting_dims={0}, rhs_contracting_dims={1}""",
    "many small": """a = f32[700,11,9] parameter(0) b = f32[700,9,13] parameter(1)
        ROOT d = f32[700,11,13] dot(a, b), lhs_batch_dims={0}, rhs_batch_dims={0},
            lhs_contracting_dims={2}, rhs_contracting_dims={1}""",
    "long sum": """a = f64[30000,6] parameter(0)
        ROOT d = f64[6,6] dot(a, a), lhs_contracting_dims={0}, rhs_contracting_dims={0}""",
    "depthwise": """x = f32[3,30,30,70] parameter(0) w = f32[3,3,1,70] parameter(1)
        ROOT y = f32[3,30,30,70] convolution(x, w), dim_labels=b01f_01io->b01f,
            window={size=3x3 pad=1_1x1_1}, feature_group_count=70""",
}


@pytest.mark.parametrize("name", LARGE)
def test_any_number_of_threads_gives_the_same_bits(name):
    program = LARGE[name]
    (expected,) = hlo.check_runs(program)
    executable = compiler.compile_module(hlo.module(program))
    for threads in (1, 2, 7, 16):
        device = runtime.Device(settings=Settings(threads=threads))
        (found,) = runtime.execute(executable, hlo.arguments(program), device)
        assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize(("type_", "dtype", "value"), [("s8", "i1", -127), ("u8", "u1", 255)])
def test_sums_of_bytes_are_exact_beyond_the_precision_of_a_float(type_, dtype, value):
    program = f"""a = {type_}[20,5001] parameter(0) b = {type_}[5001,70] parameter(1)
        ROOT d = {type_[0]}32[20,70] dot(a, b),
            lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}"""
    inputs = [np.full(shape, value, dtype) for shape in ((20, 5001), (5001, 70))]
    assert (hlo.run_compiled(program, inputs)[0] == 5001 * value**2).all()


@pytest.mark.parametrize(
    ("inputs", "outputs", "groups", "stride", "dilation"),
    [(8, 20, 1, 1, 1), (8, 20, 1, 2, 1), (8, 12, 2, 1, 2), (20, 20, 20, 2, 1), (3, 3, 3, 1, 1)],
)
def test_convolutions_and_both_gradients_agree_with_xla(inputs, outputs, groups, stride, dilation):
    def loss(x, w):
        y = lax.conv_general_dilated(
            x, w, (stride,) * 2, "SAME", None, (dilation,) * 2, ("NHWC", "HWIO", "NHWC"), groups
        )
        return (y**2).sum(), y

    rng = np.random.default_rng(0)
    shapes = (2, 11, 12, inputs), (3, 3, inputs // groups, outputs)
    arguments = [rng.standard_normal(shape, "f4") for shape in shapes]
    function = jax.jit(jax.grad(loss, (0, 1), has_aux=True))
    found, expected = (
        [np.asarray(x) for x in jax.tree.leaves(function(*jax.device_put(arguments, device)))]
        for device in (jax.devices("hotplate")[0], jax.devices("cpu")[0])
    )
    hlo.assert_agree(found, expected)
