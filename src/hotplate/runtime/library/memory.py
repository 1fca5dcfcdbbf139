"""Raw memory and raw pointers, as Python objects."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from hotplate.ir.types import ArrayType

Function: TypeAlias = Callable[[int, tuple[int, ...]], object]
"""Runs a thunk, given the partition and the address of each operand and then of each result."""

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def view(address: int, type_: ArrayType) -> np.ndarray[Any, Any]:
    """The array at an address. It must not outlive the thunk that was given the address."""
    if not type_.nbytes:
        return np.zeros(type_.shape, type_.dtype.numpy)
    memory = (ctypes.c_char * type_.nbytes).from_address(address)
    return np.ndarray(type_.shape, type_.dtype.numpy, memoryview(memory))


def capsule_pointer(capsule: object) -> int:
    return int(_capsule_pointer(capsule, _capsule_name(capsule)))
