"""The stages of a compile, in order.

program -> import -> module cache -> passes -> kernels -+-> code, through the cache -+-> link
                                                        +-> plan: buffers, thunks ---+
"""

from __future__ import annotations

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

from hotplate import __version__
from hotplate.backends import backend_for
from hotplate.cache import counters
from hotplate.cache.keys import compiler_hash, make_key
from hotplate.cache.store import store_for
from hotplate.codegen import Generation, Kernels
from hotplate.collector import age_all_objects, collector_paused
from hotplate.module_cache import ModuleEntry
from hotplate.passes.context import PassContext
from hotplate.passes.pipeline import Pipeline
from hotplate.plan.planner import plan
from hotplate.plan.saved import Saved, SavedFormError, save
from hotplate.report import Report
from hotplate.settings import Settings, current
from hotplate.targets.cpu import host_target

if TYPE_CHECKING:
    from hotplate.ir.graph import Module
    from hotplate.plan.executable import Executable, Program
    from hotplate.targets.base import Target


@collector_paused()
def prepare(target: Target) -> None:
    """Load what nearly every compile needs, so that the first is as quick as the rest."""
    from hotplate import frontend

    frontend.prepare()
    backend_for(target, strict=False).prepare()
    age_all_objects()


@collector_paused()
def compile_program(
    program: Program, target: Target | None = None, settings: Settings | None = None
) -> Executable:
    """An executable for a source program, from the module cache if it is there."""
    target, settings = target or host_target(), settings or current()
    platform = platform_version(target, settings)
    settings = settings.with_options(program.options)
    store = store_for(settings)
    uses_cache = settings.module_cache and store.is_persistent and not settings.dump_to
    with Report(settings) as report:
        module = import_program(program)
        entry = ModuleEntry(module, platform, settings.code_identity)
        _imported(module, report)
        identity: dict[str, Any] = {
            "name": module.name,
            "fingerprint": make_key("module", entry.key, module.name),
            "program": program,
            "platform": platform,
        }
        if uses_cache and not settings.autotune and (executable := entry.load(store)):
            counters.add(module_hits=1)
            report.is_module_hit = True
            report.finished("load")
            return dataclasses.replace(executable, **identity)
        module = optimise(module, target, settings, report)
        executable = generate(module, target, settings, report)
        executable = dataclasses.replace(executable, **identity)
        if uses_cache:
            entry.save(store, executable, module)
        return executable


@collector_paused()
def compile_module(
    module: Module, target: Target | None = None, settings: Settings | None = None
) -> Executable:
    """An executable for a module that is already IR. Only its kernels are cached."""
    target, settings = target or host_target(), settings or current()
    with Report(settings) as report:
        _imported(module, report)
        executable = generate(optimise(module, target, settings, report), target, settings, report)
    return dataclasses.replace(executable, platform=platform_version(target, settings))


def import_program(program: Program) -> Module:
    if program.format == "hlo":
        from hotplate.ir.parser import parse

        return parse(program.code.decode())
    from hotplate import frontend  # HLO text needs no jaxlib.

    return frontend.import_program(program.code)


def _imported(module: Module, report: Report) -> None:
    report.name = module.name
    report.saw_module("import", module)
    report.finished("import")


def optimise(module: Module, target: Target, settings: Settings, report: Report) -> Module:
    """Run the passes, after which every kernel is fixed."""
    pipeline = Pipeline.default(target.vendor)
    module = pipeline.run(module, PassContext(target, settings), report.saw_module)
    report.finished("passes")
    return module


def generate(module: Module, target: Target, settings: Settings, report: Report) -> Executable:
    """Plan a fused module on this thread, while others compile the kernels that the cache lacks."""
    kernels = Kernels(module, backend_for(target, settings.strict), target, settings)
    report.finished("kernels")
    generation = Generation(kernels, store_for(settings), settings, report)
    report.finished("look-up")
    try:
        executable = plan(module, kernels.uses)
        report.saw_plan(executable)
        report.finished("plan")
        code = generation.finish()
    finally:
        generation.cancel()
    report.finished("code")
    counters.add(modules_compiled=1)
    return dataclasses.replace(executable, code=code)


def serialize(executable: Executable) -> bytes:
    return save(executable)


def deserialize(data: bytes, target: Target | None = None) -> Executable:
    """Open a saved executable. One from another release or another CPU is compiled again."""
    saved = Saved(data)
    if saved.platform == platform_version(target):
        counters.add(executables_loaded=1)
        with collector_paused():
            return saved.load()
    if saved.program is None:
        raise SavedFormError(f"this executable is for {saved.platform}, and has no source program")
    return compile_program(saved.program, target)


def optimized_text(executable: Executable, target: Target | None = None) -> str:
    """The HLO that an executable's kernels were made from, derived again from its program."""
    from hotplate.ir.printer import to_text

    return to_text(optimized_module(executable, target), locations=True)


def optimized_module(executable: Executable, target: Target | None = None) -> Module:
    if executable.program is None:
        raise ValueError(f"{executable.name} has no source program")
    settings = current().with_options(executable.program.options)
    settings = dataclasses.replace(settings, dump_to=None)
    module = import_program(executable.program)
    return optimise(module, target or host_target(), settings, Report(settings))


def platform_version(target: Target | None = None, settings: Settings | None = None) -> str:
    """Names all that an executable depends on besides its program. JAX's cache keys include it."""
    return _platform_version(target or host_target(), (settings or current()).code_identity)


@functools.lru_cache(maxsize=16)
def _platform_version(target: Target, code_identity: str) -> str:
    build = make_key("module", compiler_hash(), backend_for(target, False).identity, code_identity)
    return f"hotplate {__version__} {target.name} {build[:16]}"
