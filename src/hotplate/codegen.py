"""Code for a module's fusions: name each kernel, look them all up, and compile only the misses."""

from __future__ import annotations

import functools
import os
from collections import deque
from collections.abc import Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

from hotplate.cache import counters
from hotplate.cache.keys import compiler_hash, make_key
from hotplate.cache.store import store_for
from hotplate.ir.rewriting import CONTROL, computations
from hotplate.kernel.lowering import lower
from hotplate.kernel.traffic import untouched_bytes
from hotplate.plan.executable import Code, Entry
from hotplate.plan.thunks import KernelUse, source_of
from hotplate.tuning.results import Results

if TYPE_CHECKING:
    from hotplate.backends.protocol import Backend, Unit
    from hotplate.cache.store import Store
    from hotplate.ir.graph import Module, Op
    from hotplate.kernel.form import KernelCall
    from hotplate.report import Report
    from hotplate.settings import Settings
    from hotplate.targets.base import Target

NAME_DIGITS = 12
ROUTINE_SIZE = 1000
"""A routine takes about as long to compile as a kernel whose text is this long."""


@functools.lru_cache(maxsize=1)
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "hotplate-compile")


os.register_at_fork(after_in_child=_pool.cache_clear)


def lower_fusions(module: Module, target: Target, strict: bool) -> dict[Op, KernelCall]:
    return {
        op: lower(op, target, strict)
        for computation in computations(module.entry, CONTROL)
        for op in computation.ops
        if op.opcode == "fusion"
    }


class Kernels:
    """The distinct kernels and routines of one fused module, and how each fusion uses them."""

    def __init__(
        self, module: Module, backend: Backend, target: Target, settings: Settings
    ) -> None:
        self.backend = backend
        self.uses: dict[Op, KernelUse] = {}
        self.units: dict[str, Unit] = {}
        self.entries: dict[str, int] = {}
        self.first_user: dict[str, Op] = {}
        self._context = f"{compiler_hash()} {backend.identity} {settings.strict}"
        calls = lower_fusions(module, target, settings.strict)
        results = Results(store_for(settings), backend, target, settings.strict)
        if settings.autotune:
            from hotplate.tuning.search import tune

            tune(calls, results, settings)
        tuned = results.schedules(calls)
        alike: dict[Hashable, KernelUse] = {}  # Fusions that are alike are lowered to one call.
        for op, call in calls.items():
            identity = id(call), tuned.get(op)
            if identity not in alike:
                alike[identity] = self._use(op, call, tuned.get(op))
            self.uses[op] = alike[identity]
        callers = list(self.units.values())
        for caller in callers:
            for routine in backend.routines(caller):
                if (key := self._key(routine)) not in self.units:
                    self.units[key] = routine
                    callers.append(routine)

    def _key(self, unit: Unit) -> str:
        return make_key("kernel", self._context, repr(unit.problem), repr(unit.schedule))

    def _use(self, op: Op, call: KernelCall, schedule: Hashable) -> KernelUse:
        steps, workspace_bytes = self.backend.launches(call, schedule)
        launches, key = [], ""
        for unit, constants, grid in steps:
            key = self._key(unit)
            if key not in self.entries:
                self.entries[key] = len(self.entries)
                self.units[key] = unit
                self.first_user[key] = op
            launches.append((self.entries[key], constants, grid))
        name = f"{op.attrs['kind']}_{key[:NAME_DIGITS]}"
        costs = call.flops, untouched_bytes(op)
        return KernelUse(tuple(launches), name, call.reusable, workspace_bytes, *costs)


class Generation:
    """Creating one starts compiling the misses on other threads; `finish` joins in and links."""

    def __init__(self, kernels: Kernels, store: Store, settings: Settings, report: Report) -> None:
        self.kernels = kernels
        self.store = store
        self.report = report
        self.objects = store.get(kernels.units)
        self.misses = [key for key in kernels.units if key not in self.objects]
        for key in self.objects if settings.dump_to else ():  # A dump shows cached kernels too.
            report.saw_source(key[:NAME_DIGITS], kernels.backend.emit(kernels.units[key]).text)
        self.pending = deque(sorted(self.misses, key=self._likely_size, reverse=True))
        self.helpers: list[Future[None]] = []
        threads = settings.thread_count
        if threads > 1:
            try:
                for _ in range(min(threads, len(self.misses) - 1)):
                    self.helpers.append(_pool(threads).submit(self._work))
            except RuntimeError:  # The interpreter is shutting down, or has no threads to give.
                pass

    def _likely_size(self, key: str) -> int:
        """Starting with the longest jobs leaves no thread with one at the end."""
        is_routine = key not in self.kernels.entries
        return ROUTINE_SIZE if is_routine else len(repr(self.kernels.units[key].problem))

    def _work(self) -> None:
        backend = self.kernels.backend
        while True:
            try:
                key = self.pending.popleft()
            except IndexError:
                return
            try:
                source = backend.emit(self.kernels.units[key])
                self.report.saw_source(key[:NAME_DIGITS], source.text)
                self.objects[key] = backend.compile(source)
            except BaseException:
                self.cancel()
                raise
            self.report.progress(f"{len(self.objects)} of {len(self.kernels.units)} kernels")

    def cancel(self) -> None:
        self.pending.clear()

    def finish(self) -> Code:
        self._work()
        for helper in self.helpers:
            if not helper.cancel():
                helper.result()
        self.store.put({key: self.objects[key] for key in self.misses})
        self._count()
        entries = self.kernels.entries
        if not entries:
            return Code()
        images, starts, imports = self.kernels.backend.link(
            [self.objects[key] for key in entries],
            [self.objects[key] for key in self.kernels.units if key not in entries],
        )
        return Code(images, tuple([Entry(*start) for start in starts]), imports)

    def _count(self) -> None:
        kernels = self.kernels
        compiled = [key for key in self.misses if key in kernels.entries]
        routines_compiled = len(self.misses) - len(compiled)
        counters.add(
            kernels_compiled=len(compiled),
            kernel_hits=len(kernels.entries) - len(compiled),
            routines_compiled=routines_compiled,
            routine_hits=len(kernels.units) - len(kernels.entries) - routines_compiled,
        )
        self.report.reused = len(kernels.entries) - len(compiled)
        self.report.misses = [source_of(kernels.first_user[key]) for key in compiled]
