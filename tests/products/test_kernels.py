"""Random products and convolutions, under random schedules, against the evaluator."""

import math
import random

import numpy as np
import pytest
from contractions import check, kernels, rewritten
from native import TARGETS
from sampling import FULL

from hotplate.backends.cpu.backend import CpuBackend
from hotplate.backends.cpu.products.bunching import Bunched, bunched
from hotplate.ir import types as t
from hotplate.ir.attributes import ConvolutionDimensions, DotDimensions, WindowDimension
from hotplate.ir.builder import Builder
from hotplate.ir.graph import Module
from hotplate.ir.types import ArrayType
from hotplate.kernel.contraction_lowering import lower_contraction
from hotplate.targets.cpu import AVX512, ZEN4, host_target, runs_here

TYPES = [
    *[(t.F32, t.F32)] * 6,
    (t.F64, t.F64), (t.BF16, t.BF16), (t.BF16, t.F32), (t.F16, t.F32), (t.S8, t.S32),
    (t.S32, t.S32), (t.U8, t.U8), (t.S64, t.S64), (t.F8E4M3FN, t.F32), (t.PRED, t.PRED),
]  # fmt: skip
EXTENTS = [1, 2, 3, 4, 5, 8, 16, 17, 20, 32, 33, 64, 100]


def count_for(target, usual):
    return (10 if FULL else 1) * (usual if target is host_target() else usual // 10)


def shuffled(rng, items):
    return rng.sample(list(items), len(items))


def viewed(b, rng, dtype, shape):
    """A parameter, seen through a view that has the given shape."""
    rank = len(shape)
    match rng.choice(["plain", "plain", "transpose", "slice", "reshape", "reverse", "dynamic"]):
        case "transpose":
            order = shuffled(rng, range(rank))
            stored = tuple(shape[order.index(d)] for d in range(rank))
            return b.transpose(b.parameter(ArrayType(dtype, stored)), order)
        case "slice" if math.prod(shape) < 20000:
            steps = [rng.choice([1, 1, 2]) for _ in shape]
            x = b.parameter(ArrayType(dtype, tuple(n * s + 1 for n, s in zip(shape, steps))))
            return b.slice(x, [(1, n * s + 1, s) for n, s in zip(shape, steps)])
        case "reshape" if rank:
            x = b.parameter(ArrayType(dtype, tuple(shuffled(rng, shape))))
            return b.reshape(b.transpose(x, shuffled(rng, range(rank))), shape)
        case "reverse" if rank:
            return b.reverse(b.parameter(ArrayType(dtype, shape)), [rng.randrange(rank)])
        case "dynamic" if rank:
            x = b.parameter(ArrayType(dtype, (shape[0] + 5, *shape[1:])))
            start = b.parameter(ArrayType(rng.choice([t.S32, t.S64]), ()))
            return b.dynamic_slice(x, [start] * rank, shape)
    return b.parameter(ArrayType(dtype, shape))


def finished(b, rng, x):
    """A module that does some pointwise work on a product."""
    results = []
    for _ in range(rng.choice([0, 0, 1, 3]) if x.dtype is t.F32 else 0):
        match rng.choice(["vector", "matrix", "transpose", "relu", "keep"]):
            case "vector":
                d = rng.randrange(len(x.shape))
                x = b.add(x, b.broadcast(viewed(b, rng, x.dtype, (x.shape[d],)), x.shape, [d]))
            case "matrix":
                x = b.add(viewed(b, rng, x.dtype, x.shape), x)
            case "transpose":
                x = b.transpose(x, shuffled(rng, range(len(x.shape))))
            case "relu":
                x = b.binary("maximum", x, b.full_like(x, 0))
            case "keep":
                results.append(x)
    return Module("test", b.build("main", [*results, x]))


def random_dot(rng, types=TYPES):
    while True:
        groups = [
            [rng.choice(EXTENTS) for _ in range(rng.choice(n))]
            for n in ((0, 0, 1, 2), *[(0, 1, 1, 1, 2)] * 2, (1, 1, 2))
        ]
        if rng.random() < 0.3:
            rng.choice([g for g in groups if g])[0] = rng.choice([385, 513, 1030, 2051, 4500])
        batch, rows, columns, depth = groups
        if 1000 * math.prod(batch) <= math.prod(map(math.prod, groups)) <= 2_000_000:
            break
    b, (dtype, result) = Builder(), rng.choice(types)
    operands, places = [], []
    for free in (rows, columns):
        extents = [*batch, *depth, *free]
        order = shuffled(rng, range(len(extents)))
        operands.append(viewed(b, rng, dtype, tuple(extents[i] for i in order)))
        places.append(tuple(map(order.index, range(len(batch) + len(depth)))))
    numbers = DotDimensions(*[p[len(batch) :] for p in places], *[p[: len(batch)] for p in places])
    product = b.dot(*operands, numbers, result)
    return finished(b, rng, product) if product.shape else random_dot(rng, types)


def random_convolution(rng, types=TYPES[:-1]):
    rank, (dtype, result) = rng.choice([1, 2, 2, 2, 3]), rng.choice(types)
    window, sizes, outputs = [], [], []
    for _ in range(rank):
        size = rng.choice([1, 4, 7, 9, 18][: 7 - 2 * rank + 2])
        stride, holes, dilation = rng.choice(
            [(1, 1, 1)] * 3 + [(2, 1, 1), (1, 2, 1), (1, 2, 1), (1, 3, 1), (1, 1, 2), (2, 2, 2)]
        )
        low, high = (rng.choice([-1, 0, 0, 1, 1, 2]) for _ in range(2))
        w = WindowDimension(
            rng.randint(1, 4), stride, low, high, holes, dilation, rng.random() < 0.2
        )
        span = (size - 1) * holes + 1 + low + high - (w.size - 1) * dilation
        if span < 1:
            return random_convolution(rng, types)
        window.append(w), sizes.append(size), outputs.append((span - 1) // stride + 1)
    groups, inputs, filters = rng.choice(
        [
            (1, 3, 16),
            (1, 32, 2),
            (1, 16, 20),
            (1, 8, 1),
            (1, 6, 33),
            (1, 1, 1),
            (2, 4, 5),
            (8, 1, 1),
            (35, 1, 1),
            (6, 1, 2),
        ]
    )
    batch, by_batch = rng.choice([1, 3]), rng.random() < 0.3
    if by_batch:
        batch, inputs = inputs, batch
    leading = (batch * groups, inputs) if by_batch else (batch, inputs * groups)
    shapes, labels = [], []
    for extents in (
        (*leading, *sizes),
        (inputs, groups * filters, *[w.size for w in window]),
        (batch, groups * filters, *outputs),
    ):
        order = (
            shuffled(rng, range(rank + 2)) if rng.random() < 0.5 else [0, *range(2, rank + 2), 1]
        )
        shapes.append(tuple(extents[i] for i in order))
        labels += order.index(0), order.index(1), tuple(map(order.index, range(2, rank + 2)))
    b = Builder()
    product = b.emit(
        "convolution",
        [viewed(b, rng, dtype, shape) for shape in shapes[:2]],
        ArrayType(result, shapes[2]),
        window=tuple(window),
        dim_labels=ConvolutionDimensions(*labels),
        feature_group_count=1 if by_batch else groups,
        batch_group_count=groups if by_batch else 1,
    )
    return finished(b, rng, product)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("generate", [random_dot, random_convolution])
def test_random_problems(generate, target):
    count, compiled = count_for(target, 200), 0
    for seed in range(count):
        rng = random.Random(f"{seed} {target.name}")
        try:
            compiled += bool(check(generate(rng), target, rng.choice([None, rng.choice])))
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert compiled >= count * 0.3


@pytest.mark.skipif(not runs_here(ZEN4), reason="needs AVX-512 BF16")
@pytest.mark.parametrize("generate", [random_dot, random_convolution])
@pytest.mark.parametrize("types", [[(t.BF16, t.F32), (t.BF16, t.BF16)], [(t.S8, t.S32)]])
def test_random_problems_in_bunches(generate, types):
    rng, left = random.Random(0), 600 if FULL else 40
    while left:
        program = generate(rng, types)
        found = kernels(rewritten(program, ZEN4, evaluated=False))
        if any(isinstance(bunched(kernel, ZEN4), Bunched) for kernel in found):
            check(program, ZEN4, rng.choice([None, rng.choice]))
            left -= 1


@pytest.mark.parametrize("types", ["u8 s8", "s8 u8", "s8 s8", "u8 u8"])
@pytest.mark.parametrize(("rows", "columns"), [(19, 200), (200, 19)])
def test_bytes_of_either_sign_over_their_whole_range(types, rows, columns):
    b, generator = Builder(), np.random.default_rng(0)
    shapes = (rows, 1200), (1200, columns)
    arrays = [ArrayType(t.DTYPES[name], shape) for name, shape in zip(types.split(), shapes)]
    wide = [b.convert(x, t.S32) for x in [b.parameter(array) for array in arrays]]
    product = b.dot(*wide, DotDimensions((1,), (0,)), t.S32)
    inputs = [generator.integers(256, size=x.shape).astype(x.dtype.numpy) for x in arrays]
    (kernel,) = check(Module("test", b.build("main", [product])), host_target(), inputs=inputs)
    assert isinstance(bunched(kernel, ZEN4), Bunched) == (types != "u8 u8")


def test_a_depth_that_no_block_size_suits_is_scheduled():
    """Every multiple of 16 up to 256 leaves a last block of one step."""
    b, operand = Builder(), ArrayType(t.S8, (64, 16 * 720720 + 1))
    product = b.dot(b.parameter(operand), b.parameter(operand), DotDimensions((1,), (1,)), t.S32)
    (op,) = [
        op
        for op in rewritten(Module("test", b.build("main", [product])), evaluated=False).entry.ops
        if op.opcode == "fusion"
    ]
    launches = CpuBackend(AVX512, strict=False).launches(lower_contraction(op.attrs["calls"]))
    _, _, pack_rhs, _ = launches.steps[0].unit.problem.routines
    assert pack_rhs.copying == "scattered"
