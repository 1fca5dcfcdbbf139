"""The kernel that invalidates a GPU's instruction caches.

Each cache serves only a core or two, and nothing says where a block runs, so the grid has many
blocks for each core.
"""

from __future__ import annotations

from hotplate.backends.gpu.backend import GpuBackend
from hotplate.backends.gpu.writer import Writer
from hotplate.backends.protocol import Source
from hotplate.ir.errors import UnsupportedError
from hotplate.plan.executable import Code, Entry, Executable, Kernel, Sequence
from hotplate.runtime import Device, Loaded, load
from hotplate.runtime.cards import present_cards
from hotplate.targets.gpu import GpuTarget

BLOCKS_PER_CORE = 60
THREADS = 64


def flush_source(target: GpuTarget) -> Source:
    if not target.icache_flush:
        raise UnsupportedError(
            f"flushing the instruction cache of {target.name}, which has no instruction for it"
        )
    writer = Writer()
    # Triton wants a result, which costs no instruction.
    arguments = '"=v", [], dtype=tl.int32, is_pure=False, pack=1'
    writer.line(f"tl.inline_asm_elementwise({target.icache_flush!r}, {arguments})")
    return writer.finish("flush", 0, THREADS // target.warp_size)


def load_flush(device: Device) -> Loaded:
    """A program whose `run([])` queues the flush on the device's main stream, without waiting."""
    card = present_cards(device.driver)[device.ordinal]
    backend = GpuBackend(card.target, strict=False)
    images, (entry,), _ = backend.link([backend.compile(flush_source(card.target))], [])
    flush = Kernel(0, (), (), grid=(BLOCKS_PER_CORE * card.cores, 1, 1), name="flush_icache")
    code = Code(images, (Entry(*entry),))
    return load(Executable("flush_icache", (), (), (), (), Sequence((flush,)), code), [device])
