"""Runs a program in a process of its own, for what can be seen only from outside."""

import os
import subprocess
import sys
import textwrap

PRELUDE = "import os, signal, sys, threading, time\nimport jax, jax.numpy as jnp, numpy as np\n"


def run_python(program, status=0, **variables):
    """What the program printed. It starts with JAX imported, on one hotplate device."""
    environment = os.environ | {"JAX_PLATFORMS": "hotplate", "JAX_NUM_CPU_DEVICES": "1"} | variables
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(program)],
        env={name: value for name, value in environment.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout.strip()
