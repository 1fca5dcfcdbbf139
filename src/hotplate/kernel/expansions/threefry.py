"""Threefry-2x32 with 20 rounds (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3")."""

from __future__ import annotations

from hotplate.kernel.expansions.terms import Term

_PARITY = 0x1BD11BDA
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def threefry(key0: Term, key1: Term, count0: Term, count1: Term) -> tuple[Term, Term]:
    keys = (key0, key1, key0 ^ key1 ^ _PARITY)
    x0, x1 = count0 + key0, count1 + key1
    for group in range(1, 6):
        for distance in _ROTATIONS[1 - group % 2]:
            x0 += x1
            x1 = (x1 << distance | x1 >> 32 - distance) ^ x0  # Every back end sees a rotate here.
        x0 += keys[group % 3]
        x1 += keys[(group + 1) % 3] + group
    return x0, x1
