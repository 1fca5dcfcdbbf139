"""The local tier: one file for each entry, written by rename.

An entry's modification time is when it was last used. There is no index. One small file, `usage`,
holds an estimate of the total size, so that a write need not list the folder. The estimate is
replaced by a true count whenever it is damaged, passes the limit, or has grown by an eighth of it.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from hotplate.cache import counters
from hotplate.cache.keys import KEY, seal, unseal

FORMAT = "v1"
BLOCK_BYTES = 4096
KEPT_AFTER_EVICTION = 0.88
ABANDONED_SECONDS = 3600
LOCK_SECONDS = 1.0
_USAGE = "usage"
_UNFINISHED = ".partial"


class UntrustedFolderError(OSError):
    """Entries are machine code, and somebody else could have written these."""


class Stored(NamedTuple):
    last_used: int
    key: str
    size: int


class Folder:
    """Creating one raises `OSError` if the folder cannot be made, or is not to be trusted."""

    def __init__(self, path: str, limit: int, *, trusted: bool = False) -> None:
        self.path = os.path.abspath(os.path.expanduser(path))
        self.limit = limit
        self._root = os.path.join(self.path, FORMAT)
        self._permissions = 0o777 if trusted else 0o700
        os.makedirs(self.path, self._permissions, exist_ok=True)
        for folder in () if trusted else (self.path, self._root):
            if os.path.isdir(folder) and _others_can_write(os.stat(folder)):
                raise UntrustedFolderError(
                    "other users can write there, and entries are machine code; run chmod go-w "
                    "on it, or set HOTPLATE_CACHE_TRUSTED=1"
                )

    def file_of(self, key: str) -> str:
        return f"{self._root}/{_USAGE}" if key == _USAGE else f"{self._root}/{key[0]}/{key}"

    def get(self, key: str) -> bytes | None:
        try:
            # Not blocking, in case somebody has left a pipe here.
            descriptor = os.open(self.file_of(key), os.O_RDONLY | os.O_NONBLOCK)
            try:
                entry = _read_all(descriptor)
            finally:
                os.close(descriptor)
        except OSError:
            return None
        payload = unseal(key, entry)
        if payload is None:
            counters.add(bad_entries=1)
        return payload

    def touch(self, keys: Iterable[str]) -> list[str]:
        """Record that entries were used, and return the keys of those that are not here."""
        return [key for key in keys if not _mark_used(self.file_of(key))]

    def put(self, payloads: Mapping[str, bytes]) -> None:
        """Store entries, and evict others if need be. Raises `OSError` if it cannot write."""
        entries = {key: seal(key, payload) for key, payload in payloads.items()}
        entries = {
            key: entry for key, entry in entries.items() if _blocks(len(entry)) <= self.limit
        }
        if not entries:
            return
        try:
            for key, entry in entries.items():
                self._write(key, entry)
        finally:
            self._account_for(sum(_blocks(len(entry)) for entry in entries.values()))

    def entries(self) -> list[Stored]:
        """Every entry, least recently used first. Sweeps up after writers that were killed."""
        found = []
        for file in self._files():
            with contextlib.suppress(OSError):  # Another process may be evicting.
                status = file.stat(follow_symlinks=False)
                if KEY.fullmatch(file.name) and file.path == self.file_of(file.name):
                    found.append(Stored(status.st_mtime_ns, file.name, status.st_size))
                elif file.name.endswith(_UNFINISHED):  # noqa: SIM102
                    if status.st_mtime < time.time() - ABANDONED_SECONDS:
                        os.unlink(file.path)
        return sorted(found)

    def prune(self, size: int, target: int | None = None) -> list[Stored]:
        """If the entries take more than `size`, evict down to `target`. Returns those evicted."""
        entries = self.entries()
        total, evicted = sum(_blocks(entry.size) for entry in entries), []
        for entry in entries if total > size else ():
            if total <= (size if target is None else target):
                break
            if total == _blocks(entry.size) <= size:  # The newest fits, and is all that is left.
                break
            self.remove(entry.key)
            total -= _blocks(entry.size)
            evicted.append(entry)
        counters.add(evictions=len(evicted))
        self._write(_USAGE, seal(_USAGE, b"%d" % total))
        return evicted

    def remove(self, key: str) -> None:
        _remove(self.file_of(key))

    def clear(self) -> None:
        """Remove all that we wrote, and nothing else that is in the folder."""
        _remove(self._root)

    def _files(self) -> Iterator[os.DirEntry[str]]:
        for shard in ("", *"0123456789abcdef"):
            with contextlib.suppress(OSError), os.scandir(os.path.join(self._root, shard)) as files:
                yield from files

    def _account_for(self, added: int) -> None:
        with self._locked():
            usage = self.get(_USAGE)
            stride = self.limit // 8 + 1
            if usage is not None:
                before, after = int(usage), int(usage) + added
                if after <= self.limit and before // stride == after // stride:
                    self._write(_USAGE, seal(_USAGE, b"%d" % after))
                    return
            self.prune(self.limit, int(self.limit * KEPT_AFTER_EVICTION))

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """Only the estimate's accuracy depends on this, so go on without it if it cannot be had."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            deadline = time.perf_counter() + LOCK_SECONDS
            while time.perf_counter() < deadline:
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    time.sleep(0.002)
                    continue
                except OSError:  # Some network file systems have no locks.
                    pass
                break
            yield
        finally:
            with contextlib.suppress(OSError):  # Closing would leave it to a child forked since.
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

    def _write(self, key: str, entry: bytes) -> None:
        path = self.file_of(key)
        try:
            self._replace(path, entry)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            os.makedirs(self.path, self._permissions, exist_ok=True)
            for folder in (self._root, os.path.dirname(path)):
                self._make_folder(folder)
            if os.path.isdir(path):
                _remove(path)
            self._replace(path, entry)

    def _make_folder(self, path: str) -> None:
        if not os.path.isdir(path):
            with contextlib.suppress(OSError):
                os.unlink(path)
            os.makedirs(path, self._permissions, exist_ok=True)

    def _replace(self, path: str, entry: bytes) -> None:
        partial = f"{path}.{os.urandom(8).hex()}{_UNFINISHED}"
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        descriptor = os.open(partial, flags, self._permissions & 0o666)
        try:
            try:
                rest = memoryview(entry)
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
                _mark_used(descriptor)
            finally:
                os.close(descriptor)
            os.replace(partial, path)
        except BaseException:
            _remove(partial)
            raise


