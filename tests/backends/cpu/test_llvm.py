"""The builder of LLVM IR, the toolchain and the linker, by running what they make."""

import operator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from native import TARGETS, mapped, run_image, run_module

from hotplate.backends.cpu import linker, toolchain
from hotplate.backends.cpu.llvm import Module
from hotplate.ir.types import F32, PRED, S32, S64
from hotplate.targets.cpu import AVX2, AVX512, BASELINE, NEON, ZEN4, host_target, runs_here


def collatz_steps(n):
    return 0 if n == 1 else 1 + collatz_steps(3 * n + 1 if n % 2 else n // 2)


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize("target", TARGETS)
def test_variables_cross_loops_and_branches(target, level):
    def count(b, n):
        x, steps, last = b.variable(n), b.variable(b.const(0)), b.variable(b.const(-1))
        with b.while_(lambda: x.value > 1):
            with b.if_else((x.value % 2).eq(0)) as (even, odd):
                with even:
                    x.value //= 2
                with odd:
                    x.value = 3 * x.value + 1
            steps.value += 1
        with b.loop(n, 3, -2) as i:
            last.value = i
        return steps.value, last.value

    numbers = np.arange(1, 30)
    steps, last = mapped(count, target, [numbers], [np.int64] * 2, lanes=1, level=level)
    assert steps.tolist() == [collatz_steps(n) for n in numbers]
    assert last.tolist() == [[-1, *range(n, 3, -2)][-1] for n in numbers]


def test_pure_work_leaves_loops_but_not_branches_and_is_done_once():
    b = Module(AVX2).function("f", [S64, S64])
    x, y = b.parameters
    with b.loop(0, x) as i:
        assert (x * y).depth == 0
        assert (x // y).depth == 1  # It may trap.
        with b.if_(i > 3):
            assert (x + y).depth == 2
            assert (x * y).depth == 0
    assert b.module.text().count(" mul ") == 1


@pytest.mark.parametrize("target", TARGETS)
def test_masks_gathers_and_odd_lengths(target):
    x, found = np.arange(20, dtype=np.float32), np.full((5, 7), -1, np.float32)
    flags = np.zeros(7, bool)
    module = Module(target)
    b = module.kernel()
    source, result = b.argument(0, F32), b.argument(1, F32)
    mask = b.first_lanes(b.slot(0, S64), 7)
    b.store(result, b.load(source + 2, 7, mask, 9.0))
    b.store(result + 7, b.load(source, 7) * 2.0, mask)
    b.store(result + 14, b.gather(source, b.iota(7) * 3, mask))
    b.scatter(result + 21, 6 - b.iota(7), b.load(source, 7), mask)
    total = b.fold(b.load(source, 7), operator.add)
    b.store(
        result + 28, b.concatenate([b.load(b.table([5, 6, 7], F32), 3), b.load(source, 3), total])
    )
    b.store(b.argument(2, PRED), mask)
    run_module(module, [x, found, flags], np.int64(3).tobytes())
    assert found.tolist() == [
        [2, 3, 4, 9, 9, 9, 9],
        [0, 2, 4, -1, -1, -1, -1],
        [0, 3, 6, 0, 0, 0, 0],
        [-1, -1, -1, -1, 2, 1, 0],
        [5, 6, 7, 0, 1, 2, 21],
    ]
    assert flags.tolist() == [True] * 3 + [False] * 4


def caller_of(symbol, target):
    b = Module(target).kernel()
    b.call(symbol, b.argument(0, S32))
    return toolchain.compile_object(b.module.text(), target)


@pytest.mark.parametrize("target", TARGETS)
def test_kernels_share_a_routine(target):
    b = Module(target).function("fill", [[S32]], export=True)
    b.store(b.parameters[0], b.vector([4, 3, 2, 1], S32))
    routine = toolchain.compile_object(b.module.text(), target)
    image = linker.link([caller_of("fill", target)] * 2, [routine])
    result = np.zeros(4, np.int32)
    run_image(image._replace(entries=image.entries[1:]), target, [result])
    assert result.tolist() == [4, 3, 2, 1]


def test_an_unknown_symbol_is_an_error():
    with pytest.raises(linker.LinkError, match="calls system, which nothing defines"):
        linker.link([caller_of("system", AVX2)])


@pytest.mark.parametrize("text", ["nonsense", "define i32 @f() {\n%x = add i32 %x, 1\nret i32 %x}"])
def test_invalid_ir_is_an_error(text):
    with pytest.raises(toolchain.ToolchainError, match="LLVM refused"):
        toolchain.compile_object(text, AVX2)


def test_threads_make_the_same_object():
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(caller_of, ["f"] * 40, [AVX2] * 40))) == 1


@pytest.mark.parametrize(
    ("target", "register"), [(AVX512, "%zmm"), (AVX2, "%ymm"), (BASELINE, "%xmm"), (NEON, ".4s")]
)
def test_each_target_uses_its_own_vectors(target, register):
    b = Module(target).kernel()
    x = b.load(b.argument(0, F32), target.lanes(F32))
    b.store(b.argument(1, F32), x * x)
    assert register in toolchain.assembly(b.module.text(), target)


def test_the_host_is_the_best_target_that_it_has_every_feature_of(monkeypatch):
    if not runs_here(BASELINE):
        pytest.skip("the host is not x86-64")
    features = dict.fromkeys((*ZEN4.requires, "AVX512FP16"), True)
    monkeypatch.setattr(np._core._multiarray_umath, "__cpu_features__", features)
    for lost, expected in (
        (None, AVX512),
        ("AVX512FP16", ZEN4),
        ("AVX512BF16", AVX512),
        ("AVX512BW", AVX2),
        ("FMA3", BASELINE),
    ):
        features[lost] = False
        assert host_target.__wrapped__() is expected
