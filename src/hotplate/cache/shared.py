"""The shared tier: any fsspec URL, with entries signed by the team's key.

All its traffic is on daemon threads, so a server that hangs costs one time-out and never holds up
the end of the process. After a failure the tier is left alone for a while.
"""

from __future__ import annotations

import contextlib
import queue
import re
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hotplate.cache import counters
from hotplate.cache.folder import FORMAT
from hotplate.cache.keys import kind_of, seal, unseal

REST_SECONDS = 60
MAX_QUEUED_BATCHES = 1024
MAX_REMEMBERED = 4096
UPLOAD_TIMEOUTS = 3
"""At exit, uploads are given up once this many time-outs pass with no batch finished."""


class SharedTier:
    """Creating one raises `ImportError` or `ValueError` if nothing serves the URL's protocol."""

    def __init__(self, url: str, secret: str, timeout: float) -> None:
        import fsspec

        # Importing a protocol's package is slow, but is not the server's fault.
        fsspec.get_filesystem_class(fsspec.utils.get_protocol(url))
        self._url = url
        self._secret = secret.encode(errors="surrogateescape")
        self._timeout = timeout
        self._resting_until = 0.0
        self._has_warned = False
        self._untuned: set[str] = set()  # Every compile asks for these, and few are ever there.
        self._uploads: queue.Queue[Mapping[str, bytes]] = queue.Queue(MAX_QUEUED_BATCHES)
        self._batch_finished = threading.Condition()
        threading.Thread(target=self._upload_forever, name="hotplate-upload", daemon=True).start()

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        """The entries that the tier has, in one batch. Empty if it is slow or down."""
        keys = [key for key in keys if key not in self._untuned]
        if not keys or self._is_resting():
            return {}
        found = {}
        for key, entry in zip(keys, self._within_timeout(lambda: self._download(keys))):
            if entry is not None:
                if (payload := unseal(key, entry, self._secret)) is None:
                    counters.add(bad_entries=1)
                else:
                    found[key] = payload
        if len(self._untuned) < MAX_REMEMBERED:
            self._untuned.update({key for key in keys if kind_of(key) == "tuning"} - found.keys())
        counters.add(shared_hits=len(found))
        return found

    def put(self, payloads: Mapping[str, bytes]) -> None:
        if not self._is_resting():
            with contextlib.suppress(queue.Full):
                self._uploads.put_nowait(payloads)

    def flush(self) -> None:
        """Wait for uploads, for as long as they make progress."""
        with self._batch_finished:
            while self._uploads.unfinished_tasks and not self._is_resting():
                if not self._batch_finished.wait(UPLOAD_TIMEOUTS * self._timeout):
                    self._rest("uploads are not getting through")

    def _connect(self) -> tuple[Any, str]:
        import fsspec

        filesystem, path = fsspec.core.url_to_fs(self._url)
        return filesystem, f"{path.rstrip('/')}/{FORMAT}"

    def _download(self, keys: Sequence[str]) -> list[bytes | None]:
        filesystem, root = self._connect()
        whole = [None] * len(keys)
        paths = [f"{root}/{key}" for key in keys]
        answers = filesystem.cat_ranges(paths, whole, whole, on_error="return")
        for answer in answers:
            if isinstance(answer, Exception) and not isinstance(answer, FileNotFoundError):
                raise answer
        return [None if isinstance(answer, Exception) else bytes(answer) for answer in answers]

    def _within_timeout(self, download: Callable[[], list[bytes | None]]) -> list[bytes | None]:
        outcome: queue.SimpleQueue[list[bytes | None] | Exception] = queue.SimpleQueue()

        def work() -> None:
            try:
                outcome.put(download())
            except Exception as error:  # Each file system has errors of its own.
                outcome.put(error)

        threading.Thread(target=work, name="hotplate-download", daemon=True).start()
        try:
            answer = outcome.get(timeout=self._timeout)
        except queue.Empty:
            answer = TimeoutError(f"no answer in {self._timeout:g} s")
        if isinstance(answer, Exception):
            self._rest(repr(answer))
            return []
        return answer

    def _upload_forever(self) -> None:
        while True:
            payloads = self._uploads.get()
            try:
                if not self._is_resting():
                    self._upload(payloads)
            except Exception as error:
                with contextlib.suppress(Warning):
                    self._rest(repr(error), reading=isinstance(error, PermissionError))
            del payloads
            with self._batch_finished:
                self._uploads.task_done()
                self._batch_finished.notify_all()

    def _upload(self, payloads: Mapping[str, bytes]) -> None:
        filesystem, root = self._connect()
        entries = {f"{root}/{key}": seal(key, data, self._secret) for key, data in payloads.items()}
        try:
            filesystem.pipe(entries)
        except FileNotFoundError:
            filesystem.makedirs(root, exist_ok=True)
            filesystem.pipe(entries)

    def _is_resting(self) -> bool:
        return time.perf_counter() < self._resting_until

    def _rest(self, reason: str, *, reading: bool = False) -> None:
        """`reading` keeps look-ups going, for those who may read the tier but not write it."""
        if not reading:
            self._resting_until = time.perf_counter() + REST_SECONDS
        if not self._has_warned:
            self._has_warned = True
            message = f"hotplate is going on without the shared cache at {self._url}: {reason}"
            warnings.warn(without_credentials(message), stacklevel=2)


def without_credentials(text: str) -> str:
    return re.sub(r"://[^/@\s]*@", "://", text)
