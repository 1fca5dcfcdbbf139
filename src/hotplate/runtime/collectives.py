"""Encodes collectives for csrc/thunks/collectives.c, as a list of transfers for each partition."""

from __future__ import annotations

import ctypes
from enum import IntEnum
from itertools import accumulate

from hotplate.plan.executable import Collective
from hotplate.plan.routes import routes
from hotplate.runtime.device import RemoteDevice
from hotplate.runtime.encoding import Record, Site, encode, numbers

_IN_THIS_PROCESS = -1


class Action(IntEnum):
    SEND = 0
    RECEIVE = 1
    KEEP = 2
    ZERO = 3


@encode.register(Collective)
def _collective(thunk: Collective, site: Site) -> Record:
    if thunk.opcode == "partition-id":
        return Record(thunk, "partition-id", thunk.writes)
    remote = {p: each for p, each in enumerate(site.assignment) if isinstance(each, RemoteDevice)}
    ranks = {partition: each.network.ranks[each.process] for partition, each in remote.items()}
    size, all_routes = routes(thunk)
    transfers: list[list[tuple[int, ...]]] = [[] for _ in site.assignment]

    def add(partition: int, action: Action, peer: int, offsets: tuple[int, int]) -> None:
        if partition not in remote:
            transfers[partition].append((action, peer, ranks.get(peer, _IN_THIS_PROCESS), *offsets))

    for source, source_chunk, target, target_chunk in all_routes:
        offsets = source_chunk * size, target_chunk * size
        if source == target:
            add(target, Action.KEEP, source, offsets)
        else:
            add(source, Action.SEND, target, offsets)
            add(target, Action.RECEIVE, source, offsets)
    for partition in set(range(len(transfers))) - {route.target for route in all_routes}:
        add(partition, Action.ZERO, partition, (0, 0))

    # Sorted by action, a partition offers its data before it spends time on its own chunk.
    flat = [number for own in transfers for transfer in sorted(own) for number in transfer]
    payload = numbers(size, len(transfers), *accumulate(map(len, transfers), initial=0), *flat)
    network = next((ctypes.addressof(each.network.table) for each in remote.values()), 0)
    return Record(thunk, "exchange", thunk.reads + thunk.writes, payload, network)
