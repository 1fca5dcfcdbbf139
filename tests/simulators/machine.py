"""Builds the stand-in drivers, and says which environment makes a process find them."""

from __future__ import annotations

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from hotplate.targets.gpu import GPU_TARGETS

HERE = Path(__file__).parent


def build(folder: Path) -> None:
    """Compiles both drivers, against the headers in Triton's wheel, and the AMD machine."""
    backends = Path(importlib.util.find_spec("triton").origin).with_name("backends")
    libraries = {
        "libcuda.so.1": ["cuda.c", "device.c", f"-isystem{backends}/nvidia/include"],
        "libamdhip64.so": [
            "hip.c", "device.c", f"-isystem{backends}/amd/include", "-D__HIP_PLATFORM_AMD__",
        ],
        "libwaves.so": ["amd/waves.c", "-O1", "-fno-strict-aliasing", "-lm"],
    }  # fmt: skip
    for name, arguments in libraries.items():
        command = ["cc", "-shared", "-fPIC", "-pthread", *arguments, "-o", folder / name]
        subprocess.run(command, cwd=HERE, check=True)


def environment(folder: Path, target: str) -> dict[str, str]:
    """The variables under which the card is a simulated one of that target."""

    def searched(variable: str, first: Path) -> str:
        return os.pathsep.join(filter(None, [str(first), os.environ.get(variable)]))

    return {
        "HOTPLATE_TARGET": GPU_TARGETS[target].platform,
        "LD_LIBRARY_PATH": searched("LD_LIBRARY_PATH", folder),
        "PYTHONPATH": searched("PYTHONPATH", HERE.parent),
        "SIMULATOR_ARCHITECTURE": target,
        "SIMULATOR_CAPABILITY": target.removeprefix("sm_"),
        "SIMULATOR_LIBRARIES": str(folder),
        "SIMULATOR_PYTHON": sys.executable,
        "TRITON_CACHE_DIR": str(folder / "triton"),
    }
