"""`hotplate run`."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from hotplate.cli.errors import DIFFERENT
from hotplate.cli.options import Inputs, ProgramPath, Seed


class Reference(StrEnum):
    XLA = "xla"
    EVALUATOR = "evaluator"


def run(
    file: ProgramPath,
    inputs: Inputs = None,
    seed: Seed = 0,
    check: Annotated[bool, typer.Option("--check", help="Compare with the reference.")] = False,
    reference: Annotated[Reference, typer.Option(help="What --check runs.")] = Reference.XLA,
    tolerance: Annotated[
        float | None, typer.Option(min=0, max=1, help="Relative; by default, set by each type.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A folder for the results, as .npy files.")
    ] = None,
) -> None:
    """Run a program and print its results."""
    from hotplate import compiler, runtime
    from hotplate.cli import programs
    from hotplate.ir.evaluator import evaluate
    from hotplate.ir.values import differences

    program = programs.load(file)
    module = program.runnable()
    arguments = programs.arguments_for(module, inputs or [], seed)
    device = programs.device()
    results = runtime.execute(compiler.compile_module(module, device.target), arguments, device)
    for number, result in enumerate(results):
        print(f"result {number}: {programs.describe_array(result)}")
        if output:
            output.mkdir(parents=True, exist_ok=True)
            programs.save_array(output / f"result_{number}.npy", result)
    if not check:
        return
    if reference is Reference.XLA:
        name, expected = "XLA:CPU", program.on_xla().run(arguments)
    else:
        name, expected = "the evaluator", evaluate(program.module, arguments)
    if undefined := [str(n) for n, x in enumerate(expected) if x.size and (x != x).all()]:
        programs.note(f"these results are all NaN, so try other inputs: {', '.join(undefined)}")
    faults = differences(results, expected, tolerance)
    print(f"differs from {name}:" if faults else f"agrees with {name}", *faults, sep="\n  ")
    if faults:
        raise typer.Exit(DIFFERENT)
