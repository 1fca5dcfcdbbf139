"""The arguments and options that several subcommands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

ProgramPath = Annotated[
    Path, typer.Argument(metavar="FILE", help="HLO text, or StableHLO text or bytecode.")
]
Inputs = Annotated[
    list[Path] | None,
    typer.Option("--input", "-i", help="A .npy file, once for each parameter, in order."),
]
Seed = Annotated[int, typer.Option(min=0, help="The seed of the inputs, if none are given.")]
