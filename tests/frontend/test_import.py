"""StableHLO goes through the frontend and the evaluator, and must give what XLA gives."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from hlo import arguments, assert_agree
from jax import lax

from hotplate.cli.xla import XlaProgram
from hotplate.frontend import import_program
from hotplate.ir.errors import CompileError, UnsupportedError
from hotplate.ir.evaluator import evaluate
from hotplate.ir.verifier import verify


def lowered(function, *args):
    return jax.jit(function, keep_unused=True).lower(*args).as_text(debug_info=True)


def check_text(text):
    module = import_program(text)
    verify(module)
    inputs = [np.abs(x) for x in arguments(module)]
    assert_agree(evaluate(module, inputs), XlaProgram(text, is_hlo=False).run(inputs))


def single(name, operands, results, attributes="", region=""):
    """A program of one operation, written in MLIR's generic form."""
    operands, results = ([f"tensor<{t}>" for t in types.split()] for types in (operands, results))
    names = [f"%x{i}" for i in range(len(operands))]
    signature = ", ".join(f"{name}: {type_}" for name, type_ in zip(names, operands))
    types = ", ".join(results)
    return f"""func.func @main({signature}) -> ({types}) {{
        %r:{len(results)} = "stablehlo.{name}"({", ".join(names)}) {region} {{{attributes}}}
            : ({", ".join(operands)}) -> ({types})
        return {", ".join(f"%r#{i}" for i in range(len(results)))} : {types} }}"""


NORM = "epsilon = 0.01 : f32, feature_index = 1 : i64"
PRODUCT = """({ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.multiply %a, %b : tensor<f32> stablehlo.return %c : tensor<f32> })"""


@pytest.mark.parametrize(
    "case",
    [
        ("batch_norm_inference", "4x3xf32" + " 3xf32" * 4, "4x3xf32", NORM),
        ("batch_norm_training", "4x3xf32 3xf32 3xf32", "4x3xf32 3xf32 3xf32", NORM),
        ("batch_norm_grad", "4x3xf32 3xf32 3xf32 3xf32 4x3xf32", "4x3xf32 3xf32 3xf32", NORM),
        ("broadcast", "3xf32", "2x3xf32", "broadcast_sizes = array<i64: 2>"),
        ("broadcast_in_dim", "3x1x2xf32", "2x4x3xf32", "broadcast_dimensions = array<i64: 2,1,0>"),
        ("clamp", "f32 5xf32 f32", "5xf32"),
        ("dot", "2x3xf32 3xf32", "2xf32"),
        ("einsum", "2x3x4xf32 2x4x5xf32", "5x2x3xf32", 'einsum_config = "bij,bjk->kbi"'),
        ("get_dimension_size", "2x3xf32", "i32", "dimension = 1 : i64"),
        ("map", "3xf32 3xf32", "3xf32", "dimensions = array<i64: 0>", PRODUCT),
        ("torch_index_select", "2x4x3xf32 2x5xui8", "2x5x3xf32", "dim = 1, batch_dims = 1"),
    ],
    ids=lambda case: case[0],
)
def test_operations_that_jax_never_emits(case):
    check_text(single(*case))


def test_dynamic_operations_with_static_shapes():
    module = import_program("""
    func.func @main(%x: tensor<3xf32>, %v: tensor<f32>) -> tensor<3xf32> {
      %one = stablehlo.constant dense<1> : tensor<1xi32>
      %two = stablehlo.add %one, %one : tensor<1xi32>
      %end = stablehlo.constant dense<7> : tensor<1xi32>
      %p = stablehlo.dynamic_pad %x, %v, %one, %two, %one
        : (tensor<3xf32>, tensor<f32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<8xf32>
      %s = stablehlo.real_dynamic_slice %p, %one, %end, %two
        : (tensor<8xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<3xf32>
      return %s : tensor<3xf32> }""")
    assert evaluate(module, [np.float32([1, 2, 3]), np.float32(9)])[0].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "change", [("iota dim = 1", "iota dim = 0"), ("GT, %arg0, %arg1", "GT, %arg1, %arg0")]
)
def test_approximate_top_k_follows_its_labels_and_comparator(change):
    x = np.float32([[1, 5, 2, 0], [7, 3, 9, 4]])
    text = " ".join(jax.jit(lambda x: lax.approx_max_k(x, 2)).lower(x).as_text().split())
    assert change[0] in text
    values, labels = evaluate(import_program(text.replace(*change)), [x])
    if "iota" in change[0]:
        assert (values.tolist(), labels.tolist()) == ([[5, 2], [9, 7]], [[0, 0], [1, 1]])
    else:
        assert (values.tolist(), labels.tolist()) == ([[0, 1], [3, 4]], [[3, 0], [1, 3]])


def test_tuples_and_captured_values():
    check_text("""func.func @main(%x: tensor<f32>, %y: tensor<f32>) -> tensor<f32> {
      %t = stablehlo.tuple %x, %y : tuple<tensor<f32>, tensor<f32>>
      %p = stablehlo.compare LT, %x, %y : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %r = "stablehlo.if"(%p) ({
        %a = stablehlo.get_tuple_element %t[1] : (tuple<tensor<f32>, tensor<f32>>) -> tensor<f32>
        stablehlo.return %a : tensor<f32>
      }, {
        %b = stablehlo.negate %x : tensor<f32>
        stablehlo.return %b : tensor<f32>
      }) : (tensor<i1>) -> tensor<f32>
      return %r : tensor<f32> }""")


@pytest.mark.parametrize("algorithm", list(lax.RandomAlgorithm))
@pytest.mark.parametrize(
    ("shape", "dtype"), [((), "uint32"), ((3, 5), "uint32"), ((3, 4), "uint8"), ((7,), "uint64")]
)
def test_generated_bits_are_xlas(algorithm, shape, dtype):
    def generate(key):
        return lax.rng_bit_generator(key, shape, dtype, algorithm)

    with jax.enable_x64():
        check_text(lowered(generate, np.zeros(4, "uint32")))


@pytest.mark.parametrize("size", [1, 3, 120])
@pytest.mark.parametrize(
    "dtype", [bool, np.complex64, jnp.bfloat16, jnp.float8_e5m2, jnp.int4, ml_dtypes.float4_e2m1fn]
)
def test_constants_keep_their_bits(dtype, size):
    with np.errstate(invalid="ignore"):
        values = np.resize([-0.0, 1.5, -np.inf, -3, 0.1], size).astype(dtype)
    (found,) = evaluate(import_program(lowered(lambda: values)), [])
    assert found.tobytes() == values.tobytes()


def test_donation_is_read():
    text = jax.jit(lambda x, y: (x[0], y + 1), donate_argnums=1).lower(*np.ones((2, 3))).as_text()
    assert import_program(text).donated == {1: 1}


def test_an_unsupported_operation_names_itself_and_its_line():
    text = lowered(lambda x: jnp.sin(x), 1.0).replace("stablehlo.sine", "mhlo.sine")
    with pytest.raises(UnsupportedError, match=r"mhlo\.sine .*test_import\.py:\d+"):
        import_program(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("func.func @main(", "not valid StableHLO"),
        (b"ML\xefR broken", "not valid StableHLO"),
        ("module {}", "no function named main"),
        (single("negate", "?xf32", "?xf32"), "dynamic shape"),
        ("func.func @main() { func.call @main() : () -> () return }", "recursive"),
    ],
)
def test_bad_programs_are_refused(text, message):
    with pytest.raises(CompileError, match=message):
        import_program(text)
