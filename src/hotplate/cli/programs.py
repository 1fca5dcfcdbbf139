"""A program in a file, and its arguments."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hotplate import settings
from hotplate.cli.errors import CommandError
from hotplate.cli.xla import XlaError, XlaProgram, as_stablehlo
from hotplate.ir.errors import CompileError
from hotplate.ir.evaluator.elementwise import Array
from hotplate.ir.graph import Module
from hotplate.ir.literals import write_elements
from hotplate.ir.parser import MAX_CHARACTERS, Foreign, ParseError, parse
from hotplate.ir.plain import plain_module
from hotplate.ir.printer import to_text
from hotplate.ir.rewriting import computations
from hotplate.ir.scanner import MAX_NESTING, Scanner
from hotplate.ir.types import ArrayType, from_numpy
from hotplate.ir.values import random_array, random_arrays
from hotplate.runtime import Device, default_devices

MAX_MADE_UP_ELEMENTS = 2**20
_BYTECODE_MAGIC = b"ML\xefR"
_MLIR_START = re.compile(r'#|!|"?(builtin\.)?module\b|"?func\.func\b')
_MLIR_POSITION = re.compile(r'"-":(\d+):(\d+): (.*)')
_ELIDED_CONSTANT = re.compile(r"(\w+\[[\d,]*\](?:\{[^{}]*\})?)\s+constant\(\{\.\.\.\}\)")


def note(message: str) -> None:
    print(f"hotplate: {message}", file=sys.stderr)


def device() -> Device:
    """The first device of the driver that the settings name."""
    return default_devices(1, settings.current().target)[0]


class ProgramFile(NamedTuple):
    module: Module
    """As the file has it, with any fusions and layouts."""
    code: str | bytes
    is_hlo: bool

    def runnable(self) -> Module:
        if self.module.partitions > 1:
            raise CommandError(f"this program is for {self.module.partitions} devices, not one")
        return plain_module(self.module)

    def on_xla(self) -> XlaProgram:
        """XLA reads the file for itself where it can. It cannot take optimised HLO from Python."""
        opcodes = {op.opcode for each in computations(self.module.entry) for op in each.ops}
        if not self.is_hlo or opcodes.isdisjoint(("bitcast", "fusion")):
            try:
                return XlaProgram(self.code, is_hlo=self.is_hlo)
            except XlaError:
                if not self.is_hlo:
                    raise
        note("XLA cannot take this file as it is, and gets the program as hotplate read it")
        return XlaProgram(to_text(self.runnable()), is_hlo=True)


def load(path: Path) -> ProgramFile:
    """Reads HLO text, StableHLO text or StableHLO bytecode, whatever the file is called."""
    with path.open("rb") as file:
        data = file.read(MAX_CHARACTERS + 1)
    if len(data) > MAX_CHARACTERS:
        raise CommandError(f"{path}: a program is limited to {MAX_CHARACTERS >> 20} MiB")
    try:
        if data.startswith(_BYTECODE_MAGIC):
            return _load_stablehlo(data)
        text = data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
        scanner = Scanner.without_comments(text)
        if scanner.match(_MLIR_START):
            _check_nesting(scanner)
            return _load_stablehlo(text)
        return _load_hlo(_fill_elided_constants(scanner.text))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        column = error.start - data.rfind(b"\n", 0, error.start)
        raise CommandError(f"{path}:{line}:{column}: this is not UTF-8 text") from None
    except ParseError as error:
        raise CommandError(f"{path}:{error.line}:{error.column}: {error.reason}") from None
    except CompileError as error:
        if found := _MLIR_POSITION.search(str(error)):
            raise CommandError(f"{path}:{found[1]}:{found[2]}: {found[3]}") from None
        raise CommandError(f"{path}: {error}") from None


def _load_hlo(text: str) -> ProgramFile:
    """What our parser lacks, such as `rng` or LAPACK's calls, the frontend has for StableHLO."""
    try:
        return ProgramFile(parse(text), text, is_hlo=True)
    except Foreign:
        with contextlib.suppress(CompileError, ParseError, XlaError):
            if re.search(r"\s(fusion|bitcast)\(", text):
                text = to_text(plain_module(parse(text, keep_foreign=True)), locations=True)
            return _load_stablehlo(as_stablehlo(text))
        raise


