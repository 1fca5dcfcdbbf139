"""Compiles Triton source to a cubin or an hsaco, in a pool of worker processes."""

from __future__ import annotations

import atexit
import base64
import functools
import importlib.util
import json
import os
import re
import select
import signal
import struct
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hotplate.ir.errors import CompileError
from hotplate.targets.gpu import GpuTarget

TIME_LIMIT = 300.0
"""Seconds for one kernel."""

_HEADER = struct.Struct("<III")
_ASSEMBLY = {"nvidia": "ptx", "amd": "amdgcn"}


class SharedMemoryError(CompileError):
    """A kernel needs more shared memory than its target has. Triton does not check that."""


class Options(NamedTuple):
    """What Triton needs besides the text."""

    name: str
    parameters: tuple[tuple[str, str, bool], ...]
    """The name and type of each, and whether 16 divides it."""
    warps: int = 4
    stages: int = 1


class Binary(NamedTuple):
    """A compiled kernel, and how to launch it."""

    name: str
    image: bytes
    threads: int
    shared_bytes: int

    def pack(self) -> bytes:
        name = self.name.encode()
        return _HEADER.pack(self.threads, self.shared_bytes, len(name)) + name + self.image

    @classmethod
    def unpack(cls, data: bytes) -> Binary:
        threads, shared_bytes, length = _HEADER.unpack_from(data)
        end = _HEADER.size + length
        return cls(data[_HEADER.size : end].decode(), data[end:], threads, shared_bytes)


@functools.cache
def version() -> str:
    """Triton's version, read without importing it."""
    spec = importlib.util.find_spec("triton")
    if spec is None or spec.origin is None:
        raise CompileError("compiling for a GPU needs Triton: pip install 'hotplate[gpu]'")
    found = re.search(r"__version__ = ['\"](.+)['\"]", Path(spec.origin).read_text())
    return f"triton {found[1] if found else 'unknown'}"


def compile_kernel(text: str, options: Options, target: GpuTarget) -> Binary:
    reply = _request(text, options, target, ())
    image = base64.b64decode(reply["binary"])
    return Binary(options.name, image, reply["threads"], reply["shared_bytes"])


def listing(text: str, options: Options, target: GpuTarget, stage: str | None = None) -> str:
    """A kernel at one of Triton's stages (`ttgir`, `llir`); by default its PTX or AMD assembly."""
    stage = stage or _ASSEMBLY[target.vendor]
    return str(_request(text, options, target, (stage,))["listings"][stage])


def _request(
    text: str, options: Options, target: GpuTarget, listings: Sequence[str]
) -> dict[str, Any]:
    version()
    machine = ("cuda", int(target.name[3:])) if target.vendor == "nvidia" else ("hip", target.name)
    request = {
        "name": options.name,
        "text": text,
        "parameters": options.parameters,
        "target": (*machine, target.warp_size),
        "options": {
            "num_warps": options.warps,
            "num_stages": options.stages,
            "enable_fp_fusion": False,  # We choose each FMA ourselves.
            "sanitize_overflow": False,
        },
        "listings": listings,
    }
    try:
        worker = _idle.pop()
    except IndexError:
        worker = _Worker()
    try:
        reply = worker.ask(request)
    except BaseException:
        worker.kill()
        raise
    _idle.append(worker)
    if "error" in reply:
        raise CompileError(
            f"Triton could not compile kernel {options.name} for {target.name}: {reply['error']}"
        )
    if reply["shared_bytes"] > target.shared_bytes:
        raise SharedMemoryError(
            f"kernel {options.name} needs {reply['shared_bytes']} bytes of shared memory, "
            f"and {target.name} has {target.shared_bytes}"
        )
    return reply


class _Worker:
    """One process. There are as many as threads have ever compiled at once."""

    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            process_group=0,  # Ctrl-C is the parent's to handle, and ptxas must end with Triton.
        )

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None and replies is not None
        poller = select.poll()
        poller.register(replies, select.POLLIN)
        try:
            requests.write(json.dumps(request).encode() + b"\n")
            requests.flush()
        except BrokenPipeError:
            pass  # The missing reply reports it.
        if not poller.poll(TIME_LIMIT * 1000):
            raise CompileError(f"Triton took over {TIME_LIMIT:g} s on kernel {request['name']}")
        line = replies.readline()
        if not line.endswith(b"\n"):
            self._log.seek(0)
            last_words = self._log.read()[-500:].decode(errors="replace").strip()
            raise CompileError(f"Triton crashed on kernel {request['name']}: {last_words}")
        return dict(json.loads(line))

    def kill(self) -> None:
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
        self.close()

    def close(self) -> None:
        self._process.communicate()
        self._log.close()


_idle: list[_Worker] = []
os.register_at_fork(after_in_child=_idle.clear)


@atexit.register
def stop_workers() -> None:
    while _idle:
        _idle.pop().close()
