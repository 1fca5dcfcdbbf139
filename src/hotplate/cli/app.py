"""The subcommands, one row each. A subcommand imports what is heavy only when it runs."""

from __future__ import annotations

import sys
from importlib import metadata
from typing import Annotated

import typer

from hotplate.cli.bench import bench
from hotplate.cli.cache import cache
from hotplate.cli.compile import compile_
from hotplate.cli.devices import devices
from hotplate.cli.errors import REFUSED, CommandError
from hotplate.cli.profile import profile
from hotplate.cli.run import run
from hotplate.cli.tune import tune
from hotplate.ir.errors import CompileError
from hotplate.runtime.errors import RuntimeFailure
from hotplate.settings import SettingsError

app = typer.Typer(
    name="hotplate", add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)
app.command()(run)
app.command()(devices)
app.command("compile")(compile_)
app.command()(bench)
app.add_typer(cache, name="cache")
app.command(context_settings={"ignore_unknown_options": True})(profile)
app.command(context_settings={"ignore_unknown_options": True})(tune)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"hotplate {metadata.version('hotplate')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    """Compile, run, time and profile JAX programs."""


def run_app() -> None:
    try:
        app(prog_name="hotplate")
    except (
        CommandError,
        CompileError,
        RuntimeFailure,
        SettingsError,
        OSError,
        MemoryError,
    ) as error:
        print(f"hotplate: {str(error) or 'out of memory'}", file=sys.stderr)
        sys.exit(REFUSED)
