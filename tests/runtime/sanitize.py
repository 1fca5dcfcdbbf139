"""`make sanitize`: the C core under ASan with UBSan, and under TSan.

Both watch native/exercise.c. ASan and UBSan then watch the whole extension, as JAX drives it.
"""

import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ROOT / "src/hotplate/runtime/csrc"
COMPILER = shlex.split(os.environ.get("CC", "cc"))
FLAGS = ["-std=c11", "-D_GNU_SOURCE", "-O1", "-g", "-fno-sanitize-recover=all", f"-I{SOURCES}"]
LIBRARIES = ["-ldl", "-lm", "-pthread"]
ADDRESS, THREAD = "-fsanitize=address,undefined", "-fsanitize=thread"
STARTS = 300

WITH_EXTENSION = """
print("started", flush=True)
import importlib.util, sys, pytest
spec = importlib.util.spec_from_file_location("hotplate.runtime._core", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
sys.exit(pytest.main(["-q", "-s", "-p", "no:cacheprovider", *sys.argv[2:]]))
"""
TESTS = ["tests/runtime/test_thunks.py", "tests/plugin/test_pjrt.py"]


def run(command, **environment):
    """A sanitizer can fail to start, if the kernel happens to put a library where its tables go."""
    for _ in range(STARTS):
        done = subprocess.run(
            command, env=os.environ | environment, cwd=ROOT, capture_output=True, text=True
        )
        if done.stdout.startswith("started"):
            break
    return done


def build(output, sanitizer, sources, *flags):
    subprocess.run(
        [*COMPILER, *FLAGS, sanitizer, *flags, *sources, "-o", output, *LIBRARIES], check=True
    )


def exercise(folder, sanitizer):
    program = folder / sanitizer.partition("=")[2]
    core = [path for part in ("core", "drivers", "thunks") for path in (SOURCES / part).glob("*.c")]
    build(program, sanitizer, [*core, Path(__file__).parent / "native/exercise.c"], "-no-pie")
    # The leak checker needs ptrace, which some containers forbid.
    leaks = run([program, "at-once"], ASAN_OPTIONS="handle_segv=0").returncode == 0
    options = f"handle_segv=0:detect_leaks={leaks:d}"
    return run([program], ASAN_OPTIONS=options, TSAN_OPTIONS="halt_on_error=1")


def under_jax(folder):
    extension = folder / "_core.so"
    python = ["-DPy_LIMITED_API=0x030B0000", f"-I{sysconfig.get_path('include')}"]
    build(extension, ADDRESS, SOURCES.rglob("*.c"), "-shared", "-fPIC", *python)
    runtime = subprocess.check_output([*COMPILER, "-print-file-name=libasan.so"], text=True).strip()
    return run(
        [sys.executable, "-c", WITH_EXTENSION, extension, *TESTS],
        LD_PRELOAD=f"{runtime} libstdc++.so.6",
        ASAN_OPTIONS="handle_segv=0:detect_leaks=0:allocator_may_return_null=1"
        ":alloc_dealloc_mismatch=0:new_delete_type_mismatch=0",  # These two are about jaxlib's C++.
    )


def main():
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(2) as pool:
        folder = Path(name)
        checks = {
            "ASan and UBSan, under JAX": pool.submit(under_jax, folder),
            "ASan and UBSan": pool.submit(exercise, folder, ADDRESS),
            "TSan": pool.submit(exercise, folder, THREAD),
        }
    for title, check in checks.items():
        done = check.result()
        print(f"{title}: {f'FAILED with status {done.returncode}' if done.returncode else 'clean'}")
        if done.returncode:
            print(done.stdout, done.stderr)
    return any(check.result().returncode for check in checks.values())


if __name__ == "__main__":
    sys.exit(main())
