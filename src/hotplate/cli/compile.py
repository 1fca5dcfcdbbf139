"""`hotplate compile`."""

from __future__ import annotations

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from hotplate import settings as settings_module
from hotplate.cli.errors import CommandError
from hotplate.cli.options import ProgramPath

if TYPE_CHECKING:
    from hotplate.ir.graph import Module
    from hotplate.settings import Settings
    from hotplate.targets.base import Target


class Stage(StrEnum):
    HLO = "hlo"
    BUFFERS = "buffers"
    THUNKS = "thunks"
    SOURCE = "source"
    ASM = "asm"


def compile_(
    file: ProgramPath,
    target: Annotated[str, typer.Option(help="Such as avx2, neon, sm_90 or gfx942.")] = "host",
    emit: Annotated[Stage, typer.Option(help="The stage to print.")] = Stage.HLO,
    passes: Annotated[
        str | None, typer.Option(help="Run only these passes, as in a,b, and print HLO.")
    ] = None,
) -> None:
    """Compile a program, with no device needed, and print one of its stages."""
    from hotplate import compiler
    from hotplate.cli.programs import load
    from hotplate.ir.plain import plain_module
    from hotplate.ir.printer import to_text
    from hotplate.passes.context import PassContext
    from hotplate.passes.pipeline import Pipeline
    from hotplate.report import Report

    chosen, settings = find_target(target), settings_module.current()
    if passes is not None and emit is not Stage.HLO:
        raise CommandError("--passes prints HLO; leave out --emit")
    module = load(file).module
    report = Report(settings)
    report.name = module.name
    if passes is not None:
        pipeline = Pipeline.named(chosen.vendor, passes.replace(",", " ").split())
        module = pipeline.run(module, PassContext(chosen, settings), report.saw_module)
    else:
        module = compiler.optimise(plain_module(module), chosen, settings, report)
    is_hlo = emit is Stage.HLO
    print(to_text(module) if is_hlo else _later_stage(module, chosen, emit, settings), end="")


def find_target(name: str) -> Target:
    from hotplate.targets.cpu import CPU_TARGETS, host_target
    from hotplate.targets.gpu import GPU_TARGETS

    targets: dict[str, Target] = {"host": host_target(), **CPU_TARGETS, **GPU_TARGETS}
    if name not in targets:
        hint = settings_module.suggestion(name, targets)
        raise CommandError(f"{name!r} is not one of the targets {', '.join(targets)}.{hint}")
    return targets[name]


def _later_stage(module: Module, target: Target, stage: Stage, settings: Settings) -> str:
    from hotplate.backends import backend_for
    from hotplate.codegen import NAME_DIGITS, Kernels
    from hotplate.plan.planner import plan
    from hotplate.plan.text import buffers_text, thunks_text

    backend = backend_for(target, settings.strict)
    kernels = Kernels(module, backend, target, settings)
    if stage in (Stage.BUFFERS, Stage.THUNKS):
        executable = plan(module, kernels.uses)
        return buffers_text(executable) if stage is Stage.BUFFERS else thunks_text(executable)
    listings = []
    for key, unit in kernels.units.items():
        source = backend.emit(unit)
        user = kernels.first_user.get(key)
        title = f"{user.attrs['kind'] if user else 'routine'}_{key[:NAME_DIGITS]}"
        text = source.text if stage is Stage.SOURCE else backend.assembly(source)
        listings.append(f"==== {title} ====\n{text.rstrip()}\n")
    return "\n".join(listings)
