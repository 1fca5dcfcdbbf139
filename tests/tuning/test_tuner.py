"""The autotuner. Times are made up wherever the outcome would depend on them."""

import json
import math
import os
import subprocess
import sys

import hlo
import pytest

from hotplate import compiler, runtime
from hotplate.backends.cpu.backend import CpuBackend
from hotplate.backends.cpu.products.records import Header, Placement
from hotplate.cache.store import store_for
from hotplate.codegen import lower_fusions
from hotplate.ir.errors import CompileError
from hotplate.plan.executable import Kernel, walk
from hotplate.report import Report
from hotplate.settings import Settings
from hotplate.targets.cpu import BASELINE, NEON, host_target
from hotplate.tuning import search
from hotplate.tuning.results import Results
from hotplate.tuning.trial import Trials

HOST = host_target()
PROGRAMS = {
    "product": """a = f32[48,96] parameter(0) b = f32[96,64] parameter(1)
        ROOT d = f32[48,64] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}""",
    "convolution": """x = f32[2,9,9,8] parameter(0) w = f32[3,3,8,24] parameter(1)
        ROOT y = f32[2,7,7,24] convolution(x, w), dim_labels=b01f_01io->b01f, window={size=3x3}""",
    "reduction": """x = f32[70,1000] parameter(0) zero = f32[] constant(0)
        ROOT y = f32[70] reduce(x, zero), dimensions={1}, to_apply=add_f32""",
}


def only_fusion(program):
    settings = Settings()
    module = compiler.optimise(hlo.module(program), HOST, settings, Report(settings))
    ((fusion, call),) = lower_fusions(module, HOST, False).items()
    return fusion, call


@pytest.fixture
def timed(monkeypatch):
    """Replaces the clock: each candidate takes half as long as the one before."""
    order = []

    def medians(trials, executables, flush, seconds):
        order.extend(each for each in executables if all(each is not seen for seen in order))
        return [0.5 ** [id(seen) for seen in order].index(id(each)) for each in executables]

    monkeypatch.setattr(search, "medians", medians)
    monkeypatch.setattr(search, "session", search.Session())
    return order


class Planted(CpuBackend):
    """Has schedules that skip half the depth, write a row too early, and write to an operand."""

    def launches(self, call, schedule=None):
        if not isinstance(schedule, str):
            return super().launches(call, schedule)
        launches = super().launches(call)
        words = memoryview(bytearray(launches.steps[0].constants)).cast("q")
        output = words[Header._fields.index("arrays")] + 2 * len(Placement._fields)
        if schedule == "wrong":
            words[Header._fields.index("depth")] //= 2
        elif schedule == "outside":
            words[output + Placement._fields.index("offset")] -= 256
        else:
            words[output + Placement._fields.index("argument")] = 0
        return launches._replace(steps=(launches.steps[0]._replace(constants=words.tobytes()),))


def test_wrong_and_stray_candidates_are_rejected_however_fast(timed):
    fusion, call = only_fusion(PROGRAMS["product"])
    backend = Planted(HOST, strict=False)
    default, honest = backend.candidates(call)[:2]
    trials = Trials(fusion, call, backend, runtime.default_devices()[0], {})
    candidates = [default, honest, "wrong", "outside", "operand"]
    outcome = search.search(fusion, trials, candidates, math.inf)
    assert outcome.schedule == honest
    assert "elements differ" in outcome.rejected["wrong"]
    assert outcome.rejected["outside"] == "it wrote outside argument 2"
    assert outcome.rejected["operand"] == "it overwrote operand 0"


def code_and_constants(program, settings):
    executable = compiler.compile_module(hlo.module(program), HOST, settings)
    constants = [each.constants for each in walk(executable.main) if isinstance(each, Kernel)]
    return executable.code, constants


@pytest.mark.parametrize("name", PROGRAMS)
def test_results_are_used_by_later_compiles_which_time_nothing(name, timed, tmp_path):
    program, cache = PROGRAMS[name], str(tmp_path / "cache")
    plain, tuning = Settings(cache_dir=cache), Settings(cache_dir=cache, autotune=True)
    untuned = code_and_constants(program, plain)
    assert not timed
    tuned = code_and_constants(program, tuning)
    (outcome,) = search.session.outcomes
    assert outcome.timed > 1
    assert not outcome.rejected
    assert tuned != untuned
    timed.clear()
    assert code_and_constants(program, tuning) == code_and_constants(program, plain) == tuned
    assert not timed
    hlo.check_runs(program, cache_dir=cache)


def test_a_gain_within_noise_keeps_the_default(monkeypatch):
    def medians(trials, executables, flush, seconds):
        return [1 - 0.01 * i for i in range(len(executables))]

    monkeypatch.setattr(search, "medians", medians)
    fusion, call = only_fusion(PROGRAMS["product"])
    backend = CpuBackend(HOST, strict=False)
    trials = Trials(fusion, call, backend, runtime.default_devices()[0], {})
    outcome = search.search(fusion, trials, backend.candidates(call)[:3], math.inf)
    assert backend.launches(call, outcome.schedule) == backend.launches(call)


def test_no_budget_tunes_nothing(timed, tmp_path):
    settings = Settings(cache_dir=str(tmp_path / "cache"), autotune=True, autotune_budget=0)
    code_and_constants(PROGRAMS["product"], settings)
    assert (timed, search.session.skipped) == ([], 1)


def test_results_of_another_format_schedule_or_device_are_ignored(tmp_path):
    fusion, call = only_fusion(PROGRAMS["product"])
    store, backend = store_for(Settings(cache_dir=str(tmp_path / "cache"))), CpuBackend(HOST, False)
    results, chosen = Results(store, backend, HOST, False), backend.candidates(call)[1]
    key, calls = results.key(fusion, call), {fusion: call}
    results.save(key, chosen, 1.0, 2.0)
    assert results.schedules(calls) == {fusion: chosen}
    assert Results(store, backend, BASELINE if HOST is NEON else NEON, False).schedules(calls) == {}
    record = json.loads(store.get([key])[key])
    for damaged in ({**record, "format": 0}, {**record, "schedule": "Schedule()"}, [], None):
        store.put({key: json.dumps(damaged).encode()})
        assert results.schedules(calls) == {}


def test_another_machine_cannot_be_tuned_for():
    other = BASELINE if HOST is NEON else NEON
    with pytest.raises(CompileError, match=f"cannot tune for {other.name}"):
        compiler.compile_module(hlo.module(PROGRAMS["product"]), other, Settings(autotune=True))


def test_command_tunes_a_script_once(tmp_path):
    script = tmp_path / "model.py"
    script.write_text(
        "import sys, jax, numpy as np\n"
        "x = np.ones((int(sys.argv[1]), 64), 'f4')\n"
        "print(jax.jit(lambda x: x @ x.T)(x)[0, 0])\n"
    )
    environment = {**os.environ, "HOTPLATE_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, "-m", "hotplate.cli", "tune", "--budget", "0.1", script, "40"]
    first, second = (
        subprocess.run(command, env=environment, check=True, capture_output=True, text=True).stdout
        for _ in range(2)
    )
    assert first.startswith("64.0\n")
    assert "1 kernels tuned" in first
    assert "1 already known; 0 candidates timed" in second
