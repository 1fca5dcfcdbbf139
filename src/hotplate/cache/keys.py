"""Keys, and the seal that binds an entry to its key."""

from __future__ import annotations

import functools
import hashlib
import hmac
import os
import re

KINDS = ("kernel", "module", "tuning")
KEY = re.compile(rf"[0-9a-f]{{40}}\.({'|'.join(KINDS)})")
_MAGIC = b"hotplate-entry-1"
_HEADER_BYTES = len(_MAGIC) + hashlib.sha256().digest_size


def make_key(kind: str, *parts: str) -> str:
    """A name such as `3fa9...c1.kernel`."""
    digest = hashlib.sha256("\0".join(parts).encode(errors="backslashreplace"))
    return f"{digest.hexdigest()[:40]}.{kind}"


def kind_of(key: str) -> str:
    return key.rpartition(".")[2]


def seal(key: str, payload: bytes, secret: bytes = b"") -> bytes:
    """A payload behind its checksum. With a secret, only its holders can make or alter one."""
    return _header(key, payload, secret) + payload


def unseal(key: str, entry: bytes, secret: bytes = b"") -> bytes | None:
    """The payload, or None if the entry is damaged, forged, or belongs to another key."""
    payload = entry[_HEADER_BYTES:]
    is_whole = hmac.compare_digest(entry[:_HEADER_BYTES], _header(key, payload, secret))
    return payload if is_whole else None


def _header(key: str, payload: bytes, secret: bytes) -> bytes:
    digest = hmac.new(secret, digestmod="sha256") if secret else hashlib.sha256()
    digest.update(key.encode(errors="backslashreplace") + b"\0")
    digest.update(payload)
    return _MAGIC + digest.digest()


@functools.cache
def compiler_hash() -> str:
    """A hash of the compiler's source, so that editing a pass cannot leave stale code in use."""
    root = os.path.dirname(os.path.dirname(__file__))
    digest = hashlib.sha256()
    for folder, children, files in os.walk(root):
        children[:] = sorted(set(children) - {"__pycache__", "cli", "csrc"})
        for name in sorted(files):
            if name.endswith(".py"):
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    digest.update(f"{folder.removeprefix(root)}/{name}\0".encode() + file.read())
    return digest.hexdigest()[:16]
