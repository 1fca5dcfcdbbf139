"""Builds the runtime's core, one extension that serves every supported Python."""

from pathlib import Path

from setuptools import Extension, setup

SOURCES = Path("src/hotplate/runtime/csrc")

core = Extension(
    "hotplate.runtime._core",
    sources=sorted(map(str, SOURCES.rglob("*.c"))),
    depends=sorted(map(str, SOURCES.rglob("*.h"))),
    include_dirs=[str(SOURCES)],
    define_macros=[("Py_LIMITED_API", "0x030B0000"), ("_GNU_SOURCE", None)],
    extra_compile_args=["-std=c11", "-O2", "-g0", "-Wall", "-Wextra", "-fvisibility=hidden"],
    libraries=["dl", "m", "pthread"],
    # Generated code finds the math library through the core, which itself calls none of it.
    extra_link_args=["-Wl,--no-as-needed", "-lm"],
    py_limited_api=True,
)

setup(ext_modules=[core], options={"bdist_wheel": {"py_limited_api": "cp311"}})
