"""What an executable needs and does, under the names that JAX reports them by."""

from __future__ import annotations

from hotplate.ir.types import DEVICE_MEMORY
from hotplate.plan.executable import (
    AsyncDone,
    AsyncStart,
    Conditional,
    Copy,
    Executable,
    Kernel,
    Sequence,
    Thunk,
    While,
)


def memory_analysis(executable: Executable) -> dict[str, int]:
    """Bytes on one device and, with the prefix `host_`, in host memory.

    Constants count as generated code. `alias` is what results take over from donated arguments.
    """
    figures: dict[str, int] = {}
    for prefix, on_device in (("", True), ("host_", False)):
        sizes = dict.fromkeys(("parameter", "result", "constant", "temporary", "donated"), 0)
        for i, allocation in enumerate(executable.allocations):
            if (allocation.space == DEVICE_MEMORY) == on_device:
                sizes[allocation.kind] += allocation.size
                if allocation.kind == "parameter" and executable.parameters[i].donated:
                    sizes["donated"] += allocation.size
        code = sum(map(len, executable.code.images)) if on_device else 0
        figures |= {
            f"{prefix}generated_code_size_in_bytes": code + sizes["constant"],
            f"{prefix}argument_size_in_bytes": sizes["parameter"],
            f"{prefix}output_size_in_bytes": sizes["result"] + sizes["donated"],
            f"{prefix}alias_size_in_bytes": sizes["donated"],
            f"{prefix}temp_size_in_bytes": sizes["temporary"],
        }
        if on_device:
            figures["peak_memory_in_bytes"] = sum(sizes.values()) - sizes["donated"]
    return figures


def cost_analysis(executable: Executable) -> dict[str, float]:
    """One device's work in one run. Bytes are those that each thunk reads and writes.

    A loop counts once for each trip if their number is known, and otherwise once. A conditional
    counts as its dearest branch. The arithmetic inside a library call is not known.
    """
    flops, bytes_accessed = thunk_cost(executable.main, executable)
    return {"flops": float(flops), "bytes accessed": float(bytes_accessed)}


def thunk_cost(thunk: Thunk, executable: Executable) -> tuple[int, int]:
    """The arithmetic and the bytes of one run of a thunk."""
    match thunk:
        case Sequence(thunks):
            costs = [thunk_cost(child, executable) for child in thunks]
            return sum(cost[0] for cost in costs), sum(cost[1] for cost in costs)
        case While(condition, _, body, trip_count):
            flops, accessed = thunk_cost(Sequence((condition, body)), executable)
            trips = 1 if trip_count is None else trip_count
            return trips * flops, trips * accessed
        case Conditional(_, branches):
            return max(thunk_cost(branch, executable) for branch in branches)
        case AsyncStart():
            return thunk_cost(thunk.body, executable)
        case AsyncDone():
            return 0, 0
        case Copy(source, _):
            return 0, 2 * executable.buffers[source].size
    accessed = sum(executable.buffers[buffer].size for buffer in thunk.reads + thunk.writes)
    if isinstance(thunk, Kernel):
        return thunk.flops, accessed - thunk.untouched_bytes
    return 0, accessed
