"""Turns a hang in a forked child into an error.

Older releases of jaxlib compile and load on threads that a child lacks, and a new client made in
the child may hang too.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
from jax._src import xla_bridge

_FIRST_KNOWN_TO_WORK = (0, 12, 2)
_METHODS = ("compile", "compile_and_load", "deserialize_executable")


@functools.cache
def register(platform: str) -> None:
    if jax.__version_info__ < _FIRST_KNOWN_TO_WORK:
        os.register_at_fork(after_in_child=functools.partial(_guard, platform))


def _guard(platform: str) -> None:
    inherited = xla_bridge._backends.get(platform)
    for name in _METHODS if inherited is not None else ():
        setattr(type(inherited), name, _refusing(platform, getattr(type(inherited), name)))


def _refusing(platform: str, method: Callable[..., Any]) -> Callable[..., Any]:
    def call(client: Any, *args: Any, **options: Any) -> Any:
        if client.platform == platform:
            raise RuntimeError(
                f"jax {jax.__version__} cannot compile in a forked child. Start the child with "
                "'spawn', or upgrade jax."
            )
        return method(client, *args, **options)

    return call
