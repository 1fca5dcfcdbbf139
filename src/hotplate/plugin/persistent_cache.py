"""Lets hotplate use JAX's persistent cache, and mends that cache's faults for our own entries.

JAX caches only for platforms that it knows by name. It writes files in place, runs whatever it
finds under a key, and never replaces a bad entry. Our entries are sealed to their key and written
by rename, and a bad one is a miss. Other platforms' entries go through JAX's own code.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import zlib
from typing import Any

from jax._src import compilation_cache, config, lru_cache

from hotplate.cache import counters
from hotplate.cache.keys import seal, unseal

_writing_ours = contextvars.ContextVar("writing_ours", default=False)


def register(platform: str) -> None:
    module: Any = compilation_cache
    is_cache_used, get_cache = module.is_cache_used, module._get_cache
    put, compress = module.put_executable_and_time, module.compress_executable

    @functools.wraps(is_cache_used)
    def is_cache_used_here_too(backend: Any) -> Any:
        if backend.platform != platform:
            return is_cache_used(backend)
        has_place = config.compilation_cache_dir.value or module._cache is not None
        if config.enable_compilation_cache.value and not has_place:
            return False  # JAX would hash each program, and then find that it has no folder.
        return is_cache_used(_NamedCpu(backend))

    @functools.wraps(get_cache)
    def get_sealed_cache(backend: Any) -> Any:
        cache = get_cache(backend)
        return _Sealed(cache) if cache is not None and backend.platform == platform else cache

    @functools.wraps(put)
    def put_noting_platform(key: str, name: str, executable: Any, backend: Any, time: int) -> None:
        token = _writing_ours.set(backend.platform == platform)
        try:
            put(key, name, executable, backend, time)
        finally:
            _writing_ours.reset(token)

    @functools.wraps(compress)
    def compress_quickly(executable: bytes) -> Any:
        """At its default level, zlib takes longer than most of our compiles after an edit."""
        if _writing_ours.get() and not (module.zstd or module.zstandard):
            return zlib.compress(executable, zlib.Z_BEST_SPEED)
        return compress(executable)

    module.is_cache_used, module._get_cache = is_cache_used_here_too, get_sealed_cache
    module.put_executable_and_time, module.compress_executable = (
        put_noting_platform,
        compress_quickly,
    )


class _NamedCpu:
    """Our backend in all but its name, whatever else a release of JAX asks of it."""

    platform = "cpu"

    def __init__(self, backend: Any) -> None:
        self._backend = backend

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)


class _Sealed:
    """JAX's cache, as our platform sees it."""

    def __init__(self, cache: Any) -> None:
        self._cache = cache

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)

    def get(self, key: str) -> bytes | None:
        entry = self._cache.get(key)
        if entry is None:
            return None
        payload = unseal(key, entry)
        if payload is None:
            counters.add(bad_entries=1)
            with contextlib.suppress(OSError):
                self._file_of(key).unlink()
        return payload

    def put(self, key: str, value: bytes) -> None:
        cache, entry = self._cache, seal(key, value)
        is_unlocked = isinstance(cache, lru_cache.LRUCache) and not cache.eviction_enabled
        if not is_unlocked or "://" in str(cache.path):
            cache.put(key, entry)
            return
        partial = cache.path / f".{os.urandom(8).hex()}.partial"
        try:
            partial.write_bytes(entry)
            os.replace(partial, self._file_of(key))
        except BaseException:
            with contextlib.suppress(OSError):
                partial.unlink()
            raise

    def _file_of(self, key: str) -> Any:
        return self._cache._path / f"{key}{lru_cache._CACHE_SUFFIX}"
