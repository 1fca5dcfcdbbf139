"""The plan of a whole module: donation, allocations, buffers and the final thunks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from collections.abc import Sequence as Many

from hotplate.ir.graph import Module, Op
from hotplate.plan.dataflow import Flow, analyse
from hotplate.plan.executable import (
    Allocation,
    AsyncDone,
    AsyncStart,
    Buffer,
    Conditional,
    Copy,
    Executable,
    Parameter,
    Result,
    Sequence,
    Thunk,
    While,
)
from hotplate.plan.races import check_races
from hotplate.plan.storage import Storage, aligned, pack
from hotplate.plan.thunks import KernelUse, Scope, Timeline, source_of

POOLED_CONSTANT_BYTES = 4096
"""Constants up to this size share one allocation."""


def plan(module: Module, kernels: Mapping[Op, KernelUse]) -> Executable:
    """An executable that lacks only its code."""
    entry, flow = module.entry, analyse(module.entry)
    timeline = Timeline(kernels, module.partitions)
    allocations = [Allocation("parameter", value.size, value.space) for value in flow.parameters]
    arguments = [timeline.new(value.size, value.space) for value in flow.parameters]
    for number, argument in enumerate(arguments):
        argument.allocation = number

    donors = _choose_donors(module, flow)
    places, homes = {}, []
    for i, value in enumerate(flow.results):
        if i in donors:
            places[i] = arguments[donors[i]]
        else:
            places[i] = timeline.new(value.size, value.space, source_of(value.op))
            places[i].allocation = len(allocations)
            allocations.append(Allocation("result", value.size, value.space))
        homes.append(donors.get(i, len(allocations) - 1))
    donated = set(donors.values())
    main = Scope(timeline, flow, arguments, donated).finish(places)

    _place_constants(timeline.constants, allocations)
    kept = [storage for storage in timeline.storages if storage.merged is None]
    _place_temporaries([storage for storage in kept if storage.allocation is None], allocations)
    position = {storage: i for i, storage in enumerate(kept)}
    parameter_shardings = _shardings(module, "parameter_shardings", len(entry.parameters))
    result_shardings = _shardings(module, "result_shardings", len(entry.results))
    executable = Executable(
        name=module.name,
        parameters=tuple(
            Parameter(op.array, i in donated, parameter_shardings[i])
            for i, op in enumerate(entry.parameters)
        ),
        results=tuple(map(Result, [op.array for op in entry.results], homes, result_shardings)),
        allocations=tuple(allocations),
        buffers=tuple([Buffer(s.allocation or 0, s.offset, s.size, s.source) for s in kept]),
        main=_renumber_all(main, [position[storage.find()] for storage in timeline.storages]),
        partitions=module.partitions,
        events=len(timeline.events),
    )
    check_races(executable)
    return executable


def _choose_donors(module: Module, flow: Flow) -> dict[int, int]:
    """For each result that takes a donated parameter's memory, that parameter."""
    donors: dict[int, int] = {}
    unmatched = {}
    for parameter, result in module.donated.items():
        value = flow.parameters[parameter]
        if result is not None and result not in donors and value.fits(flow.results[result]):
            donors[result] = parameter
        else:
            unmatched[value] = parameter
    for result, value in enumerate(flow.results):  # Best of all, the one that it is an update of.
        if result not in donors and value.root in unmatched and value.fits(value.root):
            donors[result] = unmatched.pop(value.root)
    by_size: dict[tuple[int, int], list[int]] = {}
    for value, parameter in reversed(unmatched.items()):
        by_size.setdefault((value.size, value.space), []).append(parameter)
    for result, value in enumerate(flow.results):
        if result not in donors and (candidates := by_size.get((value.size, value.space))):
            donors[result] = candidates.pop()
    return donors


def _shardings(module: Module, name: str, count: int) -> list[bytes | None]:
    if name not in module.attrs:
        return [None] * count
    return [sharding.serialize() for sharding in module.attrs[name]]


def _constant_bytes(op: Op) -> bytes:
    array, layout = op.attrs["value"].array, op.array.layout
    if not op.array.nbytes:
        return b""
    data: bytes = (array.transpose(layout[::-1]) if layout else array).tobytes()
    return data


def _place_constants(constants: Mapping[Op, Storage], allocations: list[Allocation]) -> None:
    pools: dict[int, dict[bytes, list[Storage]]] = {}
    for op, storage in constants.items():
        pools.setdefault(storage.space, {}).setdefault(_constant_bytes(op), []).append(storage)
    for space, pool in pools.items():
        small = [data for data in pool if len(data) <= POOLED_CONSTANT_BYTES]
        large = [[data] for data in pool if len(data) > POOLED_CONSTANT_BYTES]
        for group in filter(None, [small, *large]):
            offset = 0
            for data in group:
                for storage in pool[data]:
                    storage.allocation, storage.offset = len(allocations), offset
                offset += aligned(len(data))
            padded = [data.ljust(aligned(len(data)), b"\0") for data in group[:-1]]
            joined = b"".join([*padded, group[-1]])
            allocations.append(Allocation("constant", len(joined), space, joined))


def _place_temporaries(storages: Iterable[Storage], allocations: list[Allocation]) -> None:
    by_space: dict[int, list[Storage]] = {}
    for storage in storages:
        by_space.setdefault(storage.space, []).append(storage)
    for space, residents in by_space.items():
        for storage in residents:
            storage.allocation = len(allocations)
        allocations.append(Allocation("temporary", pack(residents), space))


def _renumber_all(sequence: Sequence, buffer: Many[int]) -> Sequence:
    return Sequence(tuple([_renumber(thunk, buffer) for thunk in sequence.thunks]))


def _renumber(thunk: Thunk, buffer: Many[int]) -> Thunk:
    """A thunk that names buffers in place of storages."""
    match thunk:
        case Copy(source, destination):
            return Copy(buffer[source], buffer[destination])
        case Sequence():
            return _renumber_all(thunk, buffer)
        case While(condition, predicate, body, trip_count, swaps):
            return While(
                _renumber_all(condition, buffer),
                buffer[predicate] if trip_count is None else predicate,
                _renumber_all(body, buffer),
                trip_count,
                tuple([(buffer[state], buffer[spare]) for state, spare in swaps]),
            )
        case Conditional(index, branches):
            return Conditional(buffer[index], tuple([_renumber_all(b, buffer) for b in branches]))
        case AsyncStart():
            return thunk._replace(body=_renumber_all(thunk.body, buffer))
        case AsyncDone():
            return thunk
    reads, writes = [buffer[n] for n in thunk.reads], [buffer[n] for n in thunk.writes]
    return thunk._replace(reads=tuple(reads), writes=tuple(writes))
