"""`hotplate run`, `compile` and `bench`, and the dumps that they read back."""

import json
import sys

import hlo
import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

from hotplate import compiler, runtime
from hotplate.cli import main
from hotplate.settings import Settings

PROGRAM = hlo.complete("""
  x = f32[4,20] parameter(0)
  y = f32[4,20] tanh(x)
  zero = f32[] constant(0)
  ROOT sum = f32[4] reduce(y, zero), dimensions={1}, to_apply=add_f32
""")


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that holds `p.hlo`. Gives its status and all it printed."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.hlo").write_text(PROGRAM)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["hotplate", *line.split()])
        with pytest.raises(SystemExit) as exit_:
            main()
        return exit_.value.code, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("reference", "name"), [("xla", "XLA:CPU"), ("evaluator", "the evaluator")]
)
def test_check_tells_right_from_wrong(command, monkeypatch, reference, name):
    status, output = command(f"run p.hlo --check --reference {reference}")
    assert (status, output.splitlines()[-1]) == (0, f"agrees with {name}")
    execute = runtime.execute
    monkeypatch.setattr(runtime, "execute", lambda *given: [x * 1.01 for x in execute(*given)])
    status, output = command(f"run p.hlo --check --reference {reference}")
    assert status == 1 and "result 0: 4 of 4 elements differ" in output
    assert command(f"run p.hlo --check --reference {reference} --tolerance 0.1")[0] == 0


def test_the_seed_chooses_the_inputs(command):
    assert command("run p.hlo") == command("run p.hlo --seed 0") != command("run p.hlo --seed 1")


@pytest.mark.parametrize("store", [np.array, np.asfortranarray, lambda x: x.astype(">f4")])
def test_inputs_and_outputs_are_npy_files(command, store):
    x = np.linspace(-1, 1, 80, dtype="f4").reshape(4, 20)
    np.save("x.npy", store(x))
    assert command("run p.hlo -i x.npy -o out")[0] == 0
    np.testing.assert_allclose(np.load("out/result_0.npy"), np.tanh(x).sum(1), rtol=1e-5)


def test_types_that_numpy_lacks_travel_as_bytes(command, tmp_path):
    (tmp_path / "p.hlo").write_text(hlo.complete("x = bf16[2] parameter(0) y = bf16[2] add(x, x)"))
    np.save("x.npy", np.array([1.5, -3], ml_dtypes.bfloat16))
    assert command("run p.hlo -i x.npy -o out") == (0, "result 0: bf16[2] 3, -6\n")
    assert command("run p.hlo -i out/result_0.npy") == (0, "result 0: bf16[2] 6, -12\n")


@pytest.mark.parametrize("form", ["text", "windows", "bytecode", "artifact", "hlo", "optimised"])
def test_every_form_of_a_jax_program(command, tmp_path, form):
    def f(x):
        return jax.lax.fori_loop(0, 3, lambda i, y: jnp.sin(y @ y.T) + i, x).T.sum(0)

    with jax.default_device(jax.devices("cpu")[0]):
        lowered = jax.jit(f).lower(jnp.ones((5, 5)))
        exported = jax.export.export(jax.jit(f), platforms=["cpu"])(jnp.ones((5, 5)))
    with (tmp_path / "f").open("wb") as file:
        if form == "bytecode":
            lowered.compiler_ir().operation.write_bytecode(file)
        elif form == "artifact":
            file.write(exported.mlir_module_serialized)
        elif form == "windows":
            file.write(
                f"// A remark\n{lowered.as_text()}".replace("\n", "\r\n").encode("utf-8-sig")
            )
        elif form == "optimised":
            file.write(lowered.compile().as_text().encode())
        else:
            file.write(lowered.as_text("hlo" if form == "hlo" else None).encode())
    np.save("x.npy", np.eye(5, dtype="f4"))
    status, output = command("run f --check -i x.npy -o out")
    assert status == 0, output
    np.testing.assert_allclose(np.load("out/result_0.npy"), f(jnp.eye(5)), rtol=1e-3)


@pytest.mark.parametrize("is_optimised", [False, True])
def test_library_calls_and_newer_operations(command, tmp_path, is_optimised):
    def f(x):
        return jnp.linalg.solve(x + 3 * jnp.eye(40), jnp.sinh(x)) + jax.lax.top_k(x, 1)[0]

    x = np.random.default_rng(0).uniform(0, 0.1, (40, 40)).astype("f4")
    with jax.default_device(jax.devices("cpu")[0]):
        lowered, expected = jax.jit(f).lower(x), f(x)
    text = lowered.compile().as_text() if is_optimised else lowered.as_text("hlo")
    (tmp_path / "f").write_text(text)
    np.save("x.npy", x)
    status, output = command("run f -i x.npy -o out")
    assert status == 0, output
    np.testing.assert_allclose(np.load("out/result_0.npy"), expected, rtol=1e-4)


