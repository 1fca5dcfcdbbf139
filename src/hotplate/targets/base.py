"""What every device description has."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar


@dataclass(frozen=True)
class Target:
    """A kind of device. Its `repr` is canonical, and is part of every key."""

    family: ClassVar[str]
    """Which back end serves it: "cpu" or "gpu"."""

    name: str

    if TYPE_CHECKING:

        @property
        def vendor(self) -> str:
            """Whose passes it gets: "cpu", "nvidia" or "amd"."""
