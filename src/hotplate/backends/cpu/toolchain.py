"""LLVM IR text to object code, through the LLVM that llvmlite ships.

llvmlite's Python layer takes one lock around every call and gives up the GIL at each, so threads
cannot overlap, and a busy main thread delays each of a dozen calls by a switch interval. We call
its C functions ourselves: the short ones keep the GIL, and only code generation releases it. Their
signatures belong to one release of llvmlite, which `pyproject.toml` pins and `load` checks.
"""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import threading
import zlib
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_size_t, c_void_p
from types import SimpleNamespace

from hotplate.targets.cpu import CpuTarget

_LLVM_MAJOR = 22
_MESSAGE = POINTER(c_char_p)
_SIGNATURES = {
    "GetVersionInfo": (c_int,),
    "InitializeAllTargetInfos": (None,),
    "InitializeAllTargets": (None,),
    "InitializeAllTargetMCs": (None,),
    "InitializeAllAsmPrinters": (None,),
    "GetTargetFromTriple": (c_void_p, c_char_p, _MESSAGE),
    "CreateTargetMachine": (
        c_void_p, c_void_p, c_char_p, c_char_p, c_char_p, c_int, c_char_p, c_char_p, c_int, c_int,
        c_char_p,
    ),
    "ContextCreate": (c_void_p,),
    "ContextDispose": (None, c_void_p),
    "ParseAssembly": (c_void_p, c_void_p, c_char_p, _MESSAGE),
    "VerifyModule": (c_bool, c_void_p, _MESSAGE),
    "TargetMachineEmitToMemory": (c_void_p, c_void_p, c_void_p, c_int, _MESSAGE),
    "GetBufferStart": (c_void_p, c_void_p),
    "GetBufferSize": (c_size_t, c_void_p),
    "DisposeMemoryBuffer": (None, c_void_p),
    "SetCommandLine": (None, c_char_p, c_char_p),
    "DisposeString": (None, c_char_p),
}  # fmt: skip

# Steps of code generation that take about a quarter of its time, and find little in our code.
# LLVM has only process-wide switches for them. None changes what a program computes.
_SKIPPED = (
    "disable-lsr", "disable-constant-hoisting", "disable-partial-libcall-inlining",
    "disable-mergeicmps", "disable-select-optimize", "disable-replace-with-vec-lib",
    "disable-postra-machine-licm",
    "disable-early-taildup", "disable-tail-duplicate", "disable-ssc",
    "disable-x86-domain-reassignment", "disable-x86-lea-opt", "x86-machine-combiner=0",
    "combiner-store-merging=0", "combiner-global-alias-analysis=0",
)  # fmt: skip

_loading = threading.Lock()
_idle_machines: dict[tuple[str, int], list[int]] = {}
"""A target machine serves one compilation at a time, and is dear to set up."""


class ToolchainError(RuntimeError):
    """LLVM is unusable, or refused what we generated."""


@functools.cache
def version() -> str:
    """Names the toolchain without importing it."""
    with open(_package_file("_version.py"), "rb") as file:
        return f"llvmlite build {zlib.crc32(file.read()):08x}"


def _package_file(*path: str) -> str:
    package = importlib.util.find_spec("llvmlite")
    if package is None or package.origin is None:
        raise ToolchainError("hotplate needs llvmlite, which is not installed")
    return os.path.join(os.path.dirname(package.origin), *path)


def load() -> SimpleNamespace:
    """LLVM's functions, loaded on first use."""
    with _loading:
        return _functions()


@functools.cache
def warm_up(target: CpuTarget) -> None:
    """The first compile at each level also pages LLVM in, and sets up a target machine."""
    for level in (1, 0):
        compile_object("define void @kernel() { ret void }", target, level)


def compile_object(text: str, target: CpuTarget, level: int = 1) -> bytes:
    """A relocatable ELF object. Level 0 compiles about three times as fast, and keeps no loop's
    values in registers."""
    return _generate(text, target, level, as_object=True)


def assembly(text: str, target: CpuTarget, level: int = 1) -> str:
    """The listing of what `compile_object` makes."""
    return _generate(text, target, level, as_object=False).decode()


@functools.cache
def _functions() -> SimpleNamespace:
    path = _package_file("binding", "libllvmlite.so")
    # Opened through a foreign call first, since that lets Python run meanwhile.
    ctypes.CDLL(None).dlopen(os.fsencode(path), os.RTLD_NOW)
    keeping_gil, releasing_gil = ctypes.PyDLL(path), ctypes.CDLL(path)
    llvm = SimpleNamespace()
    for name, (result, *parameters) in _SIGNATURES.items():
        library = releasing_gil if name == "TargetMachineEmitToMemory" else keeping_gil
        function = getattr(library, f"LLVMPY_{name}")
        function.restype, function.argtypes = result, parameters
        setattr(llvm, name, function)
    if (major := llvm.GetVersionInfo() >> 16) != _LLVM_MAJOR:
        raise ToolchainError(f"hotplate needs LLVM {_LLVM_MAJOR}, and {version()} has {major}")
    for part in ("TargetInfos", "Targets", "TargetMCs", "AsmPrinters"):
        getattr(llvm, f"InitializeAll{part}")()
    for option in _SKIPPED:
        llvm.SetCommandLine(b"hotplate", f"-{option}".encode())
    return llvm


def _generate(text: str, target: CpuTarget, level: int, *, as_object: bool) -> bytes:
    llvm, message = load(), c_char_p()
    idle = _idle_machines.setdefault((target.name, level), [])
    try:
        machine = idle.pop()
    except IndexError:
        machine = _new_machine(llvm, target, level)
    context = llvm.ContextCreate()
    try:
        source = f'target triple = "{target.triple}"\n{text}'.encode()
        module = llvm.ParseAssembly(context, source, byref(message))
        # Code generation ends the process on invalid IR, so verifying is not optional.
        if not module or llvm.VerifyModule(module, byref(message)):
            raise ToolchainError(f"LLVM refused generated code: {(message.value or b'').decode()}")
        llvm.DisposeString(message)
        message = c_char_p()
        buffer = llvm.TargetMachineEmitToMemory(machine, module, as_object, byref(message))
        if not buffer:
            raise ToolchainError(f"LLVM made no code: {(message.value or b'').decode()}")
        code = ctypes.string_at(llvm.GetBufferStart(buffer), llvm.GetBufferSize(buffer))
        llvm.DisposeMemoryBuffer(buffer)
        return code
    finally:
        llvm.DisposeString(message)
        llvm.ContextDispose(context)  # It owns the module.
        idle.append(machine)


def _new_machine(llvm: SimpleNamespace, target: CpuTarget, level: int) -> int:
    triple = target.triple.encode()
    description = llvm.GetTargetFromTriple(triple, byref(c_char_p()))
    if not description:
        raise ToolchainError(f"{version()} cannot generate code for {target.triple}")
    processor, extensions = target.processor.encode(), target.extensions.encode()
    machine: int = llvm.CreateTargetMachine(
        description, triple, processor, extensions, level, b"pic", b"small", 0, 0, b""
    )
    return machine


def _forget_lock() -> None:
    global _loading
    _loading = threading.Lock()


os.register_at_fork(after_in_child=_forget_lock)
