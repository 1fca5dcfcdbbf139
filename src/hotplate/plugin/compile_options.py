"""Reads what we need from XLA's `CompileOptionsProto`."""

from __future__ import annotations

import functools
import struct
from typing import NamedTuple

from hotplate.plugin.protobuf import Message, field, varint

_BUILD_OPTIONS, _OVERRIDES = 3, 7
_ORDINAL, _REPLICAS, _PARTITIONS, _ASSIGNMENT = 1, 4, 5, 9
_SHARD_RESULTS, _SHARD_PARAMETERS = 12, 18


class CompileOptions(NamedTuple):
    replicas: int
    partitions: int
    device_ids: tuple[int, ...]
    """Replica by replica; empty if the choice is ours."""
    overrides: tuple[tuple[str, str | bool | int | float], ...]
    shard_parameters: tuple[bool, ...]
    shard_results: tuple[bool, ...]


@functools.lru_cache(maxsize=32)
def read_compile_options(data: bytes) -> CompileOptions:
    options = Message(data)
    build = Message(options.data(_BUILD_OPTIONS))
    by_partition = [each.integers(1) for each in Message(build.data(_ASSIGNMENT)).messages(3)]
    device_ids = tuple(id_ for replica in zip(*by_partition) for id_ in replica)
    if not device_ids and build.integer(_ORDINAL) > 0:
        device_ids = (build.integer(_ORDINAL),)
    overrides = {
        pair.data(1).decode(): _override(Message(pair.data(2)))
        for pair in options.messages(_OVERRIDES)
    }
    return CompileOptions(
        max(build.integer(_REPLICAS), 1),
        max(build.integer(_PARTITIONS), 1),
        device_ids,
        tuple(sorted(overrides.items())),
        tuple(map(bool, build.integers(_SHARD_PARAMETERS))),
        tuple(map(bool, build.integers(_SHARD_RESULTS))),
    )


def _override(value: Message) -> str | bool | int | float:
    if 2 in value:
        return bool(value.integer(2))
    if 3 in value:
        return value.integer(3)
    if 4 in value:
        return float(struct.unpack("<d", value.data(4))[0])
    return value.data(1).decode()


def device_assignment(device_ids: list[int]) -> bytes:
    """A `DeviceAssignmentProto` of one replica."""
    partitions = (field(3, field(1, varint(id_))) for id_ in device_ids)
    return field(1, 1) + field(2, len(device_ids)) + b"".join(partitions)
