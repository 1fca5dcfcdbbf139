"""From a fusion to its kernel, by the fusion's kind."""

from __future__ import annotations

from collections.abc import Callable

from hotplate.ir.graph import Op
from hotplate.kernel.attention import lower_attention
from hotplate.kernel.contraction_lowering import lower_contraction
from hotplate.kernel.form import KernelCall, Nest
from hotplate.kernel.nests import lower_nest
from hotplate.kernel.sorting import lower_sorting
from hotplate.targets.base import Target

LOWERINGS: dict[str, Callable[[Op, Target, bool], KernelCall]] = {
    "nest": lower_nest,
    "attention": lambda fusion, *_: lower_attention(fusion.attrs["calls"]),
    "allocate": lambda *_: KernelCall(Nest([], [], text="nothing"), b""),
    "contraction": lambda fusion, *_: lower_contraction(fusion.attrs["calls"]),
    **dict.fromkeys(("argsort", "sort", "topk"), lambda fusion, *_: lower_sorting(fusion)),
}


def lower(fusion: Op, target: Target, strict: bool) -> KernelCall:
    """The kernel's arguments are the fusion's operands, and then its results."""
    return LOWERINGS[fusion.attrs["kind"]](fusion, target, strict)
