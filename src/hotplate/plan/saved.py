"""The saved form of an executable.

    magic, version, checksum, then sections with their lengths:
    0  JSON: the platform, and all of the source program but its code
    1  the source program's code
    2  JSON: the table of source lines
    3  JSON: the executable, in which bytes and source lines are references
    4+ the bytes that are referred to

Sections 0 and 1 are the envelope, which every release can read. The rest means something only to
the platform that wrote it; any other compiles the source program again.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import struct
from collections.abc import Mapping
from collections.abc import Sequence as Many
from typing import Any

import numpy as np

from hotplate.ir import attributes, types
from hotplate.ir.attributes import Literal
from hotplate.ir.graph import SourceLine
from hotplate.plan import executable
from hotplate.plan.executable import Executable, Program

VERSION = 1
INLINE_BYTES = 256
_MAGIC = b"hotplate-executable\0"
_HEADER = struct.Struct(f"<{len(_MAGIC)}sI32s")
_PLAIN = frozenset({int, bool, float, str, type(None)})
_RECORDS: dict[str, Any] = {
    name: value
    for module in (executable, attributes, types)
    for name, value in vars(module).items()
    if isinstance(value, type) and issubclass(value, tuple)
}
_FIELDS = [
    field.name for field in dataclasses.fields(Executable) if field.name not in ("program", "saved")
]


class SavedFormError(ValueError):
    """Some bytes are not a saved executable that this release can open."""


def save(compiled: Executable) -> bytes:
    sections = _sections_of(compiled)
    lengths = struct.pack(f"<{len(sections) + 1}Q", len(sections), *map(len, sections))
    digest = hashlib.sha256(lengths)
    for section in sections:
        digest.update(section)
    return b"".join([_HEADER.pack(_MAGIC, VERSION, digest.digest()), lengths, *sections])


def source_table(compiled: Executable) -> list[SourceLine]:
    """The source lines of a saved executable, in the order in which `Saved.load` takes them."""
    return _read_sources(_sections_of(compiled)[2])


def _read_sources(section: bytes) -> list[SourceLine]:
    return [SourceLine(*fields) for fields in json.loads(section)]


def _sections_of(compiled: Executable) -> list[bytes]:
    if not compiled.saved:
        compiled.saved[:] = _encode(compiled)
    return compiled.saved


def _encode(compiled: Executable) -> list[bytes]:
    encoder = _Encoder()
    body = [encoder.encode(getattr(compiled, name)) for name in _FIELDS]
    program = compiled.program
    envelope = {"platform": compiled.platform, "program": program and program[1:]}
    return [
        _json(envelope),
        program.code if program else b"",
        _json(list(encoder.sources)),
        _json(body),
        *encoder.blobs,
    ]


class Saved:
    """A saved executable that has been checked, and whose envelope has been read."""

    def __init__(self, data: bytes) -> None:
        self._sections = _split(data)
        envelope = json.loads(bytes(self._sections[0]))
        self.platform: str = envelope["platform"]
        fields = envelope["program"]
        self.program = Program(bytes(self._sections[1]), *_freeze(fields)) if fields else None

    def load(self, sources: Many[SourceLine | None] | None = None) -> Executable:
        """The executable, if this platform wrote it, with other source lines if they are given."""
        lines = _read_sources(bytes(self._sections[2])) if sources is None else sources
        blobs = self._sections[4:]

        def decode(tagged: dict[str, Any]) -> Any:
            ((tag, content),) = tagged.items()
            if tag in _RECORDS:
                return _RECORDS[tag]._make(_freeze(content))
            if tag == "source":
                return lines[content]
            return bytes(blobs[content]) if tag == "blob" else _DECODERS[tag](content)

        fields = _freeze(json.loads(bytes(self._sections[3]), object_hook=decode))
        return Executable(**dict(zip(_FIELDS, fields)), program=self.program)


def _split(data: bytes) -> list[memoryview]:
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise SavedFormError("these bytes are not an executable that hotplate saved")
    _, version, checksum = _HEADER.unpack_from(data)
    if version != VERSION:
        raise SavedFormError(f"this executable has format {version}, and hotplate reads {VERSION}")
    rest = memoryview(data)[_HEADER.size :]
    if hashlib.sha256(rest).digest() != checksum:
        raise SavedFormError("this saved executable is damaged: its checksum is wrong")
    (count,) = struct.unpack_from("<Q", rest)
    sections, offset = [], 8 * (count + 1)
    for length in struct.unpack_from(f"<{count}Q", rest, 8):
        sections.append(rest[offset : offset + length])
        offset += length
    return sections


def _json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), check_circular=False).encode()


def _freeze(items: list[Any]) -> tuple[Any, ...]:
    return tuple([_freeze(item) if type(item) is list else item for item in items])


def _literal(content: list[Any]) -> Literal:
    dtype, shape, data = content
    return Literal(np.frombuffer(data, dtype.numpy).reshape(shape))


_DECODERS: dict[str, Any] = {
    "bytes": bytes.fromhex,
    "dtype": types.DTYPES.__getitem__,
    "mapping": lambda pairs: dict(_freeze(pairs)),
    "literal": _literal,
}


class _Encoder:
    """Tuples become lists, and whatever else JSON lacks becomes `{tag: content}`."""

    def __init__(self) -> None:
        self.sources: dict[SourceLine, int] = {}
        self.blobs: list[bytes] = []

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind is SourceLine:
            return {"source": self.sources.setdefault(value, len(self.sources))}
        if isinstance(value, tuple):
            items = [item if type(item) in _PLAIN else self.encode(item) for item in value]
            return {kind.__name__: items} if _RECORDS.get(kind.__name__) is kind else items
        if kind is bytes:
            if len(value) <= INLINE_BYTES:
                return {"bytes": value.hex()}
            self.blobs.append(value)
            return {"blob": len(self.blobs) - 1}
        if kind is types.DType:
            return {"dtype": value.name}
        if kind is Literal:
            array = value.array
            fields = types.from_numpy(array.dtype), array.shape, array.tobytes()
            return {"literal": self.encode(fields)}
        if isinstance(value, Mapping):
            return {"mapping": self.encode(tuple(value.items()))}
        if isinstance(value, np.generic):
            return value.item()
        if kind in _PLAIN:
            return value
        raise TypeError(f"an executable is plain data, and cannot hold a {kind.__name__}")
