"""`hotplate profile`."""

from __future__ import annotations

import contextlib
import linecache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hotplate.cli.errors import CommandError
from hotplate.cli.scripts import run_script

if TYPE_CHECKING:
    from hotplate.profiling.recording import Profile


def profile(
    script: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A Python script.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(help="The script's own; put -- before them.")
    ] = None,
    trace: Annotated[Path, typer.Option(help="Where to write the Perfetto trace.")] = Path(
        "hotplate-trace.json"
    ),
    html: Annotated[Path | None, typer.Option(help="Where to write a self-contained page.")] = None,
    top: Annotated[int, typer.Option(min=1, help="How many kernels to print.")] = 15,
) -> None:
    """Run a script on hotplate, and show its costliest kernels and their source lines."""
    from hotplate.profiling import page, perfetto, recording

    outputs = [path for path in (trace, html) if path]
    if len({path.resolve() for path in (script, *outputs)}) <= len(outputs):
        raise CommandError("the script, the trace and the page must be different files")
    with contextlib.ExitStack() as stack:
        # Opened first, so that a bad path does not cost the user a whole run.
        files = [
            stack.enter_context(path.open("w", encoding="utf-8", errors="backslashreplace"))
            for path in outputs
        ]
        with recording.record() as recorded:
            status = run_script(script, arguments or [])
        _print_summary(recorded, top)
        perfetto.write_trace(recorded, files[0])
        if html:
            from hotplate.cli import programs  # Only now, since it silences XLA's log.

            files[1].write(page.render(recorded, script.name, programs.device()))
    print(f"Wrote {' and '.join(map(str, outputs))}.")
    raise typer.Exit(status)


def _print_summary(recorded: Profile, top: int) -> None:
    from hotplate.plan.text import place
    from hotplate.profiling.units import duration
    from hotplate.report import printable

    if not recorded.costs:
        print("The script ran no kernels on hotplate.")
        return
    shown = recorded.costs[:top]
    width = max(len(cost.name) for cost in shown)
    print(f"\n{'time':>9} {'share':>6} {'calls':>8}  {'kernel':{width}}  source")
    for cost in shown:
        share = cost.seconds / (recorded.busy_seconds or 1)
        figures = f"{duration(cost.seconds):>9} {share:6.1%} {cost.calls:8,}"
        line = linecache.getline(*cost.source[:2]).strip() if cost.source else ""
        source = f"{Path(place(cost.source)).name}  {line[:70]}"
        print(printable(f"{figures}  {cost.name:{width}}  {source}".rstrip()))
    print(
        f"\n{duration(recorded.busy_seconds)} in {len(recorded.costs)} kernels,"
        f" {recorded.attributed:.1%} of it traced to source lines;"
        f" {duration(recorded.compile_seconds)} compiling {len(recorded.compiles)} programs."
    )
    if recorded.dropped:
        print(f"The trace was full: {recorded.dropped:,} later calls are left out.")
