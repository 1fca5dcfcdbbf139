"""What every pass is given besides the module."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from hotplate.settings import Settings
    from hotplate.targets.base import Target


class PassContext(NamedTuple):
    target: Target
    settings: Settings
