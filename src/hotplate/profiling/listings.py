"""The HLO and the assembly of an executable's kernels, derived again from its program."""

from __future__ import annotations

import functools
from typing import NamedTuple

from hotplate import compiler, settings
from hotplate.backends import backend_for
from hotplate.codegen import Kernels
from hotplate.ir.printer import to_text
from hotplate.plan.executable import Executable
from hotplate.targets.base import Target


class Listing(NamedTuple):
    hlo: str
    assembly: str


def listings(executable: Executable, names: set[str], target: Target) -> dict[str, Listing]:
    """Those of the named kernels that compiling the program again gives."""
    if executable.program is None:
        return {}
    chosen = settings.current().with_options(executable.program.options)
    backend = backend_for(target, chosen.strict)
    kernels = Kernels(compiler.optimized_module(executable, target), backend, target, chosen)
    units = [kernels.units[key] for key in kernels.entries]
    assembly = functools.cache(lambda unit: backend.assembly(backend.emit(unit)))
    found = {}
    for fusion, use in kernels.uses.items():
        if use.name in names and use.name not in found:
            own = [units[entry] for entry, *_ in use.launches]
            own += [routine for unit in own for routine in backend.routines(unit)]
            hlo = to_text(fusion.attrs["calls"]).partition("\n\n")[2]
            found[use.name] = Listing(hlo, "\n".join(map(assembly, own)))
    return found
