"""Joins ELF objects into one position-independent image, for x86-64 and AArch64.

The image is plain bytes, to be mapped at a page boundary. Each function of the C library that it
calls has a stub, which jumps through eight bytes that the loader fills in.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

ENTRY = "kernel"

C_LIBRARY = frozenset({
    "memcpy", "memmove", "memset", "cos", "cosf", "fmod", "fmodf", "pow", "sin", "sinf", "tan",
    "tanf",
})  # fmt: skip
"""All that generated code may call outside itself."""

_HEADER = struct.Struct("<18xH20xQ12xH")
_SECTION = struct.Struct("<4xIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<IBxHQ8x")
_RELOCATION = struct.Struct("<QIIq")
_WORD = struct.Struct("<I")
_CODE_OR_DATA, _SYMBOLS, _RELOCATIONS = 1, 2, 4
_WRITABLE, _ALLOCATED = 1, 2

_X86_64, _AARCH64 = 62, 183
_STUBS = {
    _X86_64: bytes.fromhex("ff2502000000 cccc"),  # jmp [rip + 2]
    _AARCH64: bytes.fromhex("50000058 00021fd6"),  # ldr x16, .+8; br x16
}
_RELATIVE_32 = (2, 4, 261)  # X86_64_PC32, X86_64_PLT32, AARCH64_PREL32
_BRANCH_26 = (282, 283)  # AARCH64_JUMP26, AARCH64_CALL26
_PAGE_21 = 275  # AARCH64_ADR_PREL_PG_HI21
_LOW_12_SHIFTS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}  # AARCH64_{ADD,LDST*}_ABS_LO12_NC


class LinkError(RuntimeError):
    """An object needs something that the linker cannot give."""


class Image(NamedTuple):
    code: bytes
    entries: list[int]
    """Where each kernel starts."""
    imports: list[tuple[int, str]]
    """Where to write the address of each function of the C library."""


class _Relocation(NamedTuple):
    place: int
    kind: int
    symbol: int | str
    """An offset in the image, or the name of something in another object."""
    addend: int


def link(kernels: Sequence[bytes], routines: Sequence[bytes] = ()) -> Image:
    """Every kernel exports `ENTRY`, and may call what any routine exports."""
    code = bytearray()
    relocations: list[_Relocation] = []
    shared: dict[str, int] = {}
    for routine in routines:
        shared |= _place(routine, code, relocations)
    entries = [_place(kernel, code, relocations)[ENTRY] for kernel in kernels]

    imports: list[tuple[int, str]] = []
    for place, kind, symbol, addend in relocations:
        if isinstance(symbol, str):
            if symbol not in shared:
                if symbol not in C_LIBRARY:
                    raise LinkError(f"generated code calls {symbol}, which nothing defines")
                machine = _HEADER.unpack_from((kernels or routines)[0])[0]
                shared[symbol] = _append(code, _STUBS[machine] + bytes(8), 16)
                imports.append((len(code) - 8, symbol))
            symbol = shared[symbol]
        _patch(code, place, kind, symbol + addend)
    return Image(bytes(code), entries, imports)


def _append(code: bytearray, contents: bytes, alignment: int) -> int:
    code += bytes(-len(code) % max(alignment, 1))
    code += contents
    return len(code) - len(contents)


def _place(elf: bytes, code: bytearray, relocations: list[_Relocation]) -> dict[str, int]:
    """Append an object's sections and relocations, and return what it exports."""
    _, table, count = _HEADER.unpack_from(elf)
    sections = list(_SECTION.iter_unpack(elf[table : table + count * _SECTION.size]))
    bases: dict[int, int] = {}
    for number, (kind, flags, start, size, _, _, alignment) in enumerate(sections):
        if flags & _WRITABLE and size:
            raise LinkError("generated code has writable data")
        if kind == _CODE_OR_DATA and flags & _ALLOCATED:
            # On a cache line, so that a kernel's speed does not depend on its neighbours.
            bases[number] = _append(code, elf[start : start + size], alignment if bases else 64)

    exports: dict[str, int] = {}
    symbols: list[int | str] = []
    _, _, start, size, strings, _, _ = next(each for each in sections if each[0] == _SYMBOLS)
    names = sections[strings][2]
    for name_at, info, section, value in _SYMBOL.iter_unpack(elf[start : start + size]):
        is_global = info >> 4
        name = elf[names + name_at : elf.index(0, names + name_at)].decode() if is_global else ""
        symbols.append(bases[section] + value if section in bases else name)
        if is_global and section in bases:
            exports[name] = bases[section] + value

    for kind, _, start, size, _, patched, _ in sections:
        if kind == _RELOCATIONS and patched in bases:
            relocations += [
                _Relocation(bases[patched] + offset, how, symbols[symbol], addend)
                for offset, how, symbol, addend in _RELOCATION.iter_unpack(
                    elf[start : start + size]
                )
            ]
    return exports


def _patch(code: bytearray, place: int, kind: int, address: int) -> None:
    if kind in _RELATIVE_32:
        field = (address - place) & 0xFFFFFFFF
    elif kind in _BRANCH_26:
        if abs(address - place) >= 1 << 27:
            raise LinkError("an executable has more than 128 MiB of code")
        field = (address - place >> 2) & 0x3FFFFFF
    elif kind == _PAGE_21:
        pages = (address >> 12) - (place >> 12)
        field = (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    elif kind in _LOW_12_SHIFTS:
        field = (address & 0xFFF) >> _LOW_12_SHIFTS[kind] << 10
    else:
        raise LinkError(f"generated code has a relocation of unknown type {kind}")
    _WORD.pack_into(code, place, _WORD.unpack_from(code, place)[0] | field)
