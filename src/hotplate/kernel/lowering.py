"""From a fusion to its kernel, by the fusion's kind."""

from __future__ import annotations

from collections.abc import Callable

from hotplate.ir.graph import Op
from hotplate.kernel.contraction_lowering import lower_contraction
from hotplate.kernel.form import KernelCall, Nest
from hotplate.kernel.nests import lower_nest
from hotplate.targets.base import Target


def _lower_attention(fusion: Op, *_: object) -> KernelCall:
    from hotplate.kernel.attention import lower_attention  # Most programs need not load it.

    return lower_attention(fusion.attrs["calls"])


def _lower_sorting(fusion: Op, *_: object) -> KernelCall:
    from hotplate.kernel.sorting import lower_sorting

    return lower_sorting(fusion)


LOWERINGS: dict[str, Callable[[Op, Target, bool], KernelCall]] = {
    "nest": lower_nest,
    "attention": _lower_attention,
    "allocate": lambda *_: KernelCall(Nest([], [], text="nothing"), b""),
    "contraction": lambda fusion, *_: lower_contraction(fusion.attrs["calls"]),
    **dict.fromkeys(("argsort", "sort", "topk"), _lower_sorting),
}


def lower(fusion: Op, target: Target, strict: bool) -> KernelCall:
    """The kernel's arguments are the fusion's operands, and then its results."""
    return LOWERINGS[fusion.attrs["kind"]](fusion, target, strict)
