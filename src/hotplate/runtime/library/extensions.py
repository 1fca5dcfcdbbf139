"""Loads SciPy's native extensions alone, as their packages take longer to import than a compile."""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType


@functools.cache
def scipy_extension(name: str) -> ModuleType | None:
    """The extension of that full name, or None if this release of SciPy has none."""
    scipy = importlib.util.find_spec("scipy")
    assert scipy and scipy.origin, "hotplate depends on SciPy"
    folder = os.path.join(os.path.dirname(scipy.origin), *name.split(".")[1:-1])
    spec = importlib.machinery.PathFinder.find_spec(name, [folder])
    if spec is None or spec.loader is None:
        return None
    if name.rpartition(".")[0] in sys.modules:
        return importlib.import_module(name)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules.pop(name, None)  # If it is found there, its package never gets it as an attribute.
    return module
