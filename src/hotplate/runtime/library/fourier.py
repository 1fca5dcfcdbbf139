"""Fourier transforms over the last dimensions of an array, by SciPy.

`scipy.fft` cannot write its result in place. So we call the extension behind it, and the package
only if that has moved.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from hotplate import settings
from hotplate.ir import configs
from hotplate.plan.executable import LibraryCall
from hotplate.runtime.library.extensions import scipy_extension
from hotplate.runtime.library.memory import Function, view

_EXTENSIONS = ("scipy.fft._duccfft.pyduccfft", "scipy.fft._pocketfft.pypocketfft")
_UNSCALED, _DIVIDED_BY_LENGTH = 0, 2
_SMALLEST_THREADED = 1 << 15

Transform = Callable[[Any, Any], object]
"""Writes the transform of one array into another, which may be the same."""


def bind(thunk: LibraryCall) -> Function:
    config = configs.decode(thunk.config)
    (operand,), (result,) = thunk.operand_types, thunk.result_types
    kind, rank = config["type"].decode(), int(config["rank"])
    lengths = (result if kind == "IRFFT" else operand).shape[-rank:]
    axes = tuple(range(result.rank - rank, result.rank))
    threads = settings.current().thread_count if result.size >= _SMALLEST_THREADED else 1
    transform = (_direct if _extension() else _through_package)(kind, lengths, axes, threads)
    return lambda _, addresses: transform(view(addresses[0], operand), view(addresses[1], result))


def _direct(kind: str, lengths: tuple[int, ...], axes: tuple[int, ...], threads: int) -> Transform:
    name = {"RFFT": "r2c", "IRFFT": "c2r"}.get(kind, "c2c")
    function, forward = getattr(_extension(), name), not kind.startswith("I")
    last = lengths[-1:] if kind == "IRFFT" else ()
    options = axes, *last, forward, _UNSCALED if forward else _DIVIDED_BY_LENGTH
    return lambda x, result: function(x, *options, result, threads)


def _through_package(
    kind: str, lengths: tuple[int, ...], axes: tuple[int, ...], threads: int
) -> Transform:
    import scipy.fft

    function = getattr(scipy.fft, f"{kind.lower()}n")

    def transform(x: Any, result: Any) -> None:
        result[...] = function(x, lengths, axes, workers=threads)

    return transform


def _extension() -> ModuleType | None:
    return next(filter(None, map(scipy_extension, _EXTENSIONS)), None)
