"""`hotplate cache`, and bundles."""

import json
import zipfile

import jax
import numpy as np
import pytest
from typer.testing import CliRunner

from hotplate import compiler
from hotplate.cli.app import app
from hotplate.cli.errors import CommandError


def command(*words, status=0):
    result = CliRunner().invoke(app, ["cache", *map(str, words)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def entries():
    held = json.loads(command("stats", "--json"))
    return held["kernel"]["entries"], held["module"]["entries"]


@pytest.fixture
def run(cache):
    def run():
        assert jax.jit(lambda x: x * x - x)(np.float32([3])).item() == 6
        return cache.counts("kernels_compiled", "module_hits")

    run()
    return run


def test_stats_verify_prune_and_clear(cache, run):
    assert entries() == (1, 1) and str(cache.folder) in command("stats")
    assert "2 entries are sound" in command("verify")
    cache.files("*.module")[0].write_bytes(b"")
    assert "1 were damaged" in command("verify", status=1)
    assert run() == (0, 0) and entries() == (1, 1)
    assert "removed 0" in command("prune")
    assert "removed 2" in command("prune", "--size", "0")
    with pytest.raises(CommandError, match="500MB"):
        command("prune", "--size", "lots")
    run()
    assert "removed 2" in command("clear") and not cache.files()


@pytest.mark.parametrize("release", ["same", "later"])
def test_a_bundle_warms_an_empty_cache(cache, run, tmp_path, monkeypatch, release):
    assert "exported 2 entries" in command("export", tmp_path / "bundle")
    cache.restart(cache_dir=tmp_path / "elsewhere")
    if release == "later":
        monkeypatch.setattr(compiler, "platform_version", lambda *_: "hotplate 99")
    printed = command("import", tmp_path / "bundle")
    assert f"compiled {int(release == 'later')} programs" in printed
    cache.restart()
    assert run() == (0, 1)


def test_bad_bundles_are_refused(run, tmp_path):
    path = tmp_path / "bundle"
    command("export", path)
    with zipfile.ZipFile(path, "a") as bundle:
        bundle.writestr("../notes.kernel", b"")
        bundle.writestr(f"{'0' * 40}.kernel", bundle.read(bundle.namelist()[1]))
    printed = command("import", path, status=1)
    assert "not a cache entry" in printed and "is damaged" in printed and entries() == (1, 1)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(CommandError, match="not a cache bundle"):
        command("import", path)
    with zipfile.ZipFile(path, "w") as bundle:
        bundle.writestr("manifest.json", '{"format": 2, "platform": ""}')
    with pytest.raises(CommandError, match="format 2"):
        command("import", path)
    with pytest.raises(CommandError, match="cannot write"):
        command("export", tmp_path / "missing" / "bundle")
