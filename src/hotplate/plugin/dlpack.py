"""DLPack in and out. JAX knows it only for its own platforms, so arrays pass through `cpu`.

That is a matter of handles: XLA runs nothing, and host memory is not copied on the way out.
"""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
from jax._src import array, dlpack
from jax._src.typing import DLDeviceType


def register(platform: str) -> None:
    _allow_export(platform)
    _allow_import(platform)


def _allow_export(platform: str) -> None:
    array_type: Any = array.ArrayImpl
    export, export_device = array_type.__dlpack__, array_type.__dlpack_device__

    def is_ours(x: Any) -> bool:
        return [device.platform for device in x.sharding.device_set] == [platform]

    def export_here_too(self: Any, **options: Any) -> Any:
        if is_ours(self):
            self = jax.device_put(np.asarray(self), jax.local_devices(backend="cpu")[0])
        return export(self, **options)

    def export_device_here_too(self: Any) -> Any:
        return (DLDeviceType.kDLCPU, 0) if is_ours(self) else export_device(self)

    array_type.__dlpack__ = export_here_too
    array_type.__dlpack_device__ = export_device_here_too


def _allow_import(platform: str) -> None:
    place = dlpack._place_array

    def place_here_too(_arr: Any, device: Any, dlpack_device: Any, copy: Any, *more: Any) -> Any:
        """In newer versions of JAX, `more` holds the format that was asked for, or None."""
        # Left on `cpu`, the array would quietly have XLA run all that is done with it.
        if dlpack_device.platform == "cpu" and (device or jax.devices()[0]).platform == platform:
            return jax.device_put(np.asarray(_arr), next(filter(None, more), device))
        return place(_arr, device, dlpack_device, copy, *more)  # type: ignore[no-untyped-call]

    dlpack._place_array = place_here_too
