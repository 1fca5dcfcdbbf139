"""Fourier transforms over the last dimensions of an array, by SciPy."""

from __future__ import annotations

import scipy.fft

from hotplate import settings
from hotplate.ir import configs
from hotplate.plan.executable import LibraryCall
from hotplate.runtime.library.memory import Function, view

_TRANSFORMS = {
    b"FFT": scipy.fft.fftn,
    b"IFFT": scipy.fft.ifftn,
    b"RFFT": scipy.fft.rfftn,
    b"IRFFT": scipy.fft.irfftn,
}
_SMALLEST_THREADED = 1 << 15


def bind(thunk: LibraryCall) -> Function:
    config = configs.decode(thunk.config)
    (operand,), (result,) = thunk.operand_types, thunk.result_types
    transform, rank = _TRANSFORMS[config["type"]], int(config["rank"])
    options = {
        "s": (result if config["type"] == b"IRFFT" else operand).shape[-rank:],
        "axes": tuple(range(-rank, 0)),
        "overwrite_x": thunk.reads == thunk.writes,
        "workers": settings.current().thread_count if result.size >= _SMALLEST_THREADED else 1,
    }

    def call(partition: int, addresses: tuple[int, ...]) -> None:
        # When the transform was done in place, NumPy sees that there is nothing to copy.
        view(addresses[1], result)[...] = transform(view(addresses[0], operand), **options)

    return call
