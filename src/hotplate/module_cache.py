"""Whole executables in the cache, keyed by what the program computes.

Names and source locations are no part of the key, so a hit may come from code that has since moved,
or from another program altogether. An entry therefore records which operation each of its source
lines belongs to, and a hit reads the lines afresh from the program in hand.
"""

from __future__ import annotations

import json

from hotplate.cache.keys import make_key
from hotplate.cache.store import Store
from hotplate.ir.fingerprint import fingerprint
from hotplate.ir.graph import Module, SourceLine
from hotplate.ir.rewriting import CONTROL, computations
from hotplate.plan.executable import Executable
from hotplate.plan.saved import Saved, save, source_table


class ModuleEntry:
    """The place in the cache of one imported module, under one platform and set of settings."""

    def __init__(self, module: Module, *context: str) -> None:
        digest, self._locations = fingerprint(module)
        self.key = make_key("module", digest, *context)

    def load(self, store: Store) -> Executable | None:
        payload = store.get([self.key]).get(self.key)
        if payload is None:
            return None
        store.put({})
        positions, saved = split(payload)
        locations = [
            None if position is None else self._locations[position] for position in positions
        ]
        return saved.load([location.resolve() if location else None for location in locations])

    def save(self, store: Store, executable: Executable, optimised: Module) -> None:
        position = {id(location): i for i, location in enumerate(self._locations)}
        position_of_line: dict[SourceLine | None, int | None] = {
            op.location.resolve(): position.get(id(op.location))
            for computation in computations(optimised.entry, CONTROL)
            for op in computation.ops
            if op.location is not None and op.opcode not in ("parameter", "constant")
        }
        positions = json.dumps([position_of_line.get(line) for line in source_table(executable)])
        store.put({self.key: lambda: f"{positions}\n".encode() + save(executable)})


def split(payload: bytes) -> tuple[list[int | None], Saved]:
    """An entry's parts: the operation behind each source line, and the executable."""
    positions, _, data = payload.partition(b"\n")
    return json.loads(positions), Saved(data)
