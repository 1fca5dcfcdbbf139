"""The static check that streams are ordered."""

import pytest

from hotplate.plan.executable import (
    AsyncDone,
    AsyncStart,
    Buffer,
    Conditional,
    Copy,
    Executable,
    Sequence,
    While,
)
from hotplate.plan.races import RaceError, check_races

# A to D lie apart in one allocation; OVER_A shares half of A, and ELSEWHERE only its offsets.
A, B, C, D, OVER_A, ELSEWHERE = range(6)
BUFFERS = (*(Buffer(0, offset, 64) for offset in (0, 128, 192, 256, 32)), Buffer(1, 0, 64))


def start(event, stream, source, destination):
    return AsyncStart(event, stream, Sequence((Copy(source, destination),)))


def loop(*body, swaps=()):
    return While(Sequence(()), -1, Sequence(body), 2, swaps)


def branch(*body):
    return Conditional(D, (Sequence(body), Sequence(())))


def check(thunks):
    check_races(Executable("f", (), (), (), BUFFERS, Sequence(tuple(thunks)), events=2))


OUT, DONE = start(0, 1, A, B), AsyncDone(0)

ORDERED = {
    "both read": [OUT, Copy(A, C), DONE],
    "after the wait": [OUT, DONE, Copy(B, A)],
    "another allocation": [OUT, Copy(C, ELSEWHERE), DONE],
    "one stream": [OUT, start(1, 1, B, C), AsyncDone(1), Copy(C, A)],
    "inside a loop": [loop(OUT, DONE, swaps=((A, B),))],
    "across a loop": [OUT, loop(Copy(C, D)), DONE],
}
RACING = {
    "the source is written": [OUT, Copy(C, A), DONE],
    "the destination is read": [OUT, Copy(B, C), DONE],
    "the destination is written": [OUT, Copy(C, B), DONE],
    "the source's memory is reused": [OUT, Copy(C, OVER_A), DONE],
    "two side streams": [OUT, start(1, 2, B, C), AsyncDone(1), DONE],
    "another stream's event": [OUT, start(1, 2, C, D), AsyncDone(1), Copy(B, C), DONE],
    "an earlier event": [OUT, start(1, 1, C, D), DONE, Copy(D, A), AsyncDone(1)],
    "no wait": [OUT],
    "into the next trip": [loop(OUT), DONE],
    "a loop's body": [OUT, loop(Copy(C, A)), DONE],
    "a loop's swap": [OUT, loop(swaps=((A, C),)), DONE],
    "a branch's index": [start(0, 1, A, D), branch(), DONE],
    "only one branch waits": [OUT, branch(DONE), Copy(B, C), DONE],
    "an event used twice": [OUT, start(0, 2, C, D), DONE],
}


@pytest.mark.parametrize("case", ORDERED)
def test_ordered_plans_pass(case):
    check(ORDERED[case])


@pytest.mark.parametrize("case", RACING)
def test_races_are_refused(case):
    with pytest.raises(RaceError):
        check(RACING[case])
