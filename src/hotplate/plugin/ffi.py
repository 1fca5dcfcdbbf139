"""Finds the handlers that `jax.ffi.register_ffi_target` registered, for us or for the CPU."""

from __future__ import annotations

from typing import Any

from jaxlib import xla_client

from hotplate.runtime import library

_TYPED_API = 1


def register(platform: str) -> None:
    own: dict[str, Any] = {}

    def remember(name: str, handler: Any, platform: str, api_version: int, traits: int) -> None:
        if api_version != _TYPED_API:
            raise ValueError(f"hotplate calls only typed FFI handlers, and {name} is not one")
        own[name] = handler

    xla_client.register_custom_call_handler(platform, remember)
    library.HANDLER_SOURCES.extend([own.get, _for_cpu])


def _for_cpu(name: str) -> Any:
    """jaxlib lists a typed handler as a dictionary of stages, and an untyped one as a capsule."""
    handler = xla_client.custom_call_targets("cpu").get(name)
    is_internal = name.startswith("xla_")  # These reach into XLA's own runtime.
    return handler if isinstance(handler, dict) and not is_internal else None
