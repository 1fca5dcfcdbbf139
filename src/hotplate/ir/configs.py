"""The typed attributes of a library call, written as the text of its `backend_config`.

A value is a NumPy scalar or vector, a byte string, or a dictionary of values. The text is JSON.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from hotplate.ir.types import DTYPES, from_numpy


def encode(attributes: Mapping[str, Any]) -> str:
    return json.dumps({name: _encode(value) for name, value in attributes.items()})


def _encode(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _encode(item) for name, item in value.items()}
    if isinstance(value, bytes):
        return value.decode("latin-1")
    array = np.asarray(value)
    return [from_numpy(array.dtype).name + "[]" * bool(array.ndim), array.tobytes().hex()]


def decode(text: str | None) -> dict[str, Any]:
    """The attributes in a configuration. Raises ValueError if `encode` did not write it."""
    try:
        return {name: _decode(value) for name, value in json.loads(text or "{}").items()}
    except (ValueError, TypeError, KeyError, IndexError, AttributeError):
        raise ValueError(f"{text!r} is not a dictionary of typed attributes") from None


def _decode(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _decode(item) for name, item in value.items()}
    if isinstance(value, str):
        return value.encode("latin-1")
    name, digits = value
    array = np.frombuffer(bytes.fromhex(digits), DTYPES[name.removesuffix("[]")].numpy)
    return array if name.endswith("[]") else array[0]
