from pathlib import Path

import jax
import pytest

from hotplate.settings import FIELDS, Settings, SettingsError, cgroup_quotas, from_environment


@pytest.mark.parametrize(
    ("text", "size"),
    [("0", 0), ("500MB", 500 * 10**6), ("2 GiB", 2**31), ("1.5k", 1500), (" ", 2 * 10**9)],
)
def test_sizes(text, size):
    assert from_environment({"HOTPLATE_CACHE_SIZE": text}).cache_size == size


@pytest.mark.parametrize(
    ("variable", "text", "message"),
    [
        ("CACHE_SIZE", "-1", "500MB"),
        ("CACHE_SIZE", "9" * 18 + "TB", "below 8 EiB"),
        ("THREADS", "0", "from 1 to"),
        ("STRICT", "ture", "Did you mean true"),
        ("SHARED_CACHE_TIMEOUT", "nan", "seconds"),
    ],
)
def test_a_bad_value_is_refused(variable, text, message):
    with pytest.raises(SettingsError, match=f"HOTPLATE_{variable} cannot be .*{message}"):
        from_environment({f"HOTPLATE_{variable}": text})


def test_a_misspelt_name_gets_the_nearest():
    with pytest.warns(UserWarning, match="Did you mean HOTPLATE_THREADS"):
        from_environment({"HOTPLATE_THREDS": "2"})
    lowered = jax.jit(lambda x: x + 1).lower(1.0)
    message = "No such compile option: 'hotplate_strikt'. Did you mean hotplate_strict"
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        lowered.compile({"hotplate_strikt": True})


def test_xlas_flags_and_options_are_accepted_and_mapped():
    flags = "--xla_gpu_enable_llvm_module_compilation_parallelism=true --xla_dump_to=here"
    assert from_environment({"XLA_FLAGS": flags}).dump_to == "here"
    options = {"xla_dump_to": "there", "xla_cpu_enable_fast_math": False, "hotplate_strict": True}
    assert Settings().with_options(options.items()) == Settings(dump_to="there", strict=True)


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("3:cpu:/job", {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 1024),
    ],
)
def test_the_cgroups_quota_limits_threads(tmp_path, membership, files, cores):
    for name, text in {**files, "cgroup": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert min(cgroup_quotas(str(tmp_path / "cgroup"), str(tmp_path))) == cores


def test_every_setting_is_in_the_manual():
    page = (Path(__file__).parents[1] / "docs" / "settings.md").read_text()
    assert not [name for name in FIELDS if f"`HOTPLATE_{name.upper()}`" not in page]
