"""PJRT's client options, and the variables that users of JAX set them with."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from hotplate import settings
from hotplate.settings import SettingsError

ALLOCATORS = ("default", "platform", "bfc", "cuda_async")


class ClientOptions(NamedTuple):
    """What is None is left to the driver: a GPU preallocates 75%, the host takes what it needs."""

    allocator: str = "default"
    memory_fraction: float | None = None
    preallocate: bool | None = None
    collective_memory_size: int = 0
    visible_devices: tuple[int, ...] | None = None


def _fraction(text: str) -> float:
    try:
        if 0 < float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise ValueError("use a fraction above 0 and at most 1.")


def _ordinals(text: str) -> tuple[int, ...]:
    ordinals = tuple(map(settings.count(0, 2**16), settings.names(text.strip("[]"))))
    if not ordinals or len(set(ordinals)) < len(ordinals):
        raise ValueError("use a list of distinct device numbers, such as 0,1.")
    return ordinals


def _mebibytes(text: str) -> int:
    return settings.count(0, 2**40)(text) << 20


# Each option's parser, and the types that it may have when it is not text.
_OPTIONS: dict[str, tuple[Callable[[str], Any], tuple[type, ...]]] = {
    "allocator": (settings.one_of(*ALLOCATORS), ()),
    "memory_fraction": (_fraction, (float, int)),
    "preallocate": (settings.flag, (bool,)),
    "collective_memory_size": (settings.count(0, 10**18 - 1), (int,)),
    "visible_devices": (_ordinals, (list,)),
}
# JAX sends these by itself, and the client reads what it needs of them.
_IGNORED = ("node_id", "num_nodes", "partition_index")

_VARIABLES: dict[str, tuple[str, Callable[[str], Any]]] = {
    "XLA_PYTHON_CLIENT_ALLOCATOR": ("allocator", _OPTIONS["allocator"][0]),
    "XLA_CLIENT_MEM_FRACTION": ("memory_fraction", _fraction),
    "XLA_PYTHON_CLIENT_MEM_FRACTION": ("memory_fraction", _fraction),
    "XLA_PYTHON_CLIENT_PREALLOCATE": ("preallocate", settings.flag),
    "XLA_PYTHON_CLIENT_COLLECTIVE_MEM_SIZE_MB": ("collective_memory_size", _mebibytes),
}


def read_options(given: Iterable[tuple[str, Any]], environment: Mapping[str, str]) -> ClientOptions:
    """Options from variables, overridden by those that were given to the client."""
    values: dict[str, Any] = {}
    for variable, (name, parse) in _VARIABLES.items():
        if text := environment.get(variable, "").strip():
            if name in values:
                raise SettingsError(f"Set XLA_CLIENT_MEM_FRACTION or {variable}, not both.")
            values[name] = _parse(variable, text, parse)
    for name, value in given:
        if name not in _IGNORED:
            values[name] = _parse_option(name, value)
    return ClientOptions(**values)


def _parse_option(name: str, value: Any) -> Any:
    if name not in _OPTIONS:
        raise SettingsError(
            f"There is no client option {name!r}: use one of {', '.join(_OPTIONS)}."
            f"{settings.suggestion(name, _OPTIONS)}"
        )
    parse, types = _OPTIONS[name]
    if type(value) not in (*types, str):
        valid = " or ".join(each.__name__ for each in (*types, str))
        raise SettingsError(f"{name} cannot be the {type(value).__name__} {value!r}: use {valid}.")
    return _parse(name, str(value), parse)


def _parse(name: str, text: str, parse: Callable[[str], Any]) -> Any:
    try:
        return parse(text)
    except ValueError as error:
        raise SettingsError(f"{name} cannot be {text!r}: {error}") from None
