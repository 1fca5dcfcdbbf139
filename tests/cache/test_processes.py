"""What a second process finds, JAX's own persistent cache, and clearing."""

import json

from processes import run_python
from sampling import FULL

SQUARE = """
    import hotplate
    assert jax.jit(lambda x: x * x + 1)(np.float32([3])).item() == 10
    heavy = ("llvmlite", "scipy", "triton", "typer")
    assert not [name for name in sys.modules if name.startswith(heavy)]
    print(*map(hotplate.cache_stats().get, ("module_hits", "modules_compiled")))
"""


def test_a_second_process_loads_the_executable_and_compiles_nothing(tmp_path):
    default_folder = {"HOTPLATE_CACHE_DIR": None, "XDG_CACHE_HOME": str(tmp_path)}
    assert [run_python(SQUARE, **default_folder) for _ in range(2)] == ["0 1", "1 0"]
    assert list((tmp_path / "hotplate").rglob("*.module"))


def test_our_entries_in_jaxs_cache_are_bound_to_their_keys_and_heal(tmp_path):
    program = """
        import pathlib, warnings
        warnings.simplefilter("error")
        folder, hits = pathlib.Path(jax.config.jax_compilation_cache_dir), []
        jax.monitoring.register_event_listener(lambda name, **_: hits.append("cache_hits" in name))

        def run(device, *addends):
            jax.clear_caches()
            hits.clear()
            x = jax.device_put(np.float32(1), device)
            assert [jax.jit(lambda x: x + n)(x).item() - 1 for n in addends] == list(addends)
            print(sum(hits))

        run(jax.devices("cpu")[0], 1)
        theirs = {path: path.read_bytes() for path in folder.glob("*-cache")}
        run(jax.devices()[0], 1, 2, 2)
        first, second = set(folder.glob("*-cache")) - set(theirs)
        for damage in (second.read_bytes(), first.read_bytes()[:-1], b""):
            first.write_bytes(damage)
            run(jax.devices()[0], 1, 2)
            run(jax.devices()[0], 1, 2)
        run(jax.devices("cpu")[0], 1)
        assert all(path.read_bytes() == data for path, data in theirs.items())
    """
    printed = run_python(
        program,
        JAX_COMPILATION_CACHE_DIR=str(tmp_path),
        JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
        JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES="all",
        XLA_FLAGS=f"--xla_gpu_kernel_cache_file={tmp_path}/kernels",
    )
    assert printed.split() == ["0", "1", *["1", "2"] * 3, "1"]


def test_clearing_releases_executables_but_not_those_still_held():
    program = f"""
        import gc, json
        backend, x = jax.devices()[0].client, np.ones((1, 8), np.float32)
        held = jax.jit(lambda x: x * 3).lower(x).compile()
        f = jax.jit(lambda x: x - 2)
        f(x)
        assert len(backend.live_executables()) == 2
        f.clear_cache()
        f = jax.jit(lambda x: jnp.sort(x[0, 0] - jnp.arange(2.0**22))[0])
        f(x).block_until_ready()
        assert jax.devices()[0].memory_stats()["pool_bytes"] >= 2**24
        f.clear_cache()
        gc.collect()
        assert jax.devices()[0].memory_stats()["pool_bytes"] < 2**20
        levels, per_round = [], {1000 if FULL else 40}
        for start in range(0, 5 * per_round, per_round):
            for k in range(start, start + per_round):
                table = np.full(2**14, k, np.float32) + np.arange(2**14, dtype=np.float32)
                transform = jax.jit if k % 5 else jax.pmap
                assert np.asarray(transform(lambda x: x.sum() + table)(x)).flat[0] == k + 8
                if k % 40 == 39:
                    jax.clear_caches()
            gc.collect()
            assert len(backend.live_executables()) == 1
            pages = int(open("/proc/self/statm").read().split()[1])
            mappings = len(open("/proc/self/maps").readlines())
            levels.append((pages * os.sysconf("SC_PAGESIZE"), mappings))
        assert np.asarray(held(x))[0, 0] == 3
        print(json.dumps(levels))
    """
    _, (early_bytes, early_maps), *_, (late_bytes, late_maps) = json.loads(
        run_python(program, HOTPLATE_CACHE_SIZE="20MB")
    )
    assert late_bytes - early_bytes < 24 * 2**20 and late_maps - early_maps < 50
