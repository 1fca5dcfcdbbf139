"""Strings and the elements of constants, as HLO text writes them. Bad text is a `ValueError`."""

from __future__ import annotations

import math
import re
from typing import Any

import ml_dtypes
import numpy as np

from hotplate.ir.types import ArrayType, DType, Shape, from_numpy

_MAX_EMPTY_ROWS = 2**16
_ESCAPES = {b"n": b"\n", b"r": b"\r", b"t": b"\t"}
_ELEMENT = re.compile(r"\((?:[^()]|\(\w+\))*+\)|[^\s,{}()]+(?:\(\w+\))?")
_NAN_WITH_PAYLOAD = re.compile(r"(-?)nan\((0x[0-9a-fA-F]+)\)")
_TRUTH = {"true": True, "false": False, "1": True, "0": False}


def quote(value: str | bytes) -> str:
    """A string in double quotes, with C's escapes."""
    data = value.encode(errors="surrogateescape") if isinstance(value, str) else value
    data = re.sub(rb'["\\]', rb"\\\g<0>", data)
    data = re.sub(rb"[^ -~]", lambda match: b"\\%03o" % match[0][0], data)
    return f'"{data.decode()}"'


def unquote(text: str) -> bytes:
    """The bytes that a quoted string stands for."""

    def character(match: re.Match[bytes]) -> bytes:
        octal, hexadecimal, other = match.groups()
        if other is not None:
            return _ESCAPES.get(other, other)
        return bytes([int(octal, 8) % 256 if octal else int(hexadecimal, 16)])

    return re.sub(rb"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{2})|(.))", character, text[1:-1].encode())


def write_elements(array: np.ndarray[Any, Any]) -> str:
    """The elements of an array, in nested braces. Reading them gives the same bits."""
    return _nest(_words(array.reshape(-1)), array.shape)


def _words(flat: np.ndarray[Any, Any]) -> list[str]:
    dtype = from_numpy(flat.dtype)
    if dtype.kind == "complex":
        return [f"({x}, {y})" for x, y in zip(_words(flat.real), _words(flat.imag))]
    if not dtype.is_float:
        return [str(value).lower() for value in flat.tolist()]
    with np.errstate(invalid="ignore"):
        wide = flat.astype(np.float32) if dtype.bits < 32 else flat
    words = [str(value).removesuffix(".0") for value in wide]
    for position in np.flatnonzero(np.isnan(wide)):
        words[position] = "-nan" if np.signbit(wide[position]) else "nan"
        if dtype.bits >= 16:
            mantissa = ml_dtypes.finfo(dtype.numpy).nmant
            payload = int(flat.view(f"u{dtype.itemsize}")[position]) % (1 << mantissa)
            if payload != 1 << (mantissa - 1):
                words[position] += f"({payload:#x})"
    return words


def _nest(words: list[str], shape: Shape) -> str:
    if 0 in shape:  # XLA wants the empty rows spelt out.
        shape = shape[: shape.index(0)]
        if math.prod(shape) > _MAX_EMPTY_ROWS:
            return "{}"
        words = ["{}"] * math.prod(shape)
    for extent in reversed(shape):
        words = [f"{{{', '.join(words[i : i + extent])}}}" for i in range(0, len(words), extent)]
    return words[0]


def read_elements(text: str, type_: ArrayType) -> np.ndarray[Any, Any]:
    """The array that nested braces describe."""
    words = _ELEMENT.findall(text)
    if words == ["..."]:
        raise ValueError("this constant was left out; dump with --xla_dump_large_constants")
    if len(words) != type_.size:
        raise ValueError(f"{type_!r} has {type_.size} elements, but {len(words)} are given")
    outline = "".join(_ELEMENT.sub("x", text).split())
    if words and outline != _nest(["x"] * len(words), type_.shape).replace(" ", ""):
        raise ValueError(f"the braces do not match the shape of {type_!r}")
    return _values(words, type_.dtype).reshape(type_.shape)


def _values(words: list[str], dtype: DType) -> np.ndarray[Any, Any]:
    if dtype.kind == "complex":
        parts = [part.strip() for word in words for part in word[1:-1].split(",")]
        if not all(word.startswith("(") and word.count(",") == 1 for word in words):
            raise ValueError("a complex number is written (real, imaginary)")
        return _floats(parts, from_numpy(f"f{dtype.itemsize // 2}")).view(dtype.numpy)
    if dtype.is_float:
        return _floats(words, dtype)
    if dtype.is_integer:
        integers = [int(word) for word in words]
        limits = ml_dtypes.iinfo(dtype.numpy)
        if not all(limits.min <= value <= limits.max for value in integers):
            raise ValueError(f"a value is out of the range of {dtype!r}")
        return np.array(integers, dtype.numpy)
    if not _TRUTH.keys() >= set(words):
        raise ValueError("a predicate is true or false")
    return np.array([_TRUTH[word] for word in words], bool)


def _floats(words: list[str], dtype: DType) -> np.ndarray[Any, Any]:
    nans = {i: nan for i, word in enumerate(words) if (nan := _NAN_WITH_PAYLOAD.fullmatch(word))}
    wide = np.array([math.nan if i in nans else float(word) for i, word in enumerate(words)])
    with np.errstate(all="ignore"):
        values = wide.astype(dtype.numpy)
    mantissa = ml_dtypes.finfo(dtype.numpy).nmant
    for position, nan in nans.items():
        payload = int(nan[2], 16)
        if not 0 < payload < 1 << mantissa:
            raise ValueError(f"{nan[0]} is not a NaN of {dtype!r}")
        sign = 1 << (dtype.bits - 1)
        bits = (sign - (1 << mantissa)) | payload | (sign if nan[1] else 0)
        values.view(f"u{dtype.itemsize}")[position] = bits
    return values
