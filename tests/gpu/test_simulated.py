"""Runs the tests for a card on each simulator, in a process that finds the stand-in driver."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from sampling import FULL
from simulators import machine

HERE = Path(__file__).parent


def run(command, variables):
    environment = os.environ | variables
    return subprocess.run(
        [sys.executable, *command], env=environment, capture_output=True, text=True
    )


@pytest.mark.timeout(3000)
@pytest.mark.parametrize("target", ["sm_90", "gfx942", *["sm_80", "gfx90a"] * FULL])
def test_on_a_simulated_card(target, stand_ins, tmp_path):
    variables = machine.environment(stand_ins, target)
    variables |= {"SIMULATOR_CARDS": "2", "SIMULATOR_LOG": str(tmp_path / "log")}
    files = [*HERE.glob("on_card_*.py"), HERE / "on_simulator_faults.py"]
    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'tests'}"]
    result = run(["-m", "pytest", *options, *sorted(files)], variables | {"HOTPLATE_THREADS": "1"})
    assert result.returncode == 0, result.stdout[-20000:] + result.stderr[-2000:]
    assert "skipped" not in result.stdout.splitlines()[-1]


def devices_report(stand_ins, **variables):
    result = run(
        ["-m", "hotplate.cli", "devices", "--json"],
        machine.environment(stand_ins, "sm_80") | variables,
    )
    return json.loads(result.stdout)


def test_both_vendors_cards_are_told_apart(stand_ins):
    nvidia, amd = devices_report(stand_ins, SIMULATOR_ARCHITECTURE="gfx1100")["present"]
    assert (nvidia["vendor"], nvidia["target"], nvidia["toolkit"]) == (
        "nvidia",
        "sm_80",
        "cuda 12.8",
    )
    assert (amd["vendor"], amd["target"], amd["warp_size"]) == ("amd", "gfx1100", 32)


def test_an_older_toolkit_is_recorded_and_an_unknown_card_is_named(stand_ins):
    report = devices_report(
        stand_ins,
        SIMULATOR_ARCHITECTURE="gfx942",
        SIMULATOR_CAPABILITY="75",
        SIMULATOR_VERSION="60140093",
    )
    assert [card["toolkit"] for card in report["present"]] == ["rocm 6.1"]
    assert "Simulated NVIDIA GPU is sm_75" in report["absent"]["cuda"]


def test_the_make_targets_learn_the_platform_or_that_there_is_none(stand_ins):
    command, variables = (
        ["-m", "hotplate.cli", "devices", "--platform"],
        machine.environment(stand_ins, "gfx942"),
    )
    assert run(command, variables).stdout == "rocm\n"
    refused = run(command, variables | {"SIMULATOR_CARDS": "0"})
    assert refused.returncode
    assert "this needs a GPU, but the CUDA driver finds no GPU" in refused.stderr


def test_jax_is_told_when_there_is_no_card(stand_ins):
    variables = machine.environment(stand_ins, "gfx942") | {"SIMULATOR_CARDS": "0"}
    result = run(["-c", "import jax; jax.devices()"], variables)
    assert "the HIP driver finds no GPU" in result.stderr.splitlines()[-1]
