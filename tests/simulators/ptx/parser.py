"""PTX text to functions of instructions."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

# Generic addresses below the first window are shared memory's; allocations lie far above both.
LOCAL_WINDOW = 1 << 28
TABLE_WINDOW = 1 << 29


class Address(NamedTuple):
    base: str | int
    offset: int


Operand = str | int | Address | tuple["Operand", ...]


class Instruction(NamedTuple):
    name: str
    modifiers: tuple[str, ...]
    operands: tuple[Operand, ...]
    guard: str | None
    text: str


@dataclass
class Function:
    parameters: dict[str, int]
    """The size in bytes of each."""
    result: str | None
    instructions: list[Instruction] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)


@dataclass
class Program:
    functions: dict[str, Function] = field(default_factory=dict)
    symbols: dict[str, int] = field(default_factory=lambda: {"global_smem": 0})
    tables: bytearray = field(default_factory=bytearray)
    """The contents of the module's own global arrays."""
    local_bytes: int = 0
    threads: int = 0


_FUNCTION = re.compile(
    r"\.(?:entry|func)\s*(?:\((?P<result>[^)]*)\))?\s*(?P<name>[\w$]+)\s*"
    r"(?:\((?P<parameters>[^)]*)\))?[^{;]*\{"
)
_PARAMETER = re.compile(
    r"\.param(?: \.align \d+)? \.[a-z](\d+)[^,]*? ([\w$]+)(?:\[(\d+)\])?\s*(?:,|$)"
)
_TABLE = re.compile(r"\.global \.align \d+ \.[bu](\d+) ([\w$]+)\[(\d+)\] = \{([^}]*)\};")
_LOCAL = re.compile(r"\.local \.align \d+ \.b8\s+(\w+)\[(\d+)\]")
_LABEL = re.compile(r"[\s{}]*([\w$]+):(?!:)")
_OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|\[[^\]]*\]|[^,\s]+")


def parse(text: str) -> Program:
    text = re.sub(r"//.*|^\s*\.(loc|file)\s.*", "", text, flags=re.MULTILINE)
    program = Program(threads=int(re.search(r"\.reqntid (\d+)", text)[1]))
    for bits, name, length, values in _TABLE.findall(text):
        numbers = [int(value) % 2 ** int(bits) for value in values.split(",")]
        data = np.array(numbers, f"uint{bits}").tobytes().ljust(int(length) * int(bits) // 8, b"\0")
        program.symbols[name] = TABLE_WINDOW + len(program.tables)
        program.tables += data + bytes(-len(data) % 16)
    for name, length in _LOCAL.findall(text):  # No function is recursive, so frames are static.
        program.symbols[name] = LOCAL_WINDOW + program.local_bytes
        program.local_bytes += -(-int(length) // 16) * 16
    for header in _FUNCTION.finditer(text):
        result = next(iter(_parameters(header["result"] or "")), None)
        function = Function(_parameters(header["parameters"] or ""), result)
        for statement in text[header.end() : _closing_brace(text, header.end())].split(";"):
            _add_statement(function, statement, program.symbols)
        program.functions[header["name"]] = function
    return program


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    raise ValueError("unbalanced braces")


def _parameters(text: str) -> dict[str, int]:
    return {
        name: int(bits) // 8 * int(count or 1) for bits, name, count in _PARAMETER.findall(text)
    }


def _add_statement(function: Function, statement: str, symbols: dict[str, int]) -> None:
    while label := _LABEL.match(statement):
        function.labels[label[1]] = len(function.instructions)
        statement = statement[label.end() :]
    text = " ".join(statement.lstrip("{} \t\n").split())
    if not text or text.startswith("."):
        return
    guard, _, rest = text[1:].partition(" ") if text.startswith("@") else (None, "", text)
    opcode, _, rest = rest.partition(" ")
    name, *modifiers = opcode.split(".")
    operands = tuple(_operand(piece, symbols) for piece in _OPERAND.findall(rest))
    function.instructions.append(Instruction(name, tuple(modifiers), operands, guard, text))


def _operand(text: str, symbols: dict[str, int]) -> Operand:
    if text[0] in "{(":
        return tuple(_operand(piece, symbols) for piece in _OPERAND.findall(text[1:-1]))
    if text[0] == "[":
        base, _, offset = text[1:-1].replace(" ", "").partition("+")
        return Address(_operand(base, symbols), int(offset or "0", 0))
    if text[:2] in ("0f", "0d", "0F", "0D"):
        return int(text[2:], 16)
    if text[0].isdigit() or text[0] == "-":
        return int(text.rstrip("U"), 0)
    return symbols.get(text, text)
