"""Calls to code that we did not generate: LAPACK, FFT, FFI handlers and Python callbacks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

HANDLER_SOURCES: list[Callable[[str], Any]] = []
"""Each gives the FFI handler of a name, as a capsule or a dictionary of them by stage, or None."""
