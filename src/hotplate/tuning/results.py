"""What the autotuner found, in the cache.

A result names a schedule by its `repr`, and is used only if the back end still offers it. So an
entry is never parsed into anything that runs, and one from another release is at worst a miss.
"""

from __future__ import annotations

import json
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING

from hotplate.cache.keys import make_key

if TYPE_CHECKING:
    from hotplate.backends.protocol import Backend
    from hotplate.cache.store import Store
    from hotplate.ir.graph import Op
    from hotplate.kernel.form import KernelCall
    from hotplate.targets.base import Target

FORMAT = 1


class Results:
    """The results for one kind of device, in one floating-point mode."""

    def __init__(self, store: Store, backend: Backend, target: Target, strict: bool) -> None:
        self.store, self.backend, self.target = store, backend, target
        self._context = f"{FORMAT} {target!r} {strict}"
        # Present if any result is, so that an untuned compile looks up nothing else.
        self._marker = make_key("tuning", self._context)

    def key(self, fusion: Op, call: KernelCall) -> str:
        types = [operand.type for operand in fusion.operands], fusion.type
        return make_key("tuning", self._context, repr(call.kernel), repr(types))

    def schedules(self, calls: Mapping[Op, KernelCall]) -> dict[Op, Hashable]:
        """The schedule of each fusion that has been tuned."""
        if not self.store.get([self._marker]):
            return {}
        keys = {fusion: self.key(fusion, call) for fusion, call in calls.items()}
        entries = self.store.get(set(keys.values()))
        examples = {key: calls[fusion] for fusion, key in keys.items() if key in entries}
        found = {key: self._read(entries[key], call) for key, call in examples.items()}
        return {fusion: found[key] for fusion, key in keys.items() if found.get(key) is not None}

    def save(self, key: str, schedule: Hashable, seconds: float, default_seconds: float) -> None:
        record = {
            "format": FORMAT,
            "schedule": repr(schedule),
            "seconds": seconds,
            "default_seconds": default_seconds,
        }
        self.store.put({key: json.dumps(record).encode(), self._marker: b"{}"})

    def _read(self, entry: bytes, call: KernelCall) -> Hashable:
        try:
            record = json.loads(entry)
            name = record["schedule"] if record["format"] == FORMAT else None
        except (ValueError, KeyError, TypeError):
            return None
        return next((each for each in self.backend.candidates(call) if repr(each) == name), None)
