"""The typed settings.

The field `cache_size` is set by the variable `HOTPLATE_CACHE_SIZE`. A field marked `per_compile`
can also be set for one program, as in `compiler_options={"hotplate_strict": True}`.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")
PREFIX = "HOTPLATE_"
MAX_THREADS = 1024


class SettingsError(ValueError):
    """A setting has an unknown name or a value that makes no sense."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, or nothing if none is near."""
    import difflib

    nearest = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"use one of {', '.join(choices)}.{suggestion(text.lower(), choices)}")
        return text.lower()

    return parse


def flag(text: str) -> bool:
    yes, no = ("1", "true", "yes", "on"), ("0", "false", "no", "off")
    return one_of(*yes, *no)(text) in yes


def count(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,18}", text) or not low <= int(text) <= high:
            raise ValueError(f"use a whole number from {low} to {high}.")
        return int(text)

    return parse


def seconds(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]*)?|\.[0-9]+", text):
        raise ValueError("use a number of seconds, such as 2 or 0.5.")
    return float(text)


def byte_size(text: str) -> int:
    """The bytes in `1024`, `500MB` or `2 GiB`."""
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) *(?:([kmgt])(i?))?b?", text.strip().lower())
    if not match:
        raise ValueError("use a size such as 1048576, 500MB or 2 GiB.")
    number, prefix, binary = match.groups()
    unit = (1024 if binary else 1000) ** (" kmgt".index(prefix or " "))
    size: int = math.floor(float(number) * unit) if "." in number else int(number) * unit
    if size >= 2**63:
        raise ValueError("use a size below 8 EiB.")
    return size


def names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",") if name.strip())


def _setting(default: T, parse: Callable[[str], T], doc: str, *, per_compile: bool = False) -> T:
    metadata = {"parse": parse, "doc": doc, "per_compile": per_compile}
    return dataclasses.field(default=default, metadata=metadata)


@dataclass(frozen=True, repr=False)
class Settings:
    """One line for each setting. Those that change generated code belong in `code_identity` too."""

    # Compiling.
    strict: bool = _setting(
        False, flag, "No FMA contraction and no inexact rewrite.", per_compile=True
    )
    verify: bool = _setting(False, flag, "Check the IR after each pass.", per_compile=True)
    dump_to: str | None = _setting(None, str, "A folder for each stage's text.", per_compile=True)
    explain: bool = _setting(False, flag, "Log a line for each compile.", per_compile=True)
    autotune: bool = _setting(False, flag, "Time each new kernel's schedules.", per_compile=True)
    autotune_budget: float = _setting(60.0, seconds, "Seconds that a process may spend tuning.")
    # Running.
    threads: int | None = _setting(
        None, count(1, MAX_THREADS), "Threads for kernels and for compiling."
    )
    memory_limit: int | None = _setting(None, byte_size, "The most memory that a device may use.")
    target: str = _setting("host", one_of("host", "cuda", "rocm"), "Whose devices JAX gets.")
    poison: bool = _setting(False, flag, "Fill fresh buffers with 0xff, to expose a stray read.")
    stream_delays: bool = _setting(False, flag, "Pause streams at random, to expose a race.")
    # Caching.
    cache_dir: str | None = _setting(None, str, "The cache's folder.")
    cache_size: int = _setting(2 * 10**9, byte_size, "The cache's size; 0 keeps nothing on disk.")
    cache_trusted: bool = _setting(False, flag, "Use a folder that other users can write.")
    module_cache: bool = _setting(True, flag, "Keep whole executables too.", per_compile=True)
    shared_cache: str | None = _setting(None, str, "An fsspec URL behind the local cache.")
    shared_cache_key: str | None = _setting(None, str, "The team's secret, which signs entries.")
    shared_cache_timeout: float = _setting(2.0, seconds, "Seconds to wait for the shared cache.")

    @property
    def code_identity(self) -> str:
        """The settings that an executable depends on."""
        return repr((self.strict,))

    @property
    def thread_count(self) -> int:
        return self.threads or available_cores()

    def with_options(self, options: Iterable[tuple[str, Any]]) -> Settings:
        """These settings, overridden by one program's `compiler_options`."""
        changes = {}
        for option, value in options:
            name = XLA_OPTIONS.get(option) or _OPTIONS.get(option)
            if name:
                changes[name] = _parse(name, option, str(value))
            elif not option.startswith("xla_") and option not in _XLA_EFFORT_OPTIONS:
                hint = suggestion(option, [*_OPTIONS, *XLA_OPTIONS])
                raise SettingsError(f"No such compile option: '{option}'.{hint}")
        return dataclasses.replace(self, **changes) if changes else self


FIELDS = {field.name: field for field in dataclasses.fields(Settings)}
XLA_OPTIONS = {"xla_dump_to": "dump_to"}
_XLA_EFFORT_OPTIONS = {
    "exec_time_optimization_effort", "memory_fitting_effort", "memory_fitting_level",
    "optimization_level",
}  # fmt: skip
_OPTIONS = {f"hotplate_{name}": name for name in FIELDS if FIELDS[name].metadata["per_compile"]}
_VARIABLES = {PREFIX + name.upper(): name for name in FIELDS}
_TEST_SUITE_VARIABLES = {"HOTPLATE_FULL_TESTS"}


def _parse(name: str, spelling: str, text: str) -> Any:
    try:
        return FIELDS[name].metadata["parse"](text)
    except ValueError as error:
        raise SettingsError(f"{spelling} cannot be {text!r}: {error}") from None


@functools.cache
def available_cores() -> int:
    """The processors that this process may use, by its affinity and its cgroup's quota."""
    return min(len(os.sched_getaffinity(0)), *cgroup_quotas("/proc/self/cgroup", "/sys/fs/cgroup"))


def cgroup_quotas(membership: str, root: str) -> list[int]:
    """The processors that this process's cgroup, and each above it, allows. Reads v1 and v2."""
    quotas = [MAX_THREADS]
    for line in _words_of(membership):
        _, controllers, group = (*line.split(":", 2), "", "")[:3]
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        path = group.split("/")[1:]
        for depth in range(len(path) + 1):
            folder = os.path.join(root, controllers, *path[:depth])
            words = [word for file in files for word in _words_of(os.path.join(folder, file))]
            if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
                quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return quotas


def _words_of(path: str) -> list[str]:
    try:
        with open(path, errors="replace") as file:
            return file.read().split()
    except OSError:
        return []


def from_environment(environment: Mapping[str, str]) -> Settings:
    """Settings from variables. An empty variable counts as unset."""
    values = {}
    for xla_flag in environment.get("XLA_FLAGS", "").split():
        option, _, text = xla_flag.removeprefix("--").partition("=")
        if option in XLA_OPTIONS and text:
            values[XLA_OPTIONS[option]] = _parse(XLA_OPTIONS[option], option, text.strip("'\""))
    for variable, text in environment.items():
        if not variable.startswith(PREFIX) or variable in _TEST_SUITE_VARIABLES or not text.strip():
            continue
        if variable in _VARIABLES:
            values[_VARIABLES[variable]] = _parse(_VARIABLES[variable], variable, text.strip())
        else:
            hint = suggestion(variable, _VARIABLES)
            warnings.warn(f"{variable} is not a hotplate setting.{hint}", stacklevel=2)
    return Settings(**values)


@functools.cache
def current() -> Settings:
    """This process's settings, read once. `current.cache_clear()` has them read again."""
    return from_environment(os.environ)
