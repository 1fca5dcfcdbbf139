"""The tiers together. Look-ups are batched, and writes happen behind the caller's back."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import threading
import time
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeAlias

from hotplate.cache.folder import Folder
from hotplate.cache.keys import kind_of
from hotplate.settings import Settings

if TYPE_CHECKING:
    from hotplate.cache.shared import SharedTier

MEMORY_BYTES = 4 * 2**20
"""How much of the most recently used kernels' code is also kept in memory."""

REST_SECONDS = 0.05
"""The least time between batches, so that a burst of small compiles shares a few."""

Payload: TypeAlias = bytes | Callable[[], bytes]
"""An entry's bytes, or a function that the writing thread can call for them."""


class Store:
    def __init__(self, folder: Folder | None, shared: SharedTier | None = None) -> None:
        self.folder = folder
        self.shared = shared
        self._lock = threading.Lock()
        self._memory: OrderedDict[str, bytes] = OrderedDict()
        self._memory_bytes = 0
        self._unwritten: dict[str, Payload] = {}
        self._downloaded: set[str] = set()
        self._used: set[str] = set()
        self._is_scheduled = False
        self._has_warned = False
        self._next_batch = 0.0
        self._hurry = threading.Event()
        self._writer = ThreadPoolExecutor(1, "hotplate-cache")

    @property
    def is_persistent(self) -> bool:
        return self.folder is not None or self.shared is not None

    def get(self, keys: Iterable[str]) -> dict[str, bytes]:
        """The entries that any tier has. Their use is recorded by the next `put`."""
        found, missing = {}, []
        for key in keys:
            payload = self._memory.get(key) or self._unwritten.get(key)
            if payload is None and self.folder is not None:
                payload = self.folder.get(key)
            if payload is None:
                missing.append(key)
            else:
                found[key] = _bytes_of(payload)
        downloaded = self.shared.get(missing) if self.shared and missing else {}
        with self._lock:
            self._used.update(found)
            self._downloaded.update(downloaded)
            self._unwritten.update(downloaded)
            found.update(downloaded)
            self._remember(found)
        return found

    def put(self, payloads: Mapping[str, Payload]) -> None:
        with self._lock:
            self._remember(payloads)
            self._unwritten.update(payloads)
            if self._is_scheduled:
                return
            self._is_scheduled = True
        try:
            self._writer.submit(self._write_after_rest)
        except RuntimeError:  # The interpreter is shutting down.
            self._write()

    def flush(self) -> None:
        """Wait until all that was put is in the local folder."""
        self._hurry.set()
        with contextlib.suppress(RuntimeError):
            self._writer.submit(self._write).result()
        self._hurry.clear()

    def _write_after_rest(self) -> None:
        self._hurry.wait(self._next_batch - time.perf_counter())
        self._write()
        self._next_batch = time.perf_counter() + REST_SECONDS

    def _remember(self, payloads: Mapping[str, Payload]) -> None:
        for key, payload in payloads.items():
            if isinstance(payload, bytes) and kind_of(key) != "module":
                self._memory_bytes += len(payload) - len(self._memory.pop(key, b""))
                self._memory[key] = payload
        while self._memory_bytes > MEMORY_BYTES:
            self._memory_bytes -= len(self._memory.popitem(last=False)[1])

    def _write(self) -> None:
        with self._lock:
            self._is_scheduled = False
            batch = dict(self._unwritten)
            used, self._used = self._used, set()
            downloaded, self._downloaded = self._downloaded, set()
        try:
            if self.is_persistent:
                self._persist({key: _bytes_of(batch[key]) for key in batch}, used, downloaded)
        finally:
            with self._lock:
                for key, payload in batch.items():
                    if self._unwritten.get(key) is payload:
                        del self._unwritten[key]

    def _persist(self, payloads: dict[str, bytes], used: set[str], downloaded: set[str]) -> None:
        if self.shared and (ours := {k: v for k, v in payloads.items() if k not in downloaded}):
            self.shared.put(ours)
        if self.folder is None:
            return
        # An entry that was found in memory may have been evicted or deleted since it was written.
        lost = {key: self._memory.get(key) for key in self.folder.touch(used)}
        try:
            self.folder.put({key: data for key, data in lost.items() if data} | payloads)
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                with contextlib.suppress(Warning):
                    _warn(f"cannot write to its cache in {self.folder.path}", error)


def _bytes_of(payload: Payload) -> bytes:
    return payload if isinstance(payload, bytes) else payload()


def _warn(problem: str, error: Exception) -> None:
    reason = getattr(error, "strerror", None) or error
    warnings.warn(f"hotplate {problem}, and is going on without: {reason}", stacklevel=2)


def folder_path(settings: Settings) -> str:
    if settings.cache_dir:
        return settings.cache_dir
    import platformdirs

    return platformdirs.user_cache_dir("hotplate")


def open_folder(settings: Settings) -> Folder:
    return Folder(folder_path(settings), settings.cache_size, trusted=settings.cache_trusted)


def _open_shared(settings: Settings, url: str) -> SharedTier:
    from hotplate.cache.shared import SharedTier

    if not settings.shared_cache_key:
        raise ValueError("HOTPLATE_SHARED_CACHE_KEY must hold the team's secret")
    return SharedTier(url, settings.shared_cache_key, settings.shared_cache_timeout)


def _open(settings: Settings) -> Store:
    folder = shared = None
    try:
        folder = open_folder(settings) if settings.cache_size else None
    except (OSError, ValueError) as error:
        _warn(f"cannot use {folder_path(settings)} as its cache", error)
    try:
        shared = _open_shared(settings, settings.shared_cache) if settings.shared_cache else None
    except (ImportError, ValueError) as error:
        hint = " (pip install 'hotplate[remote]')" if isinstance(error, ImportError) else ""
        _warn(f"cannot use the shared cache{hint}", error)
    return Store(folder, shared)


class _Current:
    """The one open store. It is replaced only if the settings that describe it change."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.description: object = None
        self.store = Store(None)


_current = _Current()
os.register_at_fork(after_in_child=functools.partial(_Current.__init__, _current))


def store_for(settings: Settings) -> Store:
    description = (
        settings.cache_dir, settings.cache_size, settings.cache_trusted, settings.shared_cache,
        settings.shared_cache_key, settings.shared_cache_timeout,
    )  # fmt: skip
    with _current.lock:
        if _current.description != description:
            _current.store = _open(settings)
            _current.description = description
        return _current.store


def flush() -> None:
    _current.store.flush()


def finish() -> None:
    """Wait for uploads as well."""
    flush()
    if _current.store.shared:
        with contextlib.suppress(Warning):
            _current.store.shared.flush()


# Asynchronous file systems need executors, which are gone by the time `atexit` runs.
with contextlib.suppress(RuntimeError):
    getattr(threading, "_register_atexit", atexit.register)(finish)
