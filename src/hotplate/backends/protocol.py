"""What the compiler asks of a back end.

Choosing (`launches`, `routines`) is apart from generating (`emit`, `compile`), so that every key is
known, and looked up, before any code is written.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from hotplate.kernel.form import KernelCall


class Unit(NamedTuple):
    """One separately compiled and cached object: a kernel, or a routine that kernels share.

    Both parts are plain data with a canonical `repr`, which is what the cache's key is made from.
    With the target and the floating-point mode, they must determine the code completely.
    """

    problem: Any
    schedule: Hashable = None


class Launch(NamedTuple):
    """One run of a unit."""

    unit: Unit
    constants: bytes = b""
    grid: tuple[int, ...] = ()


class Launches(NamedTuple):
    """The runs that compute a fusion. Each gets its operands, its results and any workspace."""

    steps: tuple[Launch, ...]
    workspace_bytes: int = 0


class Source(NamedTuple):
    """A unit's text, and what its toolchain needs to know: on a CPU, the code level."""

    text: str
    options: Any = 1


class Linked(NamedTuple):
    """The fields of `plan.executable.Code`; an entry is the leading fields of an `Entry`."""

    images: tuple[bytes, ...]
    entries: tuple[tuple[Any, ...], ...]
    imports: tuple[tuple[int, str], ...] = ()


class Backend(Protocol):
    """Turns kernels into code for one target, in one floating-point mode."""

    @property
    def identity(self) -> str:
        """The target and the toolchain's version, found without loading the toolchain."""

    def launches(self, call: KernelCall, schedule: Hashable = None) -> Launches:
        """How to run a kernel under one of its `candidates` or, given None, the default."""

    def candidates(self, call: KernelCall) -> Sequence[Hashable]:
        """The schedules to tune among, if any: the default, and then the likeliest first."""

    def routines(self, unit: Unit) -> Sequence[Unit]:
        """The shared routines that a unit calls."""

    def prepare(self) -> None:
        """Load what most programs need. Anything else is loaded on first use."""

    def emit(self, unit: Unit) -> Source:
        """Write a unit's source."""

    def compile(self, source: Source) -> bytes:
        """Make an object. Called on several threads at once."""

    def assembly(self, source: Source) -> str:
        """The machine code that `compile` makes, as text."""

    def link(self, kernels: Sequence[bytes], routines: Sequence[bytes]) -> Linked:
        """Join objects, giving one entry for each kernel, in order."""