def _load_stablehlo(code: str | bytes) -> ProgramFile:
    from hotplate.frontend import import_program

    return ProgramFile(import_program(code), code, is_hlo=False)


def _check_nesting(scanner: Scanner) -> None:
    """MLIR's parser is recursive, and would overflow its stack."""
    depth, limit = 0, 4 * MAX_NESTING
    for token in re.finditer(r'"(?:[^"\\\n]|\\.)*+"?|->|([(\[{<])|([)\]}>])', scanner.text):
        depth = max(depth + bool(token[1]) - bool(token[2]), 0)
        if depth > limit:
            raise scanner.error(f"brackets are nested more than {limit} deep", token.start())


def _fill_elided_constants(text: str) -> str:
    """XLA's dumps leave large constants out. Like XLA's own tools, we make values up."""
    generator, budget = np.random.default_rng(0), MAX_MADE_UP_ELEMENTS

    def fill(match: re.Match[str]) -> str:
        nonlocal budget
        try:
            type_ = Scanner(match[1]).type()
        except ParseError:
            return match[0]  # The parser reports it, with the right position.
        if not isinstance(type_, ArrayType) or (budget := budget - type_.size) < 0:
            return match[0]
        return f"{match[1]} constant({write_elements(random_array(type_, generator))})"

    if "{...}" not in text:
        return text
    note("the file leaves out some constants, which get seeded values")
    return _ELIDED_CONSTANT.sub(fill, text)


def arguments_for(module: Module, paths: Sequence[Path], seed: int) -> list[Array]:
    """An array from each file or, if there are no files, seeded ones."""
    types = [op.array for op in module.entry.parameters]
    if not paths:
        return [_tamed(array) for array in random_arrays(types, seed)]
    if len(paths) != len(types):
        raise CommandError(f"the program takes {len(types)} inputs, but {len(paths)} are given")
    return [_read_array(path, type_) for path, type_ in zip(paths, types)]


def _tamed(array: Array) -> Array:
    """Values on which a deep network stays finite, so that checking it means something.

    A vector may hold variances, so it is positive. A matrix may be one of many layers' weights, so
    it is scaled by the root of the number of its rows. An integer may index a small table.
    """
    dtype = from_numpy(array.dtype)
    if dtype.is_integer and dtype.bits >= 8:
        return np.asarray(array % 3)
    if not dtype.is_float or dtype.bits < 16 or not array.size:
        return array
    if array.ndim < 2:
        return np.asarray(np.abs(array))
    return np.asarray(array / np.sqrt(np.float32(array.size // array.shape[-1])), array.dtype)


def _read_array(path: Path, type_: ArrayType) -> Array:
    try:
        array: Array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, SyntaxError, EOFError) as error:
        raise CommandError(f"{path} is not an array in .npy format: {error}") from None
    dtype = array.dtype.newbyteorder("=")
    if dtype.kind == "V" and type_.dtype.numpy.isbuiltin != 1 and not dtype.names:
        # NumPy saves bfloat16 and its like as plain bytes.
        dtype = type_.dtype.numpy if dtype.itemsize == type_.dtype.itemsize else dtype
        array = array.view(dtype)
    if (dtype, array.shape) != (type_.dtype.numpy, type_.shape):
        wanted = f"{type_.dtype.numpy}{list(type_.shape)}"
        raise CommandError(
            f"{path} holds {dtype}{list(array.shape)}, but the program takes {wanted}"
        )
    return np.array(array, dtype, order="C")


def save_array(path: Path, array: Array) -> None:
    is_numpy_type = array.dtype.isbuiltin == 1
    np.save(path, array if is_numpy_type else array.view(f"V{array.itemsize}"))


def describe_array(array: Array) -> str:
    """One line: the type and the first elements."""
    shown = 8
    elements = write_elements(array.reshape(-1)[:shown])[1:-1]
    type_ = ArrayType(from_numpy(array.dtype), array.shape)
    return f"{type_!r} {elements}{', ...' if array.size > shown else ''}"
