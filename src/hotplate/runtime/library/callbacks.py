"""Calls the Python functions that a program names."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from hotplate.ir.errors import describe_origin
from hotplate.ir.types import TOKEN
from hotplate.plan.executable import HostCallback
from hotplate.runtime.errors import RuntimeFailure, Status
from hotplate.runtime.library.memory import Function, view

CALLBACKS = weakref.WeakValueDictionary[str, Callable[..., Sequence[Any]]]()
"""Functions from NumPy arrays to a sequence of them. A loaded program keeps its own alive."""


def bind(thunk: HostCallback) -> Function:
    function = CALLBACKS.get(thunk.config)
    if function is None:
        raise RuntimeFailure(
            Status.NOT_FOUND,
            f"the program calls a Python function{describe_origin(thunk.source)} "
            "that was not traced in this process",
        )

    def call(partition: int, addresses: tuple[int, ...]) -> None:
        # The function may keep its arguments, and their buffers are about to be reused.
        results = function(*[view(*pair).copy() for pair in zip(addresses, thunk.operand_types)])
        outputs = addresses[len(thunk.reads) :]
        for address, type_, result in zip(outputs, thunk.result_types, results):
            if type_.dtype is not TOKEN:
                view(address, type_)[...] = result

    return call
