"""Jobs of two processes under mpirun, with all their traffic on the loopback interface."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from hotplate.runtime import RuntimeFailure
from hotplate.runtime.network import Network

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "distributed.py"
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}
JOIN = """
import os, sys
import jax, numpy as np
from mpi4py import MPI

rank = MPI.COMM_WORLD.rank
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(sys.argv[1], 2, 1 - rank, coordinator_bind_address=sys.argv[1])
total = jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")
assert [device.process_index for device in jax.devices()] == [0, 0, 1, 1]
assert [device.process_index for device in jax.local_devices()] == [1 - rank] * 2
assert np.asarray(total(np.arange(2) + 10 * rank)).tolist() == [22, 22]
print("joined", flush=True)
MPI.COMM_WORLD.Barrier()
"""

needs_mpi = pytest.mark.skipif(not shutil.which("mpirun"), reason="MPI is not installed")


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def python(*arguments, processes=None):
    launcher = ["mpirun", "-n", str(processes)] if processes else []
    environment = os.environ | OPEN_MPI | {"JAX_PLATFORMS": "hotplate", "MPIEXEC_TIMEOUT": "240"}
    command = [*launcher, sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, input="")


@pytest.mark.parametrize("processes", [None, pytest.param(2, marks=needs_mpi)])
def test_the_example_trains_as_on_one_device(processes):
    options = ["--coordinator", free_address(), "--only", "data", "tensor"] if processes else []
    run = python(EXAMPLE, "--layers", 1, "--steps", 3, *options, processes=processes)
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("on 4 of 4 devices") == (2 if processes else 3)


@needs_mpi
@pytest.mark.parametrize(
    ("ending", "complaint"),
    [
        ("os.kill(os.getpid(), 9)", "Killed"),
        ("sys.exit(0)", "exited while a collective waited for it"),
        ("raise ValueError('out of data')", "out of data"),
    ],
)
def test_the_job_ends_when_a_peer_does(ending, complaint):
    program = f"{JOIN}\nif rank == 0: {ending}\nnp.asarray(total(np.arange(2)))\nprint('went on')"
    run = python("-c", program, free_address(), processes=2)
    assert run.stdout.count("joined") == 2, run.stderr
    assert run.returncode != 0 and "went on" not in run.stdout
    assert complaint in run.stdout + run.stderr
    assert "time limit" not in run.stdout + run.stderr


def test_without_mpi_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(RuntimeFailure, match=r"`mpi` extra .* Open MPI or MPICH"):
        Network(process=0, processes=2, devices=1)


@needs_mpi
def test_the_wrong_number_of_processes_is_refused():
    run = python(
        "-c", "from hotplate.runtime.network import Network; Network(0, 2, 1)", processes=1
    )
    assert run.returncode != 0 and "mpirun -n 2" in run.stderr