def _read_all(descriptor: int) -> bytes:
    remaining, chunks = os.fstat(descriptor).st_size, []
    while remaining > 0 and (chunk := os.read(descriptor, remaining)):
        chunks.append(chunk)
        remaining -= len(chunk)
    return b"".join(chunks)


def _mark_used(file: str | int) -> bool:
    """Returns whether the file exists."""
    now = time.time_ns()  # The kernel's own clock for files is too coarse to order entries by.
    try:
        os.utime(file, ns=(now, now))
    except FileNotFoundError:
        return False
    except OSError:  # Only a file's owner may name a time.
        with contextlib.suppress(OSError):
            os.utime(file)
    return True


def _blocks(size: int) -> int:
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES


def _remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        import shutil

        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(OSError):
            os.unlink(path)


def _others_can_write(status: os.stat_result) -> bool:
    if status.st_uid not in (0, os.geteuid()) or status.st_mode & stat.S_IWOTH:
        return True
    return bool(status.st_mode & stat.S_IWGRP) and not _is_own_group(status.st_gid)


def _is_own_group(group_id: int) -> bool:
    """Many systems give each user a group of their own, and let it write all their folders."""
    import grp
    import pwd

    try:
        group, user = grp.getgrgid(group_id), pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return False
    return user != "root" and group.gr_name == user and set(group.gr_mem) <= {user}
