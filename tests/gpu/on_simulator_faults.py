"""The simulators catch what they claim to. A fault is fatal to a card, so none is used here."""

import ctypes
import os
import struct

import numpy as np
import pytest
from gpu import card
from simulators.memory import DeviceMemory, SimulationError
from simulators.server import load_kernel

from hotplate.backends.gpu import toolchain
from hotplate.backends.gpu.writer import Writer
from hotplate.ir.types import F32

ADDRESS, OFFSET, COUNT = 1 << 40, 4096, 256


@pytest.fixture(scope="module")
def normalising():
    """A kernel that divides 256 floats by their sum, which its warps exchange in shared memory."""
    writer = Writer()
    writer.line(f"at = {writer.pointer(0, F32)} + tl.arange(0, {COUNT})")
    writer.line("tl.store(at, tl.load(at) / tl.sum(tl.load(at)))")
    return toolchain.compile_kernel(*writer.finish("normalise", 0, 4), card.device().target)


def launch(binary, *, allocated=4 * COUNT, shared_bytes=None, edit=lambda text: text):
    descriptor = ctypes.CDLL(None).memfd_create(b"arena", 0)  # Not every Python has it in `os`.
    os.ftruncate(descriptor, 2 * OFFSET)
    memory = DeviceMemory(descriptor)
    memory.bytes.view(np.uint64)[:4] = 1, ADDRESS, allocated, OFFSET
    values = memory.bytes[OFFSET:].view(np.float32)[:COUNT]
    values[:] = 1
    arguments = [struct.pack("Q", address) for address in (ADDRESS, 0, 0)]
    kernel = load_kernel(binary.name, binary.image, edit)
    kernel.launch((1, 1, 1), shared_bytes or binary.shared_bytes, arguments, memory)
    return values


def test_a_sound_launch(normalising):
    np.testing.assert_array_equal(launch(normalising), np.float32(1 / COUNT))


def test_global_bounds(normalising):
    with pytest.raises(SimulationError, match="global access out of bounds"):
        launch(normalising, allocated=4 * COUNT - 1)


def test_shared_bounds(normalising):
    with pytest.raises(SimulationError, match="shared access out of bounds"):
        launch(normalising, shared_bytes=normalising.shared_bytes - 1)


def test_shared_memory_that_was_not_written_in_time_is_poison(normalising):
    # Without its barriers a wave reads ahead of the others. NVIDIA's go in step: drop the stores.
    lost = (
        "st.shared"
        if card.device().target.vendor == "nvidia"
        else "call void @llvm.amdgcn.s.barrier"
    )

    def edit(text):
        return "\n".join(line for line in text.splitlines() if lost not in line)

    assert np.isnan(launch(normalising, edit=edit)).any()
