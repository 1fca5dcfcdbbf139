"""Loop nests as vector code: `scheduling` chooses the loops, and `kernel` writes them."""

from hotplate.backends.cpu.nest.kernel import emit
from hotplate.backends.cpu.nest.scheduling import schedule
from hotplate.backends.cpu.nest.variants import candidates

__all__ = ["candidates", "emit", "schedule"]
