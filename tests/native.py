"""Runs generated kernels for any CPU target: in this process, or under qemu-user."""

import ctypes
import functools
import mmap
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from hotplate.backends.cpu import linker, toolchain
from hotplate.backends.cpu.backend import CpuBackend
from hotplate.backends.cpu.llvm import Module
from hotplate.ir.types import S64, from_numpy
from hotplate.targets.cpu import CPU_TARGETS, NEON, runs_here

HARNESS = Path(__file__).with_name("native_harness.c")
EMULATED = all(map(shutil.which, ("qemu-aarch64", "aarch64-linux-gnu-gcc")))

TARGETS = [
    pytest.param(
        target,
        id=name,
        marks=pytest.mark.skipif(
            not (runs_here(target) or (target is NEON and EMULATED)),
            reason=f"nothing here runs {name} code",
        ),
    )
    for name, target in CPU_TARGETS.items()
]


@functools.cache
def _harness(native):
    folder = tempfile.TemporaryDirectory()
    path = f"{folder.name}/harness"
    command = ["cc", "-shared", "-fPIC"] if native else ["aarch64-linux-gnu-gcc", "-static"]
    subprocess.run([*command, "-O1", HARNESS, "-o", path, "-lm"], check=True)
    return folder, ctypes.CDLL(path) if native else path


def run_image(image, target, arrays, constants=b""):
    """Call an image's first kernel on `arrays`, which it may change, with denormals flushed."""
    buffers = [image.code, constants, *(array.tobytes() for array in arrays)]
    message = bytearray(struct.pack("<3q", image.entries[0], len(image.imports), len(buffers)))
    for offset, symbol in image.imports:
        message += struct.pack("<q24s", offset, symbol.encode())
    message += struct.pack(f"<{len(buffers)}q", *map(len, buffers))
    starts = []
    for buffer in buffers:
        message += bytes(-len(message) % 64)
        starts.append(len(message))
        message += buffer
    _, harness = _harness(runs_here(target))
    if runs_here(target):
        memory = mmap.mmap(-1, len(message))
        memory[:] = message
        assert harness.run(ctypes.byref(ctypes.c_char.from_buffer(memory))) == 0
    else:
        command = ["qemu-aarch64", harness, str(len(message))]
        memory = subprocess.run(command, input=message, stdout=subprocess.PIPE, check=True).stdout
    for array, start in zip(arrays, starts[2:]):
        array[...] = np.frombuffer(memory, array.dtype, array.size, start).reshape(array.shape)


def run_module(module, arrays, constants=b"", level=1):
    code = toolchain.compile_object(module.text(), module.target, level)
    run_image(linker.link([code]), module.target, arrays, constants)


@functools.cache
def _object(unit, target):
    backend = CpuBackend(target, strict=False)
    return backend.compile(backend.emit(unit))


def run_call(call, target, arrays):
    """Run a `KernelCall` of any kind on its operands and results."""
    backend = CpuBackend(target, strict=False)
    (launch,) = backend.launches(call).steps
    routines = [_object(routine, target) for routine in backend.routines(launch.unit)]
    run_image(
        linker.link([_object(launch.unit, target)], routines), target, arrays, launch.constants
    )


def mapped(function, target, inputs, dtypes, lanes=None, level=1):
    """The arrays that `function(builder, *values)` gives, one for each of `dtypes`."""
    size = len(inputs[0])
    lanes = lanes or target.lanes(from_numpy(inputs[0].dtype))
    padded = [np.resize(array, size + -size % lanes) for array in inputs]
    outputs = [np.zeros(len(padded[0]), dtype) for dtype in dtypes]
    module = Module(target)
    b = module.kernel()
    pointers = [b.argument(i, from_numpy(each.dtype)) for i, each in enumerate(padded + outputs)]
    with b.loop(0, b.slot(0, S64), lanes) as i:
        values = [b.load(pointer + i, lanes) for pointer in pointers[: len(inputs)]]
        for pointer, result in zip(pointers[len(inputs) :], function(b, *values), strict=True):
            b.store(pointer + i, result)
    run_module(module, padded + outputs, struct.pack("<q", size), level)
    return [output[:size] for output in outputs]
