"""The steps that programs are made of. Each adds an operation, or a few that belong together."""

from fuzzing.programs import Scope
from fuzzing.steps import combining, control, elementwise, idioms, movement  # noqa: F401
from fuzzing.steps.growing import grow
from hotplate.ir.graph import Module
from hotplate.ir.rewriting import remove_dead_code


def random_program(seed):
    """A module, and the scope that knows the `Range` of each of its float values."""
    s = Scope(seed)
    s.source(s.dtypes[0], s.shape())
    grow(s, s.choice((2, 3, 4, 5, 6, 8, 12, 20)))
    entry = remove_dead_code(s.builder.build("main", s.results()))
    donated = dict.fromkeys(s.subset(range(len(entry.parameters)), s.choice((0, 0, 0.7))))
    return Module("fuzzed", entry, donated), s
