"""XLA:CPU as a peer, to check results against and to time against."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from hotplate.cli.errors import CommandError
from hotplate.ir.evaluator.elementwise import Array

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # XLA's errors reach us as exceptions.

_OUTSIDE_STABLEHLO = re.compile(
    r"\bmhlo\.((?:acosh?|asinh?|atanh|cosh|erf|sinh) %\w+) : (tensor<\S+>)"
)


class XlaError(CommandError):
    """XLA cannot compile or run a program."""


def _translate(hlo: str | bytes) -> bytes:
    from jaxlib import _jax, xla_client

    proto = xla_client.hlo.hlo_module_from_text(hlo).as_serialized_hlo_module_proto()
    stablehlo: bytes = _jax.mlir.hlo_to_stablehlo(proto)
    return stablehlo


def as_stablehlo(hlo: str) -> str:
    """Translates text that we could not check, in another process, since bad text can abort it."""
    command = [sys.executable, "-P", "-m", __name__]
    finished = subprocess.run(command, input=hlo.encode(), capture_output=True)
    if finished.returncode:
        raise XlaError("jaxlib cannot translate this HLO")
    return _OUTSIDE_STABLEHLO.sub(r"chlo.\1 : \2 -> \2", finished.stdout.decode())


class XlaProgram:
    """HLO text or StableHLO, compiled by XLA for one CPU device."""

    def __init__(self, code: str | bytes, *, is_hlo: bool) -> None:
        import jax
        from jax.extend.backend import get_compile_options

        if "cpu" not in (jax.config.jax_platforms or ""):  # type: ignore[attr-defined]
            jax.config.update("jax_platforms", "cpu")  # type: ignore[no-untyped-call]
        self._device = jax.devices("cpu")[0]
        try:
            if is_hlo:
                code = _translate(code)
            if b"lapack_" in (code if isinstance(code, bytes) else code.encode()):
                from jaxlib.cpu import _lapack

                _lapack.initialize()  # JAX does this when it lowers such a call.
            # These options are JAX's. Without them, XLA's minimum and maximum lose NaNs.
            options = get_compile_options(num_replicas=1, num_partitions=1)
            self._executable = self._device.client.compile_and_load(code, [self._device], options)
        except (RuntimeError, ValueError) as error:
            raise XlaError(f"XLA cannot compile this program: {error}") from None

    def put(self, arrays: Sequence[Array]) -> list[Any]:
        import jax

        with jax.enable_x64(True):
            return [jax.device_put(array, self._device, may_alias=False) for array in arrays]

    def call(self, arguments: Sequence[Any]) -> list[Any]:
        """Runs on arrays from `put`, and waits."""
        try:
            return [result.block_until_ready() for result in self._executable.execute(arguments)]
        except RuntimeError as error:
            raise XlaError(f"XLA cannot run this program: {error}") from None

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        import jax

        with jax.enable_x64(True):
            return [np.asarray(result) for result in self.call(self.put(arrays))]


if __name__ == "__main__":
    from hotplate.frontend import parse

    module = parse(_translate(sys.stdin.buffer.read().decode()))
    sys.stdout.buffer.write(module.operation.get_asm(enable_debug_info=True).encode())
