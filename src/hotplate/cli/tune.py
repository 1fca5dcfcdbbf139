"""`hotplate tune`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hotplate.cli.errors import CommandError

if TYPE_CHECKING:
    from hotplate.tuning.search import Session


def tune(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A Python script, or a program.")],
    arguments: Annotated[list[str] | None, typer.Argument(help="For the script.")] = None,
    budget: Annotated[float, typer.Option(min=0, max=86400, help="Seconds to search for.")] = 60,
) -> None:
    """Find the fastest schedule of each kernel, and keep it for later compiles."""
    from rich.console import Console
    from rich.progress import Progress

    from hotplate import settings

    os.environ.update(HOTPLATE_AUTOTUNE="1", HOTPLATE_AUTOTUNE_BUDGET=f"{budget:f}")
    settings.current.cache_clear()
    from hotplate.cache.store import store_for
    from hotplate.tuning.search import session

    if not store_for(settings.current()).is_persistent:
        raise CommandError("there is no cache to keep the results in")
    console = Console(stderr=True)
    with Progress(
        console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    ) as progress:
        bar = progress.add_task("tuning", total=None)
        session.progress = lambda done, total: progress.update(bar, completed=done, total=total)
        status = _compile(file, arguments or [])
    _summarise(session)
    raise typer.Exit(status)


def _compile(file: Path, arguments: list[str]) -> int:
    """Runs a script, or compiles a program. Returns the exit status."""
    if file.suffix == ".py":
        from hotplate.cli.scripts import run_script

        file.read_bytes()  # A missing file is the command's error, and not the script's.
        return run_script(file, arguments)
    if arguments:
        raise CommandError(f"only a script takes arguments, and {file} is not one")
    from hotplate import compiler
    from hotplate.cli import programs

    compiler.compile_module(programs.load(file).runnable(), programs.device().target)
    return 0


def _summarise(session: Session) -> None:
    outcomes = session.outcomes
    faster = [outcome for outcome in outcomes if outcome.seconds < outcome.default_seconds]
    for outcome in sorted(faster, key=lambda each: each.seconds - each.default_seconds):
        fusion = outcome.fusion
        operands = ", ".join(repr(operand.type) for operand in fusion.operands[:2])
        before, after = 1e6 * outcome.default_seconds, 1e6 * outcome.seconds
        print(f"{before:10.1f} us -> {after:10.1f} us  {fusion.attrs['kind']} of {operands}")
    timed = sum(outcome.timed for outcome in outcomes)
    rejected = sum(len(outcome.rejected) for outcome in outcomes)
    print(
        f"{len(outcomes)} kernels tuned, {len(faster)} made faster, {session.known} already known;"
        f" {timed} candidates timed, {rejected} rejected"
    )
    if session.skipped:
        print(f"the budget ran out before {session.skipped} more: run this again to go on")
