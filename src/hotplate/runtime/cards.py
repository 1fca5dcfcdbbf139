"""Asks CUDA or HIP which cards are present."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from hotplate.targets.gpu import GPU_TARGETS, Card, GpuTarget

_NO_DEVICE = 100
_NAME_BYTES = 256
CUDA_CAPABILITY_ATTRIBUTES = (75, 76)
HIP_PROPERTIES_BYTES, HIP_ARCHITECTURE_OFFSET = 1472, 1160


class NoGpuError(RuntimeError):
    """There is no driver, no card, or no card that we can generate code for."""


class Attributes(NamedTuple):
    """The driver's numbers for what we ask about a device."""

    cores: int
    l2_bytes: int
    clock_khz: int
    memory_clock_khz: int
    bus_bits: int


class Platform(NamedTuple):
    title: str
    files: tuple[str, ...]
    prefix: str
    device_count: str
    total_memory: str
    attributes: Attributes
    version_units: tuple[int, int]
    """What the major and the minor number count for in the driver's version."""
    architecture: Callable[[_Library, int], str]


class _Library:
    def __init__(self, platform: Platform) -> None:
        self._platform = platform
        for file in platform.files:
            try:
                self._library = ctypes.CDLL(file)
                return
            except OSError:
                continue
        raise NoGpuError(
            f"no {platform.title} driver was found ({platform.files[0]} does not load)"
        )

    def call(self, name: str, *arguments: Any) -> None:
        title, symbol = self._platform.title, self._platform.prefix + name
        if not hasattr(self._library, symbol):
            raise NoGpuError(f"the {title} driver is too old: it lacks {symbol}")
        status = getattr(self._library, symbol)(*arguments)
        if status == _NO_DEVICE:
            raise NoGpuError(f"the {title} driver finds no GPU")
        if status:
            raise NoGpuError(f"the {title} driver failed in {symbol} with error {status}")

    def number(self, name: str, *arguments: Any, kind: Any = ctypes.c_int) -> int:
        value = kind()
        self.call(name, ctypes.byref(value), *arguments)
        return int(value.value)


def _cuda_architecture(library: _Library, device: int) -> str:
    digits = (library.number("DeviceGetAttribute", n, device) for n in CUDA_CAPABILITY_ATTRIBUTES)
    return f"sm_{''.join(map(str, digits))}"


def _hip_architecture(library: _Library, device: int) -> str:
    properties = ctypes.create_string_buffer(HIP_PROPERTIES_BYTES)
    library.call("GetDevicePropertiesR0600", properties, device)
    name = properties.raw[HIP_ARCHITECTURE_OFFSET:].partition(b"\0")[0]
    return name.decode().partition(":")[0]  # Features follow, as in gfx90a:sramecc+:xnack-.


PLATFORMS = {
    "cuda": Platform(
        "CUDA", ("libcuda.so.1",), "cu", "DeviceGetCount", "DeviceTotalMem_v2",
        Attributes(16, 38, 13, 36, 37), (1000, 10), _cuda_architecture,
    ),
    "rocm": Platform(
        "HIP", ("libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6"), "hip", "GetDeviceCount",
        "DeviceTotalMem", Attributes(63, 19, 5, 60, 59), (10**7, 10**5), _hip_architecture,
    ),
}  # fmt: skip


@functools.cache
def present_cards(platform_name: str) -> tuple[Card, ...]:
    """The cards of `cuda` or `rocm`, by ordinal. There is at least one, or this raises."""
    platform = PLATFORMS[platform_name]
    library = _Library(platform)
    library.call("Init", 0)
    count = library.number(platform.device_count)
    if not count:
        raise NoGpuError(f"the {platform.title} driver finds no GPU")
    major, rest = divmod(library.number("DriverGetVersion"), platform.version_units[0])
    toolkit = (major, rest // platform.version_units[1])
    return tuple(_read_card(library, platform, ordinal, toolkit) for ordinal in range(count))


def _read_card(
    library: _Library, platform: Platform, ordinal: int, toolkit: tuple[int, int]
) -> Card:
    device = library.number("DeviceGet", ordinal)
    buffer = ctypes.create_string_buffer(_NAME_BYTES)
    library.call("DeviceGetName", buffer, _NAME_BYTES, device)
    name = buffer.value.decode(errors="replace")
    facts = Attributes(
        *(library.number("DeviceGetAttribute", number, device) for number in platform.attributes)
    )
    return Card(
        name,
        _target(name, platform.architecture(library, device)).with_toolkit(toolkit),
        facts.cores,
        facts.l2_bytes,
        library.number(platform.total_memory, device, kind=ctypes.c_size_t),
        bandwidth=2e3 * facts.memory_clock_khz * facts.bus_bits / 8,  # Two transfers a cycle.
        clock=1e3 * facts.clock_khz,
    )


def _target(card: str, architecture: str) -> GpuTarget:
    if architecture not in GPU_TARGETS:
        known = ", ".join(GPU_TARGETS)
        raise NoGpuError(f"{card} is {architecture}, and hotplate has code only for {known}")
    return GPU_TARGETS[architecture]
