"""What is done to every core of the host at once."""

from __future__ import annotations

from hotplate.runtime import _core
from hotplate.runtime.device import Device


def evict_code() -> None:
    """Removes every loaded kernel from every level of cache."""
    _core.evict_code()


class OnEveryThread:
    """A function without arguments, at an offset in position-independent code."""

    def __init__(self, device: Device, image: bytes, offset: int = 0) -> None:
        self._device = device
        self._code = _core.load_code(device.handle, image)
        self._function = _core.find_kernel(self._code, "", offset)

    def __call__(self) -> int:
        """Runs it, and says on how many threads: all, unless some are busy for a second."""
        return _core.visit_threads(self._device.handle, self._function)
