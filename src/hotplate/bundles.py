"""A cache in one file, to warm a CI job or a container image.

A bundle is a zip file of sealed entries and a manifest. The platform that made it takes its entries
as they are. Any other compiles the source program of each module, and keeps the tuning results,
whose keys do not change between releases.
"""

from __future__ import annotations

import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from hotplate import compiler
from hotplate.cache.folder import Folder
from hotplate.cache.keys import KEY, kind_of, seal, unseal
from hotplate.cache.store import flush
from hotplate.ir.errors import CompileError
from hotplate.module_cache import split
from hotplate.targets.base import Target

VERSION = 1
BATCH_ENTRIES = 256
MAX_MANIFEST_BYTES = 4096
_MANIFEST = "manifest.json"
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError)


class BundleError(ValueError):
    """A file is not a bundle that this release can read."""


@dataclass
class Imported:
    copied: int = 0
    recompiled: int = 0
    problems: list[str] = field(default_factory=list)


def export_bundle(folder: Folder, path: str, target: Target) -> int:
    """Write every sound entry to a bundle, and return their number."""
    manifest = {"format": VERSION, "platform": compiler.platform_version(target)}
    partial, count = f"{path}.{os.getpid()}.partial", 0
    try:
        with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as bundle:
            bundle.writestr(_MANIFEST, json.dumps(manifest))
            for entry in folder.entries():
                if (payload := folder.get(entry.key)) is not None:
                    bundle.writestr(entry.key, seal(entry.key, payload))
                    count += 1
        os.replace(partial, path)
    except OSError as error:
        raise BundleError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if os.path.exists(partial):
            os.unlink(partial)
    return count


def import_bundle(folder: Folder, path: str, target: Target) -> Imported:
    """Fill the cache from a bundle. Entries are machine code, so it must be one that you trust."""
    platform, imported = compiler.platform_version(target), Imported()
    batch: dict[str, bytes] = {}
    with _open(path) as bundle:
        is_native = _platform_of(bundle, path) == platform
        for key, payload in _entries(bundle, folder.limit, imported.problems):
            if kind_of(key) == "module":
                saved = split(payload)[1]
                if saved.platform != platform and saved.program is not None:
                    try:
                        compiler.compile_program(saved.program, target)
                        imported.recompiled += 1
                    except CompileError as error:
                        imported.problems.append(f"{key} does not compile: {error}")
                    continue
            elif kind_of(key) == "kernel" and not is_native:
                continue
            batch[key] = payload
            imported.copied += 1
            if len(batch) == BATCH_ENTRIES or kind_of(key) != "kernel":
                folder.put(batch)
                batch.clear()
    folder.put(batch)
    flush()
    return imported


def _open(path: str) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except OSError as error:
        raise BundleError(f"cannot read {path}: {error.strerror}") from None
    except (*_UNREADABLE, ValueError):
        raise BundleError(f"{path} is not a cache bundle, or is cut short") from None


def _platform_of(bundle: zipfile.ZipFile, path: str) -> str:
    try:
        with bundle.open(_MANIFEST) as file:
            manifest = json.loads(file.read(MAX_MANIFEST_BYTES))
        version, platform = manifest["format"], str(manifest["platform"])
    except (*_UNREADABLE, KeyError, TypeError, ValueError):
        raise BundleError(f"{path} is not a cache bundle: it has no sound manifest") from None
    if version != VERSION:
        raise BundleError(f"{path} has format {version!r}, and this hotplate reads {VERSION}")
    return platform


def _entries(
    bundle: zipfile.ZipFile, limit: int, problems: list[str]
) -> Iterator[tuple[str, bytes]]:
    """The sound entries: tuning results first, since what is compiled depends on them."""
    members = [member for member in bundle.infolist() if member.filename != _MANIFEST]
    for member in sorted(members, key=lambda member: kind_of(member.filename) != "tuning"):
        key = member.filename
        if not KEY.fullmatch(key):
            problems.append(f"{key!r} is not a cache entry")
        elif member.file_size > limit:
            problems.append(f"{key} is larger than the whole cache")
        elif (payload := _read(bundle, member)) is None:
            problems.append(f"{key} is damaged")
        else:
            yield key, payload


def _read(bundle: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes | None:
    try:
        with bundle.open(member) as file:
            return unseal(member.filename, file.read(member.file_size))
    except (*_UNREADABLE, OSError, ValueError):
        return None
