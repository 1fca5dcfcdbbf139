"""What every device description has."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Target:
    """A kind of device. Its `repr` is canonical, and is part of every key."""

    family: ClassVar[str]
    """Which back end serves it: "cpu" or "gpu"."""

    name: str
