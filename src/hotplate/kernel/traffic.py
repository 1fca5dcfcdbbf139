"""How much of its buffers a kernel leaves alone, for the cost analysis and the profiler."""

from __future__ import annotations

from hotplate.ir.graph import Computation, Op

_SELECTING = frozenset({"dynamic-slice", "gather", "slice"})
_UPDATING = frozenset({"dynamic-update-slice", "scatter"})
_PARTIAL = _SELECTING | _UPDATING


def untouched_bytes(fusion: Op) -> int:
    """The parts of operands that no slice or gather picks, and of arrays updated in place."""
    computation: Computation = fusion.attrs["calls"]
    if not any(op.opcode in _PARTIAL for op in computation.ops):
        return 0
    users, total = computation.users(), 0
    updated = {operand for _, operand in fusion.attrs.get("aliases", ())}
    for position, parameter in enumerate(computation.parameters):
        whole, readers = parameter.array.nbytes, users[parameter]
        if parameter in computation.results or any(x.operands[0] is not parameter for x in readers):
            continue
        if all(x.opcode in _SELECTING for x in readers):
            total += max(whole - sum(x.array.nbytes for x in readers), 0)
        elif position in updated and all(x.opcode in _UPDATING for x in readers):
            windows = [x.operands[-1 if x.opcode == "scatter" else 1] for x in readers]
            total += 2 * max(whole - sum(x.array.nbytes for x in windows), 0)
    return total
