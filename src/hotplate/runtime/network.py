"""The other processes of a job, reached through MPI.

Open MPI and MPICH have different ABIs, so the library and its handles are taken from mpi4py when
the program runs. The C core sends and receives through the `Table` that is filled in here.
"""

from __future__ import annotations

import atexit
import ctypes
import sys
from typing import Any

from hotplate.runtime.errors import RuntimeFailure, Status

_FUNCTIONS = ("Isend", "Irecv", "Test", "Iprobe", "Cancel")
_FAREWELL_TAG = 0


class Table(ctypes.Structure):
    """`Network` in csrc/thunks/network.h."""

    _fields_ = (
        ("functions", ctypes.c_void_p * len(_FUNCTIONS)),
        ("comm", ctypes.c_size_t),
        ("byte_type", ctypes.c_size_t),
        ("is_broken", ctypes.c_int64),
    )


class Network:
    """Joins the job. Every process must do so, and all then know how many devices each has."""

    def __init__(self, process: int, processes: int, devices: int) -> None:
        self._mpi = mpi = _load_mpi(processes)
        self._comm = mpi.COMM_WORLD.Dup()
        members = self._comm.allgather((process, devices))
        self.ranks = {member: rank for rank, (member, _) in enumerate(members)}
        """MPI's number for each of JAX's processes."""
        self.device_counts: list[int] = [count for _, count in sorted(members)]
        library = ctypes.CDLL(mpi.__file__)
        functions = [ctypes.cast(library[f"MPI_{name}"], ctypes.c_void_p) for name in _FUNCTIONS]
        self.table = Table(tuple(functions), self._comm.handle, mpi.BYTE.handle)
        atexit.register(self._leave)

    def _leave(self) -> None:
        """Runs before JAX's and MPI's goodbyes, which would wait for a peer that waits for us."""
        if self._mpi.Is_finalized():
            return
        if self.table.is_broken or (hasattr(sys, "last_value") and not hasattr(sys, "ps1")):
            sys.stdout.flush()
            sys.stderr.flush()
            self._comm.Abort(1)
        peers = [rank for rank in range(self._comm.size) if rank != self._comm.rank]
        farewells = [self._comm.Isend(b"", peer, _FAREWELL_TAG) for peer in peers]
        farewells += [self._comm.Irecv(bytearray(), peer, _FAREWELL_TAG) for peer in peers]
        self._mpi.Request.Waitall(farewells)


def _load_mpi(processes: int) -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError, OSError) as error:
        raise RuntimeFailure(
            Status.FAILED_PRECONDITION,
            "hotplate needs MPI to run on several processes. Install hotplate's `mpi` extra "
            "(mpi4py) and Open MPI or MPICH, such as Debian's openmpi-bin or conda-forge's mpich. "
            f"Importing mpi4py gave: {error}",
        ) from None
    if MPI.COMM_WORLD.size != processes:
        raise RuntimeFailure(
            Status.FAILED_PRECONDITION,
            f"jax.distributed has {processes} processes, but MPI has {MPI.COMM_WORLD.size}. Start "
            f"the program with `mpirun -n {processes} python ...`, using the mpirun of the MPI "
            "library that mpi4py loads.",
        )
    if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
        raise RuntimeFailure(
            Status.FAILED_PRECONDITION,
            "hotplate needs MPI to be initialised with MPI_THREAD_MULTIPLE.",
        )
    return MPI
