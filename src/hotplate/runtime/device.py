"""Devices, and arrays in their memory."""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hotplate.ir.types import DEVICE_MEMORY, ArrayType, from_numpy
from hotplate.runtime import _core
from hotplate.runtime.options import ClientOptions, read_options
from hotplate.settings import Settings, current

if TYPE_CHECKING:
    from hotplate.runtime.network import Network
    from hotplate.targets.base import Target

GPU_MEMORY_FRACTION = 0.75

_PJRT_ORDER = """pred s8 s16 s32 s64 u8 u16 u32 u64 f16 f32 f64 bf16 c64 c128 f8e5m2 f8e4m3fn
    f8e4m3b11fnuz f8e5m2fnuz f8e4m3fnuz s4 u4 token s2 u2 f8e4m3 f8e3m4 f8e8m0fnu f4e2m1fn"""
_PJRT_NUMBERS = {name: number for number, name in enumerate(_PJRT_ORDER.split(), 1)}


def type_record(type_: ArrayType) -> _core.TypeRecord:
    return _PJRT_NUMBERS[type_.dtype.name], type_.dtype.itemsize, type_.shape, type_.layout


class MemoryStats(NamedTuple):
    """Under XLA's names. A buffer counts for the bytes that were asked for."""

    num_allocs: int
    bytes_in_use: int
    peak_bytes_in_use: int
    largest_alloc_size: int
    bytes_limit: int
    pool_bytes: int
    peak_pool_bytes: int
    largest_free_block_bytes: int


class Array(NamedTuple):
    handle: _core.ArrayHandle
    type: ArrayType

    @property
    def address(self) -> int:
        """Where it is in its device's memory, for as long as it lives and is not donated."""
        return _core.address_of(self.handle)

    def read(self) -> np.ndarray[Any, Any]:
        """A copy on the host."""
        values = np.empty(self.type.shape if self.type.dtype.bits else 0, self.type.dtype.numpy)
        _core.to_host(self.handle, values.ctypes.data)
        return values


class Device:
    """One device of the driver `host`, `cuda` or `rocm`, with its own memory and streams."""

    def __init__(
        self,
        driver: str = "host",
        ordinal: int = 0,
        options: ClientOptions | None = None,
        settings: Settings | None = None,
        *,
        id: int | None = None,
    ) -> None:
        options, settings = options or ClientOptions(), settings or current()
        self.driver = driver
        self.ordinal = ordinal
        self.id = ordinal if id is None else id
        self.is_host = is_host = driver == "host"
        self.handle = _core.open_device(
            driver,
            self.id,
            ordinal,
            threads=settings.thread_count,
            allocator=options.allocator,
            preallocate=not is_host if options.preallocate is None else options.preallocate,
            memory_fraction=options.memory_fraction or (1.0 if is_host else GPU_MEMORY_FRACTION),
            memory_limit=-1 if settings.memory_limit is None else settings.memory_limit,
            set_aside=options.collective_memory_size,
            poison=settings.poison,
            stream_delays=settings.stream_delays,
        )

    @functools.cached_property
    def target(self) -> Target:
        """What to compile for."""
        if self.is_host:
            from hotplate.targets.cpu import host_target

            return host_target()
        from hotplate.runtime.cards import present_cards

        return present_cards(self.driver)[self.ordinal].target

    def put(self, values: Any, type_: ArrayType | None = None) -> Array:
        """Copy values to the device, in the layout and memory space of `type_` if it is given."""
        values = np.asarray(values, order="C")
        type_ = type_ or ArrayType(from_numpy(values.dtype), values.shape)
        if type_.dtype.bits and (values.dtype, values.shape) != (type_.dtype.numpy, type_.shape):
            raise ValueError(f"{type_!r} cannot hold {values.dtype} of shape {values.shape}")
        record = type_record(type_)
        return Array(_core.from_host(self.handle, type_.space, values.ctypes.data, record), type_)

    def synchronize(self) -> None:
        """Wait for all the work that calls have queued."""
        _core.synchronize(self.handle)

    def memory_stats(self, space: int = DEVICE_MEMORY) -> MemoryStats:
        return MemoryStats(*_core.memory_stats(self.handle, space))


class RemoteDevice(NamedTuple):
    """A device that belongs to another process."""

    id: int
    process: int
    network: Network


def default_devices(count: int = 1, driver: str = "host") -> list[Device]:
    """Devices for work outside JAX. They grow as needed, since JAX may have the same cards."""
    return [_default_device(driver, ordinal, current()) for ordinal in range(count)]


@functools.lru_cache(maxsize=64)
def _default_device(driver: str, ordinal: int, settings: Settings) -> Device:
    options = read_options((), os.environ)._replace(preallocate=False)
    return Device(driver, ordinal, options, settings)
