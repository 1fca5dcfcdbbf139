"""Reads a whole program: bytecode or text in, a module out."""

from __future__ import annotations

from typing import Any

from jaxlib.mlir import ir, passmanager
from jaxlib.mlir._mlir_libs import _jax_mlir_ext, _mlirHlo
from jaxlib.mlir.dialects import chlo, sdy, stablehlo

from hotplate.frontend import (
    collectives,
    control,
    custom_calls,
    derived,
    operations,
    random,
    shardings,
)
from hotplate.frontend.scope import Importer, Program, scalar_attribute
from hotplate.ir.errors import CompileError, UnsupportedError
from hotplate.ir.graph import Module, Op
from hotplate.ir.types import Shape

IMPORTERS: dict[str, Importer] = {
    **operations.IMPORTERS,
    **control.IMPORTERS,
    **custom_calls.IMPORTERS,
    **derived.IMPORTERS,
    **random.IMPORTERS,
    **collectives.IMPORTERS,
    **shardings.IMPORTERS,
}

BYTECODE_MAGIC = b"ML\xefR"

CONTEXT_LIFE_BYTES = 2**18
"""A context costs more than a small compile, so it is reused. It keeps every attribute that it has
seen, so it is dropped once it has read this much."""
_idle_contexts: list[tuple[ir.Context, int]] = []


def prepare() -> None:
    """Have a context ready for the first program."""
    if not _idle_contexts:
        _idle_contexts.append((_new_context(), 0))


def import_program(code: bytes | str) -> Module:
    """The module for a portable artifact, MLIR bytecode or MLIR text."""
    try:
        context, bytes_read = _idle_contexts.pop()
    except IndexError:
        context, bytes_read = _new_context(), 0
    module = import_module(parse(code, context))
    if bytes_read + len(code) < CONTEXT_LIFE_BYTES and not _idle_contexts:
        _idle_contexts.append((context, bytes_read + len(code)))
    return module


def parse(code: bytes | str, context: ir.Context | None = None) -> ir.Module:
    """A program as StableHLO, by default in a context of its own."""
    context = context or _new_context()
    try:
        if isinstance(code, bytes) and code.startswith(BYTECODE_MAGIC):
            module = stablehlo.deserialize_portable_artifact(context, code)
            has_chlo = b"chlo\0" in code  # The dialect's name, in the table of strings.
        else:
            text = code if isinstance(code, str) else code.decode()
            module, has_chlo = ir.Module.parse(text, context), "chlo." in text
        if has_chlo:
            _expand_chlo(module)
    except (ir.MLIRError, ValueError) as error:
        raise CompileError(f"the program is not valid StableHLO: {error}") from None
    return module


def import_module(source: ir.Module) -> Module:
    with source.context:
        attributes = source.operation.attributes
        partitions = scalar_attribute(source.operation, "mhlo.num_partitions", 1)
        importers = IMPORTERS
        if partitions > 1:
            shardings.propagate(source)
            importers = shardings.constraining(importers)
        program = Program(source, importers, partitions)
        main = program.main()
        try:
            entry = program.function(main.attributes["sym_name"].value)
        except RecursionError:
            raise CompileError("the program's calls and regions are nested too deeply") from None
        name = attributes["sym_name"].value if "sym_name" in attributes else "main"
        module = Module(name, entry, partitions=partitions)
        _read_signature(program, main, module)
    return module


def _new_context() -> ir.Context:
    registry = ir.DialectRegistry()
    _jax_mlir_ext.register_dialects(registry)
    context = ir.Context()
    context.enable_multithreading(False)  # A forked child would wait for threads that it lacks.
    context.append_dialect_registry(registry)
    for register in (
        stablehlo.register_dialect,
        chlo.register_dialect,
        sdy.register_dialect,
        _mlirHlo.register_mhlo_dialect,  # Its Python classes are slow to import, and not needed.
    ):
        register(context)
    return context


def _expand_chlo(module: ir.Module) -> None:
    stablehlo.register_stablehlo_passes()
    pipeline = "builtin.module(func.func(chlo-legalize-to-stablehlo))"
    passmanager.PassManager.parse(pipeline, module.context).run(module.operation)


def _read_signature(program: Program, main: ir.Operation, module: Module) -> None:
    """Donation, memory kinds, layouts and shardings, from beside `main`'s arguments and results."""
    arguments, results = _annotations(main, "arg_attrs"), _annotations(main, "res_attrs")
    for number, notes in enumerate(arguments):
        if "tf.aliasing_output" in notes:
            module.donated[number] = notes["tf.aliasing_output"].value
        elif "jax.buffer_donor" in notes and notes["jax.buffer_donor"].value:
            module.donated[number] = None
    for key, values in ("parameter_memory_kinds", arguments), ("result_memory_kinds", results):
        kinds = [v["mhlo.memory_kind"].value if "mhlo.memory_kind" in v else "" for v in values]
        if any(kinds):
            module.attrs[key] = tuple(kind or "device" for kind in kinds)
    entry = module.entry
    for key, annotated, arrays in (
        ("parameter_layouts", arguments, entry.parameters),
        ("result_layouts", results, entry.results),
    ):
        layouts = tuple(map(_layout, annotated, arrays))
        if any(layouts):
            module.attrs[key] = layouts
    if module.partitions > 1:
        module.attrs["parameter_shardings"] = shardings.signature(
            program, arguments, entry.parameters
        )
        module.attrs["result_shardings"] = shardings.signature(program, results, entry.results)


def _layout(notes: Any, x: Op) -> Shape:
    """The order asked for, from minor to major; nothing if it is row-major or ours to choose."""
    text = notes["mhlo.layout_mode"].value if "mhlo.layout_mode" in notes else "default"
    if text in ("auto", "default"):
        return ()
    words = text.strip("{}").split(",") if text != "{}" else []
    if sorted(words) != sorted(map(str, range(len(x.shape)))):
        raise UnsupportedError(f"the layout {text} for {x.type!r}")
    return x.array.with_layout([int(word) for word in words]).layout or ()


def _annotations(function: ir.Operation, key: str) -> list[Any]:
    return list(function.attributes[key]) if key in function.attributes else []
