"""How attributes are spelt in HLO text, for the printer and the parser alike.

Most are plain values: numbers, words, strings and lists in braces. Those that HLO spells in a way
of its own have a row in `_SPELLINGS`. Bad text is a `ValueError`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hotplate.ir.attributes import (
    ConvolutionDimensions,
    DotDimensions,
    IndexingDimensions,
    Literal,
    WindowDimension,
)
from hotplate.ir.graph import Computation, Op
from hotplate.ir.literals import quote, read_elements, unquote, write_elements
from hotplate.ir.opcodes import ATTRIBUTES
from hotplate.ir.scanner import STRING, ParseError, Scanner
from hotplate.ir.types import ArrayType, Shape, from_numpy

Fields: TypeAlias = dict[str, str]

VERBATIM = "verbatim"
"""The only attribute of an operation that was kept as written: its fields, as pairs."""

_CALLEES = frozenset({"body", "calls", "condition", "scatter", "select", "to_apply"})
_WORDS = {"true": True, "false": False, "none": None}
_ATOM = re.compile(rf"b?{STRING}|[\w.+\-]+", re.DOTALL | re.ASCII)
_NUMBER = re.compile(r"-?(\d[\d.]*(e[-+]?\d+)?|inf|nan)")

# What XLA assumes when an attribute is left out.
_DEFAULTS = {
    "batch_group_count": 1, "feature_group_count": 1, "is_stable": False, "largest": True,
    "left_side": False, "lower": False, "unit_diagonal": False, "transpose_a": "NO_TRANSPOSE",
}  # fmt: skip
# These are hints, or bookkeeping of XLA's own: none changes what an operation computes.
_IGNORED = frozenset({
    "backend_config", "channel_id", "constrain_layout",
    "control-predecessors", "dynamic_slice_sizes", "frontend_attributes", "indices_are_sorted",
    "is_composite", "is_stable", "metadata",
    "origin", "output_to_operand_aliasing", "parameter_replication", "result_accuracy",
    "sharding", "statistics", "use_global_device_ids",
})  # fmt: skip


def write_value(value: Any) -> str:
    if isinstance(value, tuple):
        return f"{{{','.join(map(write_value, value))}}}"
    if isinstance(value, Literal):
        type_ = ArrayType(from_numpy(value.array.dtype), value.array.shape)
        return f"{type_!r}({write_elements(value.array)})"
    if isinstance(value, bytes):
        return f"b{quote(value)}"
    if isinstance(value, str):
        bare = value.isascii() and value.isidentifier() and value not in (*_WORDS, "inf", "nan")
        return value if bare else quote(value)
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def read_value(text: str) -> Any:
    scanner = Scanner(text)

    def value() -> Any:
        if scanner.take("{"):
            return tuple(scanner.until("}", value))
        if scanner.at_type() and isinstance(type_ := scanner.type(), ArrayType):
            return Literal(read_elements(scanner.raw()[1:-1], type_))
        if not (found := scanner.match(_ATOM)):
            raise scanner.expected("a value")
        word = found[0]
        if word.startswith('b"'):
            return unquote(word[1:])
        if word.startswith('"'):
            return unquote(word).decode(errors="surrogateescape")
        if _NUMBER.fullmatch(word):
            return int(word) if word.lstrip("-").isdigit() else float(word)
        return _WORDS.get(word, word)

    try:
        result = value()
        if not scanner.done:
            raise scanner.expected("the end of the value")
    except ParseError as error:
        raise ValueError(error.reason) from None
    return result


def _integers(text: str) -> Shape:
    values = read_value(text)
    if not isinstance(values, tuple) or not all(type(value) is int for value in values):
        raise ValueError(f"{text} is not a list of integers")
    return values


def _required(fields: Fields, name: str) -> str:
    if name not in fields:
        raise ValueError(f"the attribute {name} is missing")
    return fields.pop(name)


class _Spelling(NamedTuple):
    """`read` removes the fields that it uses."""

    write: Callable[[Any], Fields]
    read: Callable[[Fields], Any]


def _field(name: str, write: Callable[[Any], str], read: Callable[[str], Any]) -> _Spelling:
    return _Spelling(lambda value: {name: write(value)}, lambda f: read(_required(f, name)))


def _spread(record: Callable[..., Any], *names: str) -> _Spelling:
    """A record with one HLO attribute for each member. Empty lists may be left out."""

    def read(fields: Fields) -> Any:
        return record(*(
            int(_required(fields, name)) if name == "index_vector_dim"
            else _integers(fields.pop(name, "{}"))
            for name in names
        ))  # fmt: skip

    def write(value: Sequence[Any]) -> Fields:
        return {
            name: write_value(member)
            for name, member in zip(names, value)
            if member != () or "batch" not in name
        }

    return _Spelling(write, read)


def _read_dimension(text: str) -> int:
    if len(dimensions := _integers(text)) != 1:
        raise ValueError("exactly one dimension is needed")
    return dimensions[0]


def _write_rows(rows: Sequence[Sequence[int]]) -> str:
    return "x".join("_".join(map(str, row)) for row in rows)


def _read_rows(text: str) -> list[Shape]:
    return [tuple(map(int, row.split("_"))) for row in text.split("x")]


def _read_padding(text: str) -> tuple[Shape, ...]:
    rows = [] if text == "{}" else _read_rows(text)
    if any(len(row) not in (2, 3) for row in rows):
        raise ValueError("padding is low_high or low_high_interior for each dimension")
    return tuple((*row, 0)[:3] for row in rows)


def _write_slice(ranges: Sequence[Shape]) -> str:
    parts = (f"[{low}:{high}{f':{step}' if step != 1 else ''}]" for low, high, step in ranges)
    return f"{{{', '.join(parts)}}}"


def _read_slice(text: str) -> tuple[Shape, ...]:
    text = "".join(text.split())
    if not re.fullmatch(r"\{(\[\d+:\d+(:\d+)?\],?)*\}", text):
        raise ValueError("a slice is [start:limit] or [start:limit:stride] for each dimension")
    return tuple((*map(int, part.split(":")), 1)[:3] for part in re.findall(r"[\d:]+", text))


_WINDOW_KEYS = {
    "size": ("size",), "stride": ("stride",), "pad": ("low", "high"),
    "lhs_dilate": ("base_dilation",), "rhs_dilate": ("window_dilation",),
    "rhs_reversal": ("reversed",),
}  # fmt: skip


def _write_window(window: Sequence[WindowDimension]) -> Fields:
    parts = []
    for key, members in _WINDOW_KEYS.items():
        rows = [[int(getattr(each, member)) for member in members] for each in window]
        default = [WindowDimension._field_defaults.get(member) for member in members]
        if any(row != default for row in rows):
            parts.append(f"{key}={_write_rows(rows)}")
    return {"window": f"{{{' '.join(parts)}}}"}


def _read_window(fields: Fields) -> tuple[WindowDimension, ...]:
    columns: dict[str, Sequence[Any]] = {}
    for part in fields.pop("window", "{}")[1:-1].split():
        key, _, text = part.partition("=")
        rows = _read_rows(text)
        if any(len(row) != len(_WINDOW_KEYS.get(key, ())) for row in rows):
            raise ValueError(f"{part} does not describe a window")
        columns.update(zip(_WINDOW_KEYS[key], zip(*rows)))
    if any(len(column) != len(columns.get("size", ())) for column in columns.values()):
        raise ValueError("every part of a window needs one entry for each size")
    if "reversed" in columns:
        columns["reversed"] = [bool(flag) for flag in columns["reversed"]]
    return tuple(WindowDimension(**dict(zip(columns, row))) for row in zip(*columns.values()))


def _write_labels(labels: ConvolutionDimensions) -> str:
    def word(letters: str, first: int, second: int, spatial: Shape) -> str:
        names = dict(zip((first, second, *spatial), letters + "0123456789"))
        return "".join(names[position] for position in sorted(names))

    return f"{word('bf', *labels[:3])}_{word('io', *labels[3:6])}->{word('bf', *labels[6:])}"


def _read_labels(text: str) -> ConvolutionDimensions:
    words = re.split("_|->", text)
    digits = "0123456789"[: len(words[0]) - 2]
    if [sorted(word) for word in words] != [sorted(pair + digits) for pair in ("bf", "io", "bf")]:
        raise ValueError(f"{text} is not of the form b01f_01io->b01f")
    members: list[Any] = []
    for word, letters in zip(words, ("bf", "io", "bf")):
        members += [*map(word.index, letters), tuple(map(word.index, digits))]
    return ConvolutionDimensions(*members)


def _read_groups(fields: Fields) -> Any:
    text = fields.pop("replica_groups", "{}")
    iota = re.fullmatch(r"\[(\d+),\d+\]<=\[([\d,]+)\](?:T\(([\d,]+)\))?", text)
    if not iota:
        return read_value(text)
    shape = ArrayType(from_numpy(int), _integers(f"{{{iota[2]}}}"))
    if shape.size > 2**16:
        raise ValueError("there are at most 65,536 devices")
    devices = np.arange(shape.size).reshape(shape.shape)
    if iota[3]:
        devices = devices.transpose(_integers(f"{{{iota[3]}}}"))
    return tuple(map(tuple, devices.reshape(int(iota[1]), -1).tolist()))


def _read_comparison_type(fields: Fields) -> str | None:
    type_ = fields.pop("type", None)
    if (order := fields.pop("order", "PARTIAL")) != "PARTIAL":  # The spelling of newer releases.
        return f"{order}ORDER"
    return None if type_ in ("FLOAT", "SIGNED", "UNSIGNED") else type_


def _read_backend_config(fields: Fields) -> Any:
    text = fields.pop("backend_config", "none")
    try:
        return read_value(text)
    except ValueError:
        return text  # XLA writes JSON or an MLIR dictionary here.


def _read_precision(fields: Fields) -> str | None:
    if fields.pop("algorithm", "unset") != "unset":  # It sets a least precision, which ours meets.
        return "highest"
    words = re.findall(r"\w+", fields.pop("operand_precision", "").lower())
    return next((level for level in ("highest", "high") if level in words), None)


def _flag(name: str) -> _Spelling:
    return _Spelling(
        lambda value: {name: write_value(value)}, lambda f: read_value(f.pop(name, "none"))
    )


_ONE_DIMENSION = _field("dimensions", lambda dimension: f"{{{dimension}}}", _read_dimension)

# By attribute, or by operation and attribute.
_SPELLINGS: dict[str | tuple[str, str], _Spelling] = {
    "backend_config": _flag("backend_config")._replace(read=_read_backend_config),
    "custom_call_target": _field("custom_call_target", quote, read_value),
    "dim_labels": _field("dim_labels", _write_labels, _read_labels),
    "dimension": _ONE_DIMENSION,
    "dimensions": _field("dimensions", write_value, _integers),
    "has_side_effect": _flag("custom_call_has_side_effect"),
    "padding": _field("padding", lambda rows: _write_rows(rows) or "{}", _read_padding),
    "precision": _Spelling(lambda p: {"operand_precision": f"{{{p},{p}}}"}, _read_precision),
    "replica_groups": _flag("replica_groups")._replace(read=_read_groups),
    "slice": _field("slice", _write_slice, _read_slice),
    "type": _flag("type")._replace(read=_read_comparison_type),
    "window": _Spelling(_write_window, _read_window),
    ("dot", "dimensions"): _spread(
        DotDimensions,
        *("lhs_contracting_dims", "rhs_contracting_dims", "lhs_batch_dims", "rhs_batch_dims"),
    ),
    ("gather", "indexing"): _spread(
        IndexingDimensions,
        *("offset_dims", "collapsed_slice_dims", "start_index_map", "index_vector_dim"),
        *("operand_batching_dims", "start_indices_batching_dims"),
    ),
    ("scatter", "indexing"): _spread(
        IndexingDimensions,
        *("update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"),
        *("index_vector_dim", "input_batching_dims", "scatter_indices_batching_dims"),
    ),
}


def _spelling(opcode: str, name: str) -> _Spelling | None:
    return _SPELLINGS.get((opcode, name)) or _SPELLINGS.get(name)


def write_attributes(op: Op, name_of: Callable[[str, Computation], str]) -> Fields:
    """An operation's attributes, in the order of `ATTRIBUTES`."""
    if VERBATIM in op.attrs:
        return dict(op.attrs[VERBATIM])
    fields: Fields = {}
    if op.opcode == "dynamic-slice":
        fields["dynamic_slice_sizes"] = write_value(op.shape)
    listed = [name.rstrip("?") for name in ATTRIBUTES.get(op.opcode, ())]
    for name in dict.fromkeys([*listed, *op.attrs]):
        value = op.attrs.get(name)
        if value is None or name == "value":
            continue
        if name == "branch_computations":
            fields[name] = f"{{{', '.join(name_of(name, branch) for branch in value)}}}"
        elif isinstance(value, Computation):
            fields[name] = name_of(name, value)
        elif spelling := _spelling(op.opcode, name):
            fields.update(spelling.write(value))
        else:
            fields[name] = write_value(value)
    return fields


def read_attributes(
    opcode: str, fields: Fields, callee: Callable[[str], Computation]
) -> dict[str, Any]:
    """The attributes that an operation's fields spell. This uses the fields up."""
    attrs: dict[str, Any] = {}
    for listed in ATTRIBUTES[opcode]:
        name = listed.rstrip("?")
        value: Any
        if name == "branch_computations":
            value = tuple(map(callee, _required(fields, name).strip("{}").split(",")))
        elif name in _CALLEES:
            value = callee(_required(fields, name))
        elif spelling := _spelling(opcode, name):
            value = spelling.read(fields)
        elif name not in fields and (name != listed or name in _DEFAULTS):
            value = _DEFAULTS.get(name)
        else:
            value = read_value(_required(fields, name))
        if value is not None or name == listed:
            attrs[name] = value
    if unknown := fields.keys() - _IGNORED:
        raise ValueError(f"{opcode} has no attribute {min(unknown)}")
    return attrs
