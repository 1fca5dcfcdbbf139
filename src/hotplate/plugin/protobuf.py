"""Just enough of Protocol Buffers' wire format for PJRT's messages."""

from __future__ import annotations

from typing import Any

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class Message:
    """A message's fields by number: integers for varints, and bytes for all the rest."""

    def __init__(self, data: bytes) -> None:
        self._fields: dict[int, list[Any]] = {}
        position = 0
        while position < len(data):
            key, position = _read_varint(data, position)
            value: int | bytes
            if key & 7 == _VARINT:
                value, position = _read_varint(data, position)
            else:
                size = _FIXED_SIZES.get(key & 7)
                if size is None:
                    size, position = _read_varint(data, position)
                value, position = data[position : position + size], position + size
            self._fields.setdefault(key >> 3, []).append(value)

    def __contains__(self, number: int) -> bool:
        return number in self._fields

    def integer(self, number: int) -> int:
        value: int = self._fields.get(number, [0])[-1]
        return value - (value >> 63 << 64)

    def integers(self, number: int) -> list[int]:
        """A repeated field, which is packed."""
        data, position, values = b"".join(self._fields.get(number, ())), 0, []
        while position < len(data):
            value, position = _read_varint(data, position)
            values.append(value)
        return values

    def data(self, number: int) -> bytes:
        value: bytes = self._fields.get(number, [b""])[-1]
        return value

    def messages(self, number: int) -> list[Message]:
        return [Message(data) for data in self._fields.get(number, ())]


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte = data[position]
        position += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, position
        shift += 7


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 127:
        encoded.append(value & 127 | 128)
        value >>= 7
    return bytes([*encoded, value])


def field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return varint(number << 3 | _VARINT) + varint(value)
    return varint(number << 3 | _DELIMITED) + varint(len(value)) + value
