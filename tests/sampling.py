"""`make test` runs seeded samples of the long checks, and `make test-full` runs them whole."""

import os
import random

FULL = os.environ.get("HOTPLATE_FULL_TESTS") == "1"


def sample(cases, count):
    """All the cases in a full run, and the same `count` of them in every other."""
    cases = list(cases)
    return cases if FULL or len(cases) <= count else random.Random(0).sample(cases, count)
