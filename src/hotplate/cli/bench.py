"""`hotplate bench`."""

from __future__ import annotations

import dataclasses
import json
import time
from collections.abc import Collection, Iterator, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hotplate.cli.errors import CommandError
from hotplate.cli.options import Inputs, ProgramPath, Seed

if TYPE_CHECKING:
    from hotplate.cli.programs import ProgramFile

JSON_VERSION = 1
MAX_SECONDS = 3600


class Flush(StrEnum):
    ICACHE = "icache"
    DATA = "data"
    BOTH = "both"


class Peer(StrEnum):
    XLA = "xla"


def bench(
    file: ProgramPath,
    inputs: Inputs = None,
    seed: Seed = 0,
    kernels: Annotated[bool, typer.Option("--kernels", help="Time each kernel alone too.")] = False,
    flush: Annotated[
        list[Flush] | None, typer.Option(help="The caches to empty before each run.")
    ] = None,
    against: Annotated[Peer | None, typer.Option(help="Time XLA:CPU too, in turns.")] = None,
    seconds: Annotated[float, typer.Option(help="About how long to keep sampling.")] = 1.0,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
) -> None:
    """Time a program, warm or with cold caches."""
    from hotplate import compiler
    from hotplate.cli import programs
    from hotplate.profiling.benchmarks import Measurement, measure_kernels
    from hotplate.report import printable
    from hotplate.tuning.timing import FLUSHES, executable_runs, sample_in_turn, with_costs

    if not 0 <= seconds <= MAX_SECONDS:
        raise CommandError(f"--seconds is from 0 to {MAX_SECONDS}")
    flushed = [name for name in FLUSHES if {name, Flush.BOTH} & set(flush or ())]
    program, device = programs.load(file), programs.device()
    module = program.runnable()
    arguments = programs.arguments_for(module, inputs or [], seed)
    executable = compiler.compile_module(module, device.target)
    subjects = {"hotplate": executable_runs(executable, arguments, device, flushed)}
    if against:
        subjects["xla"] = _xla_runs(program, arguments, flushed)
    # Both are credited with the same work, so that their rates can be compared.
    results = {
        name: Measurement.of(name, with_costs(samples, executable), device)
        for name, samples in zip(subjects, sample_in_turn(list(subjects.values()), seconds))
    }
    if kernels:
        parts = measure_kernels(executable, arguments, device, flushed, seconds)
        results["hotplate"] = dataclasses.replace(results["hotplate"], kernels=parts)

    if as_json:
        facts = {"version": JSON_VERSION, "program": module.name, "target": device.target.name}
        timings = {name: dataclasses.asdict(result) for name, result in results.items()}
        print(json.dumps({**facts, "flush": flushed, **timings}, indent=2))
        return
    for line in "\n".join(map(str, results.values())).split("\n"):
        print(printable(line))
    if against:
        print(f"hotplate is {results['xla'].median / results['hotplate'].median:.2f}x as fast")


def _xla_runs(
    program: ProgramFile, arguments: Sequence[Any], flush: Collection[str]
) -> Iterator[float]:
    from hotplate.runtime import default_devices
    from hotplate.tuning.timing import runs

    xla = program.on_xla()
    host = default_devices()[0]

    def call(arrays: list[Any]) -> float:
        start = time.perf_counter()
        results = xla.call(arrays)
        seconds = time.perf_counter() - start
        del results
        return seconds

    nbytes, consumes = sum(array.nbytes for array in arguments), bool(program.module.donated)
    return runs(
        host, lambda: xla.put(arguments), call, nbytes=nbytes, flush=flush, consumes=consumes
    )
