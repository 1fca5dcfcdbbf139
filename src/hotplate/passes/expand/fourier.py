"""Fourier transforms are library calls."""

from __future__ import annotations

import numpy as np

from hotplate.ir import configs
from hotplate.ir.builder import Builder
from hotplate.ir.graph import Op


def expand_fft(b: Builder, op: Op) -> Op:
    (x,) = op.operands
    if not (x.array.size and op.array.size):
        return b.full_like(op, 0)
    config = {"type": op.attrs["fft_type"].encode(), "rank": np.int64(len(op.attrs["fft_length"]))}
    return b.emit_many(
        "custom-call",
        [x],
        [op.array],
        custom_call_target="hotplate_fft",
        backend_config=configs.encode(config),
        aliases=((0, 0),) if x.type == op.type else (),
    )[0]
