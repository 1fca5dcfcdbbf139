"""Compiling ahead of time, for every target, with no card and no driver."""

import dataclasses
import importlib.util
import re
import struct

import hlo
import pytest
from sampling import sample

from hotplate.backends.gpu import toolchain
from hotplate.backends.gpu.backend import GpuBackend
from hotplate.backends.gpu.writer import Writer
from hotplate.ir.errors import CompileError
from hotplate.kernel.lowering import lower
from hotplate.passes.context import PassContext
from hotplate.passes.pipeline import Pipeline
from hotplate.runtime import cards
from hotplate.settings import Settings
from hotplate.targets.gpu import CARDS, GPU_TARGETS, SM_90
from hotplate.tuning.gpu_flush import flush_source

MATRIX_INSTRUCTIONS = {target.matrix_instruction for target in GPU_TARGETS.values()}
MATRIX_LAYOUTS = {"nvidia": "#ttg.nvidia_mma|ttng.tc_gen5_mma", "amd": "#ttg.amd_(mfma|wmma)"}


def product_call(target, dtype="f16", size=64):
    program = f"""a = {dtype}[{size},{size}] parameter(0) b = {dtype}[{size},{size}] parameter(1)
        ROOT c = f32[{size},{size}] dot(a, b),
            lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}"""
    module = Pipeline.default(target.vendor).run(
        hlo.module(program), PassContext(target, Settings())
    )
    (fusion,) = (op for op in module.entry.ops if op.opcode == "fusion")
    return lower(fusion, target, False)


def product_source(target, dtype="f16"):
    backend = GpuBackend(target, strict=False)
    (launch,) = backend.launches(product_call(target, dtype)).steps
    return backend.emit(launch.unit)


@pytest.mark.parametrize("name", GPU_TARGETS)
def test_a_product_uses_its_own_vendors_matrix_instruction_and_no_other(name):
    target = GPU_TARGETS[name]
    source = product_source(target)
    assembly = toolchain.listing(*source, target)
    assert {word for word in MATRIX_INSTRUCTIONS if re.search(rf"\s{word}", assembly)} == {
        target.matrix_instruction
    }
    tiles = toolchain.listing(*source, target, "ttgir")
    assert [v for v, layout in MATRIX_LAYOUTS.items() if re.search(layout, tiles)] == [
        target.vendor
    ]


FP8_INSTRUCTIONS = {
    "sm_90": r"wgmma\S*e4m3.e4m3",
    "gfx942": r"v_mfma\w*fp8_fp8",
    "sm_100": r"tcgen05.mma\S*f8f6f4",
    "gfx950": r"v_mfma\w*f8f6f4",
}


@pytest.mark.parametrize("name", sample(FP8_INSTRUCTIONS, 2))
def test_fp8_is_multiplied_as_it_is(name):
    target = GPU_TARGETS[name]
    assembly = toolchain.listing(*product_source(target, target.fp8_types[0].name), target)
    assert re.search(FP8_INSTRUCTIONS[name], assembly)


@pytest.mark.parametrize(
    ("name", "invalidate"),
    [("gfx90a", 0xBF930000), ("gfx942", 0xBF930000), ("gfx1100", 0xBFBC0000)],
)
def test_the_flush_kernel_is_an_invalidate_and_sixteen_no_ops(name, invalidate):
    target = GPU_TARGETS[name]
    binary = toolchain.compile_kernel(*flush_source(target), target)
    no_op, end = 0xBF800000, 0xBFB00000 if name == "gfx1100" else 0xBF810000
    assert binary.image.count(struct.pack("<18I", invalidate, *[no_op] * 16, end)) == 1
    assert binary.threads == 64


def test_products_of_other_sizes_share_their_code():
    backend = GpuBackend(SM_90, strict=False)
    first, second = (backend.launches(product_call(SM_90, size=n)).steps[0] for n in (256, 320))
    assert first.unit == second.unit
    assert first.constants != second.constants
    assert first.grid < second.grid


@pytest.mark.parametrize("name", GPU_TARGETS)
def test_the_tuners_candidates_begin_with_the_default(name):
    backend = GpuBackend(GPU_TARGETS[name], strict=False)
    call = product_call(backend.target, size=1024)
    default, *others = backend.candidates(call)
    assert backend.launches(call, default) == backend.launches(call)
    for field in ("rows", "columns", "depth", "warps", "stages"):
        assert len({getattr(tiling, field) for tiling in others}) > 1


def test_too_much_shared_memory_is_refused():
    small = dataclasses.replace(SM_90, shared_bytes=1024)
    with pytest.raises(toolchain.SharedMemoryError, match="sm_90 has 1024"):
        toolchain.compile_kernel(*product_source(SM_90), small)


def _source_that_first_runs(statement):
    source = Writer().finish("empty", 0, 1)
    return f"{statement}\n{source.text}", source.options


def test_a_worker_that_fails_crashes_or_hangs_is_reported_and_replaced(monkeypatch):
    with pytest.raises(CompileError, match="ZeroDivisionError"):
        toolchain.compile_kernel(*_source_that_first_runs("1 / 0"), SM_90)
    with pytest.raises(CompileError, match=r"(?s)crashed.*last words"):
        statement = "import os; os.write(2, b'last words'); os._exit(1)"
        toolchain.compile_kernel(*_source_that_first_runs(statement), SM_90)
    with monkeypatch.context() as patch, pytest.raises(CompileError, match="took over"):
        patch.setattr(toolchain, "TIME_LIMIT", 0.05)
        toolchain.compile_kernel(*_source_that_first_runs("import time; time.sleep(600)"), SM_90)
    assert toolchain.compile_kernel(*_source_that_first_runs(""), SM_90).threads == 32


def test_without_triton_the_message_names_the_extra(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(CompileError, match=r"hotplate\[gpu\]"):
        toolchain.version.__wrapped__()


@pytest.mark.parametrize("platform", cards.PLATFORMS)
def test_without_a_driver_the_message_says_so(platform, monkeypatch):
    absent = cards.PLATFORMS[platform]._replace(files=("libabsent.so",))
    monkeypatch.setitem(cards.PLATFORMS, platform, absent)
    with pytest.raises(cards.NoGpuError, match=f"no {absent.title} driver was found"):
        cards.present_cards.__wrapped__(platform)


def test_every_target_has_a_card_and_the_vendor_does_not_give_the_warp():
    assert {card.target for card in CARDS} == set(GPU_TARGETS.values())
    assert {t.warp_size for t in GPU_TARGETS.values() if t.vendor == "amd"} == {32, 64}
    assert SM_90.with_toolkit((13, 0)) == SM_90 != SM_90.with_toolkit((12, 0))
