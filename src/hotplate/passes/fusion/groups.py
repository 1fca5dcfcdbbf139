"""The future kernels of a computation, in an order that their dependences allow."""

from __future__ import annotations

import math
from collections.abc import Iterator

from hotplate.ir.graph import Op

NEIGHBOURHOOD = 48
"""How far apart groups may be and still merge. It keeps the pass linear, and an edit local."""


class Group:
    """Operations that become one kernel or, with `rows` of zero, one operation that stays."""

    __slots__ = (
        "alone",
        "consumers",
        "members",
        "merged",
        "overwritten",
        "place",
        "rows",
        "widest",
    )

    def __init__(self, place: int, rows: int, widest: int) -> None:
        self.place = place
        """Its position, counted from the end of the computation."""
        self.rows = rows
        self.widest = widest
        """The most elements in any array that is computed row by row."""
        self.members: set[Op] = set()
        self.overwritten: set[Op] = set()
        self.alone = not rows
        """Whether it must not merge with other groups."""
        self.consumers: dict[Group, int] = {}
        """The limit of the edges to each group that reads this one, or zero if none may be cut."""
        self.merged: Group | None = None

    def current(self) -> Group:
        group = self
        while group.merged is not None:
            group = group.merged
        return group

    def feed(self, consumer: Group, limit: int) -> None:
        earlier = self.consumers.get(consumer, limit)
        self.consumers[consumer] = math.gcd(earlier, limit) if earlier and limit else 0

    def readers(self) -> dict[Group, int]:
        if any(consumer.merged for consumer in self.consumers):
            stale, self.consumers = self.consumers, {}
            for consumer, limit in stale.items():
                if consumer.current() is not self:
                    self.feed(consumer.current(), limit)
        return self.consumers


class Order:
    """Groups from the last to the first."""

    def __init__(self) -> None:
        self._places: list[Group | None] = []

    def prepend(self, rows: int, widest: int) -> Group:
        group = Group(len(self._places), rows, widest)
        self._places.append(group)
        return group

    def __iter__(self) -> Iterator[Group]:
        return (group for group in reversed(self._places) if group is not None)

    def merge(self, early: Group, late: Group) -> bool:
        """Makes two groups one, unless some third lies on a path between them."""
        if early.place - late.place > NEIGHBOURHOOD:
            return False
        reached = set(early.readers())
        before: list[Group] = []
        after: list[Group] = []
        for group in reversed(self._places[late.place + 1 : early.place]):
            if group in reached:
                if late in group.readers():
                    return False
                reached.update(group.consumers)
                after.append(group)
            elif group is not None:
                before.append(group)
        window: list[Group | None] = [*before, early, *after]
        window += [None] * (early.place - late.place + 1 - len(window))
        for place, group in zip(range(early.place, -1, -1), window):
            self._places[place] = group
            if group is not None:
                group.place = place
        late.merged = early
        early.members |= late.members
        early.overwritten |= late.overwritten
        for consumer, limit in late.readers().items():
            early.feed(consumer, limit)
        return True