def test_constants_that_a_dump_left_out_are_made_up(command, tmp_path):
    (tmp_path / "p.hlo").write_text(hlo.complete("c = f32[20]{0} constant({...})"))
    status, output = command("run p.hlo --check")
    assert status == 0 and "leaves out some constants" in output


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "bad:1:1: expected a computation, found the end"),
        (PROGRAM.replace("tanh(x)", "tanh(z)").encode(), "bad:4:22: z is not defined"),
        (PROGRAM.replace("tanh(x)", "tanhh(x)").encode(), "bad:4:17: hotplate does not know"),
        (b"HloModule m\n\xff", "bad:2:1: this is not UTF-8"),
        (b"module {\n  func.func @main() {\n    oops\n  }\n}", "bad:3:5: "),
        (b"module { }", "bad: "),
        (b"module attributes {a = " + b"[" * 100_000, "nested more than 256"),
        (b"ML\xefR\x00\x01", "bad: the program is not valid StableHLO"),
        (b"m { x = f32[1000000,1000000,1000] parameter(0) }", "llocate"),
        (b'm { x = f32[] custom-call(), custom_call_target="nothing" }', "nothing"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_bad_file_is_one_line(command, tmp_path, contents, message):
    (tmp_path / "bad").write_bytes(contents)
    status, output = command("run bad")
    assert status == 2 and message in output and output.count("\n") == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run missing.hlo", "No such file"),
        ("run p.hlo -i p.hlo", "p.hlo is not an array"),
        ("run p.hlo -i x.npy", "holds float64[4, 20], but the program takes float32[4, 20]"),
        ("run p.hlo -i x.npy -i x.npy", "takes 1 inputs, but 2"),
        ("compile p.hlo --target avx", "Did you mean avx2?"),
        ("compile p.hlo --passes simplfy", "simplify"),
        ("compile p.hlo --passes simplify --emit asm", "leave out --emit"),
        ("bench p.hlo --seconds nan", "--seconds is from 0"),
    ],
)
def test_a_bad_request_names_its_cause(command, line, message):
    np.save("x.npy", np.zeros((4, 20)))
    status, output = command(line)
    assert status == 2 and message in output


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", "fusion("),
        ("--emit buffers", "allocation 0: parameter, 320 bytes"),
        ("--emit thunks", "= nest_"),
        ("--emit source --target avx2", "<8 x float>"),
        ("--emit asm --target avx2", "ymm"),
        ("--emit asm --target neon", "fmla"),
        ("--emit source --target gfx942", "triton"),
    ],
)
def test_each_stage_is_printed(command, options, expected):
    if expected == "triton":
        pytest.importorskip("triton")
    status, output = command(f"compile p.hlo {options}")
    assert status == 0 and expected in output


def test_only_the_chosen_passes_run(command, tmp_path):
    program = "x = f32[2] parameter(0) y = f32[2] negate(x) z = f32[2] negate(y) e = f32[2] sine(z)"
    (tmp_path / "p.hlo").write_text(hlo.complete(program))
    assert hlo.opcodes(command("compile p.hlo --passes simplify")[1]) == {"sine": 1}


def test_every_dumped_stage_runs_to_the_same_result(command, tmp_path):
    program = """
        x = f32[40,30] parameter(0)  y = f32[40,40] dot(x, x), lhs_contracting_dims={1},
            rhs_contracting_dims={1}
        z = f32[40,40] tanh(y)  best = (f32[40,2], s32[40,2]) topk(z), k=2"""
    for folder in None, "dump":  # So every kernel is a cache hit.
        compiler.compile_module(hlo.module(program), settings=Settings(dump_to=folder))
    names = [path.name for path in (tmp_path / "dump").iterdir()]
    assert all(any(part in name for name in names) for part in ("buffers", "thunks", "kernel"))
    results = {command(f"run dump/{name}") for name in names if name.endswith(".hlo")}
    assert [status for status, _ in results] == [0]


def test_bench_reports_consistent_figures(command):
    status, output = command("bench p.hlo --json --kernels --flush both --against xla --seconds 0")
    report = json.loads(output)
    assert (status, report["flush"]) == (0, ["icache", "data"])
    for timing in report["hotplate"], report["xla"], *report["hotplate"]["kernels"]:
        assert timing["runs"] >= 5 and timing["roofline"] > 0
        assert timing["gbps"] * 1e9 * timing["median"] == pytest.approx(320 + 16)
    assert "of the roofline" in command("bench p.hlo --seconds 0")[1]
