"""`hotplate.benchmark` and `hotplate.flush_icache`, for programs that are JAX functions."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import numpy as np

from hotplate import compiler, settings
from hotplate.plan.executable import Program
from hotplate.plugin import PLATFORM
from hotplate.profiling.benchmarks import Measurement, measure_kernels
from hotplate.runtime import Device, default_devices
from hotplate.tuning.timing import executable_runs, sample_in_turn, with_costs


def current_device() -> Device:
    """Our own handle on the device where JAX would put a new array."""
    (device,) = jax.device_put(np.zeros(0, np.int8)).devices()
    if device.platform != PLATFORM:
        raise RuntimeError(f"JAX is running on {device.platform}: set JAX_PLATFORMS={PLATFORM}")
    return default_devices(device.local_hardware_id + 1, settings.current().target)[-1]


def benchmark(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    flush: Collection[str],
    kernels: bool,
    seconds: float,
) -> Measurement:
    if not 0 <= seconds < math.inf:
        raise ValueError(f"cannot time for {seconds} seconds")
    device = current_device()
    leaves, structure = jax.tree.flatten(tuple(arguments))
    arrays = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array | np.ndarray)}

    def on_arrays(*traced: jax.Array) -> Any:
        given = dict(zip(arrays, traced))
        return function(*jax.tree.unflatten(structure, (dict(enumerate(leaves)) | given).values()))

    lowered = jax.jit(on_arrays, keep_unused=True).lower(*arrays.values())
    executable = compiler.compile_program(
        Program(lowered.as_text(debug_info=True).encode()), device.target
    )
    if executable.partitions > 1:
        raise ValueError(f"a benchmark runs on one device, not {executable.partitions}")
    values = [_values(array) for array in arrays.values()]
    (samples,) = sample_in_turn([executable_runs(executable, values, device, flush)], seconds)
    name = getattr(function, "__name__", "function")
    whole = Measurement.of(name, with_costs(samples, executable), device)
    parts = measure_kernels(executable, values, device, flush, seconds) if kernels else ()
    return dataclasses.replace(whole, kernels=parts)


def _values(array: Any) -> np.ndarray[Any, Any]:
    if jax.numpy.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    return np.asarray(array, jax.dtypes.canonicalize_dtype(array.dtype))
