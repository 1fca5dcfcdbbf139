"""Control flow. All the threads of the grid advance together, under a mask where they diverge.

The threads at the lowest address go first, so they meet again where branches join. An instruction
that a whole warp or block must reach waits for the rest. Threads in step cannot show a missing
barrier; the AMD simulator, whose waves run one after another, does.
"""

from __future__ import annotations

import numpy as np

from simulators.memory import DeviceMemory, SimulationError
from simulators.ptx import arithmetic, tensor_cores, transfers  # noqa: F401 (they fill HANDLERS)
from simulators.ptx.parser import Function, Instruction, parse
from simulators.ptx.threads import HANDLERS, PRED, WARP, Threads

_WARP_WIDE = frozenset({"ldmatrix", "mma", "redux", "shfl", "stmatrix", "wgmma"})
_STEP_LIMIT = 20_000_000


class Kernel:
    def __init__(self, text: str, name: str) -> None:
        self._program = parse(text)
        self._entry = self._program.functions[name]
        self.threads = self._program.threads
        self.parameter_sizes = list(self._entry.parameters.values())

    def launch(
        self,
        grid: tuple[int, int, int],
        shared_bytes: int,
        arguments: list[bytes],
        memory: DeviceMemory,
    ) -> None:
        threads = Threads(self._program, grid, shared_bytes, memory.bytes, memory.allocations())
        for name, argument in zip(self._entry.parameters, arguments, strict=True):
            threads.parameters[name] = np.frombuffer(argument, np.uint8)[None]
        with np.errstate(all="ignore"):
            self._run(threads, self._entry, np.ones(threads.count, bool))

    def _run(self, threads: Threads, function: Function, alive: np.ndarray) -> None:
        instructions, joins = function.instructions, set(function.labels.values())
        ready: dict[int, np.ndarray] = {0: alive}
        blocked: dict[int, np.ndarray] = {}

        def send(queue: dict[int, np.ndarray], to: int, mask: np.ndarray) -> None:
            if mask.any():
                queue[to] = queue[to] | mask if to in queue else mask

        steps = 0
        while ready:
            at = min(ready)
            mask = ready.pop(at)
            everyone = bool(mask.all())
            while at < len(instructions):
                instruction = instructions[at]
                if not everyone and (group := self._gathers(instruction)):
                    mask = mask | blocked.pop(at, False)
                    complete = (mask | ~alive).reshape(-1, group).all(1).repeat(group)
                    send(blocked, at, mask & ~complete)
                    if not (mask := mask & complete).any():
                        break
                active = None if everyone else mask
                if instruction.guard:
                    active = mask & threads.read(instruction.guard, PRED)
                taken = mask if active is None else active
                at, steps = at + 1, steps + 1
                if instruction.name == "bra":
                    send(ready, function.labels[instruction.operands[0]], taken)
                elif instruction.name in ("ret", "exit"):
                    alive = alive & ~taken
                elif active is None or active.any():
                    threads.active = active
                    self._execute(threads, instruction, taken)
                if instruction.name in ("bra", "ret", "exit"):
                    send(ready, at, mask & ~taken)
                    break
                if at in joins and ready:
                    send(ready, at, mask)
                    break
            if steps > _STEP_LIMIT:
                raise SimulationError("the kernel does not end")
        if blocked:
            raise SimulationError(f"threads wait for ever at `{instructions[min(blocked)].text}`")

    def _gathers(self, instruction: Instruction) -> int:
        """How many neighbouring threads must execute an instruction together."""
        if instruction.name in ("bar", "barrier"):
            return WARP if "warp" in instruction.modifiers else self.threads
        return WARP if instruction.name in _WARP_WIDE else 0

    def _execute(self, threads: Threads, instruction: Instruction, mask: np.ndarray) -> None:
        if instruction.name == "call":
            return self._call(threads, instruction, mask)
        try:
            return HANDLERS[instruction.name](threads, instruction)
        except Exception as error:
            raise SimulationError(f"{error!r} in `{instruction.text}`") from error

    def _call(self, threads: Threads, instruction: Instruction, mask: np.ndarray) -> None:
        *results, name, arguments = instruction.operands
        callee = self._program.functions[name]
        registers, parameters = threads.registers, threads.parameters
        threads.registers = {}
        threads.parameters = {
            formal: parameters[actual] for formal, actual in zip(callee.parameters, arguments)
        }
        self._run(threads, callee, mask)
        for (result,) in results:
            parameters[result] = threads.parameters[callee.result]
        threads.registers, threads.parameters = registers, parameters
