"""StableHLO to IR, through jaxlib's MLIR bindings."""

from hotplate.frontend.program import import_module, import_program, parse, prepare

__all__ = ["import_module", "import_program", "parse", "prepare"]
