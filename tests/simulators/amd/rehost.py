"""Rewrites an AMDGPU module, as text, into one for the host that calls `waves.c`.

Every global and shared access goes through a function that checks and translates its address.
Every `llvm.amdgcn` intrinsic becomes a shim, which hands its arguments to C in slots of one size.
"""

from __future__ import annotations

import itertools
import re
import struct

from simulators.memory import SimulationError

SHARED_BASE = 0x10000
_SLOT = "[128 x i8]"
_CHECKERS = {"1": "access_global", "3": "access_shared"}
_TYPE = r"(?:<\d+ x \w+>|\{[^}]*\}|ptr(?: addrspace\(\d\))?|i\d+|half|bfloat|float|double|void)"
_POINTER = r"ptr addrspace\((?P<space>[13])\) (?P<pointer>.+?)"
_ALIGNED = r", align (?P<align>\d+)"
_ACCESSES = [
    re.compile(
        rf"= load (?:atomic |volatile )*(?P<type>{_TYPE}), {_POINTER}(?: sync.*)?{_ALIGNED}"
    ),
    re.compile(
        rf"store (?:atomic |volatile )*(?P<type>{_TYPE}) .*, {_POINTER}(?: sync.*)?{_ALIGNED}"
    ),
    re.compile(rf"= (?:atomicrmw \w+|cmpxchg) {_POINTER}, (?P<type>{_TYPE}) .*{_ALIGNED}"),
]
_DECLARATION = re.compile(rf"declare .*?({_TYPE}) @llvm\.(amdgcn\.[\w.]+)\((.*)\)")
_MFMA = re.compile(r"amdgcn\.mfma\.\w+\.(\d+)x\d+x(\d+)\.?(\w+)(?:\.([bf][fp]8))?")
# The order of `enum Element` in waves.c.
_ELEMENTS = ("f16", "bf16", "f32", "xf32", "f64", "i8", "fp8", "bf8")


def rehost(text: str, name: str, intrinsics: set[str]) -> tuple[str, list[str]]:
    """The host's module, whose entry is `run(arguments)`, and the kernel's parameter types."""
    text = re.sub(r"^(target |attributes |!|@global_smem|source_filename).*", "", text, flags=re.M)
    text = re.sub(r",? ![\w.]+ !\d+| #\d+|amdgpu_kernel | inreg|^\s*fence .*", "", text, flags=re.M)
    text = text.replace("@global_smem", f"inttoptr (i64 {SHARED_BASE} to ptr addrspace(3))")
    text = re.sub(r'.*asm sideeffect "s_icache_inv.*', "", text)  # There is no such cache here.
    # The card orders -0.0 below 0.0, which LLVM does not promise of `maxnum` on the host.
    text = re.sub(r"@llvm\.(max|min)num\.", r"@llvm.\1imumnum.", text)
    numbers = itertools.count()
    lines = []
    for line in _portable_floats(text).splitlines():
        if declared := _DECLARATION.match(line):
            lines.append(_shim(*declared.groups(), intrinsics))
        else:
            lines.append(_checked(line, next(numbers)).replace("@llvm.amdgcn.", "@amdgcn."))
    text = re.sub(r',? addrspace\(\d\)| syncscope\("[\w-]*"\)', "", "\n".join(lines))
    text = text.replace("addrspacecast", "bitcast")
    types = _types(re.search(rf"define .*@{name}\((.*)\)", text)[1])
    called = set(re.findall(r"call \w+ @((?:access|amdgcn)_\w+)", text))
    declarations = [
        f"declare ptr @{callee}(ptr, i64, i64)" if callee.startswith("access")
        else f"declare void @{callee}(ptr, ptr, i64, i64, ptr)"
        for callee in sorted(called)
    ]  # fmt: skip
    declarations.append("declare ptr @llvm.returnaddress(i32)")
    return "\n".join([text, *declarations, _entry(name, types)]), types


def _portable_floats(text: str) -> str:
    """Newer LLVMs print float literals in forms that llvmlite's cannot read."""

    def bits(match: re.Match[str]) -> str:
        digits = match[1]
        if len(digits) == 8:
            (value,) = struct.unpack(">f", bytes.fromhex(digits))
            digits = struct.pack(">d", value).hex()
        return f"0x{digits}"

    text = re.sub(r"\bf0x([0-9A-F]{16}|[0-9A-F]{8})\b", bits, text)
    text = re.sub(r"[+-]q?nan(\(\w+\))?", "0x7FF8000000000000", text)
    return text.replace("+inf", "0x7FF0000000000000").replace("-inf", "0xFFF0000000000000")


def _types(parameters: str) -> list[str]:
    return re.findall(rf"(?:^|, )({_TYPE})(?=[ ,]|$)", parameters)


def _arguments(types: list[str]) -> str:
    return ", ".join(f"{type_} %a{n}" for n, type_ in enumerate(types))


def _size(type_: str) -> str:
    if type_ == "void":
        return "0"
    return f"ptrtoint (ptr getelementptr ({type_}, ptr null, i32 1) to i64)"


def _checked(line: str, number: int) -> str:
    if "addrspace" not in line:
        return line
    for pattern in _ACCESSES:
        if access := pattern.search(line):
            start, end = access.span("pointer")
            return (
                f"  %checked{number} = call ptr @{_CHECKERS[access['space']]}(ptr "
                f"{access['pointer']}, i64 {_size(access['type'])}, i64 {access['align']})\n"
                f"{line[:start]}%checked{number}{line[end:]}"
            )
    return line


def _shim(result: str, name: str, parameters: str, intrinsics: set[str]) -> str:
    types = _types(parameters)
    flat = name.replace(".", "_") + "_"
    callee = max(
        (known for known in intrinsics if flat.startswith(known + "_")), key=len, default=""
    )
    if not callee:
        raise SimulationError(f"the simulator lacks llvm.{name}")
    variant = 0
    if mfma := _MFMA.match(name):
        elements = (_ELEMENTS.index(mfma[3]), _ELEMENTS.index(mfma[4] or mfma[3]))
        variant = int.from_bytes(bytes([int(mfma[1]), int(mfma[2]), *elements]), "little")
    # An intrinsic without a result, such as a store, is sized by its first argument.
    size = _size(types[0] if result == "void" and types else result)
    lines = [
        f"define internal {result} @{name}({_arguments(types)}) {{",
        f"%slots = alloca [{len(types)} x {_SLOT}], align 128",
        f"%result = alloca {_SLOT}, align 128",
        "%site = call ptr @llvm.returnaddress(i32 0)",
    ]
    for n, type_ in enumerate(types):
        lines.append(f"%s{n} = getelementptr {_SLOT}, ptr %slots, i32 {n}")
        lines.append(f"store i64 0, ptr %s{n}\nstore {type_} %a{n}, ptr %s{n}")
    lines.append(
        f"call void @{callee}(ptr %result, ptr %slots, i64 {size}, i64 {variant}, ptr %site)"
    )
    if result == "void":
        return "\n".join([*lines, "ret void }"])
    return "\n".join([*lines, f"%value = load {result}, ptr %result", f"ret {result} %value }}"])


def _entry(name: str, types: list[str]) -> str:
    lines = ["define void @run(ptr %arguments) {"]
    for n, type_ in enumerate(types):
        lines.append(f"%p{n} = getelementptr i64, ptr %arguments, i32 {n}")
        lines.append(f"%a{n} = load {type_}, ptr %p{n}")
    lines.append(f"call void @{name}({_arguments(types)})")
    return "\n".join([*lines, "ret void }"])
