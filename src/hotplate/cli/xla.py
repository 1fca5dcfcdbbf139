"""XLA:CPU as a peer, to check results against and to time against."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from hotplate.cli.errors import CommandError
from hotplate.ir.evaluator.elementwise import Array


class XlaError(CommandError):
    """XLA cannot compile or run a program."""


class XlaProgram:
    """HLO text or StableHLO, compiled by XLA for one CPU device."""

    def __init__(self, code: str | bytes, *, is_hlo: bool) -> None:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # Its errors reach us as exceptions.
        import jax
        from jaxlib import _jax, xla_client

        if "cpu" not in (jax.config.jax_platforms or ""):  # type: ignore[attr-defined]
            jax.config.update("jax_platforms", "cpu")  # type: ignore[no-untyped-call]
        self._device = jax.devices("cpu")[0]
        try:
            if is_hlo:
                proto = xla_client.hlo.hlo_module_from_text(code).as_serialized_hlo_module_proto()
                code = _jax.mlir.hlo_to_stablehlo(proto)
            self._executable = self._device.client.compile_and_load(code, [self._device])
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
