"""The shared tier: in a folder, behind a server that hangs or fails, and on S3."""

import contextlib
import json
import shutil
import socket
import subprocess
import threading
import time

import fsspec
import jax
import numpy as np
import pytest
from processes import run_python

from hotplate.cache import store


def run(factor):
    assert jax.jit(lambda x: x * factor - x)(np.float32([2])).item() == 2 * factor - 2
    store.finish()


def test_a_teammate_gets_modules_and_kernels_if_they_have_the_key(cache, tmp_path):
    def teammate(name, key, factor):
        cache.restart(cache_dir=tmp_path / name, shared_cache_key=key)
        run(factor)
        return cache.counts("kernels_compiled", "module_hits", "shared_hits")

    cache.restart(shared_cache=f"file://{tmp_path}/team", shared_cache_timeout=60)
    assert teammate("first", "secret", 3) == (1, 0, 0)
    assert teammate("second", "secret", 3) == (0, 1, 1)
    assert teammate("third", "secret", 4) == (0, 0, 1)
    assert teammate("stranger", "guess", 3) == (1, 0, 0)
    assert teammate("fourth", "secret", 3) == (1, 0, 0)  # The stranger's entries are not run.
    assert teammate("fifth", "secret", 3) == (0, 1, 1)
    shutil.rmtree(tmp_path / "team")
    assert teammate("second", "secret", 3) == (0, 1, 0)


@pytest.mark.parametrize("fault", ["hangs", "refuses"])
def test_compiling_goes_on_when_the_server_does_not_answer(cache, fault):
    released, requests = threading.Event(), []

    class Broken(fsspec.AbstractFileSystem):
        def cat_file(self, path, *_, **__):
            requests.append(path)
            if fault == "hangs":
                released.wait()
            raise ConnectionRefusedError

    fsspec.register_implementation(fault, Broken, clobber=True)
    url = f"{fault}://user:password@team"
    cache.restart(shared_cache=url, shared_cache_key="secret", shared_cache_timeout=0.2)
    with pytest.warns(UserWarning, match="without the shared cache") as caught:
        run(3)
        run(4)
    released.set()
    assert len(caught) == 1 and len(requests) <= 1 and "password" not in str(caught[0].message)


@pytest.mark.parametrize(
    ("url", "key", "message"),
    [("memory://team", "", "HOTPLATE_SHARED_CACHE_KEY"), ("nonsense://team", "secret", "nonsense")],
)
def test_a_tier_that_is_set_up_wrongly_is_one_warning(cache, url, key, message):
    cache.restart(shared_cache=url, shared_cache_key=key)
    with pytest.warns(UserWarning, match=message):
        run(3)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


@pytest.fixture
def s3(tmp_path):
    """The URL of an empty bucket on a SeaweedFS server of our own."""
    s3fs = pytest.importorskip("s3fs")
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed")
    parts = ("s3", "master", "volume", "filer")
    ports = dict(zip([f"{p}.port{grpc}" for p in parts for grpc in ("", ".grpc")], free_ports(8)))
    user = {"accessKey": "tester", "secretKey": "tester-secret"}
    identity = {"name": "tester", "credentials": [user], "actions": ["Admin"]}
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [
        "weed", "server", "-s3", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1",
        "-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=16",
        "-volume.max=32", "-volume.minFreeSpace=0", "-s3.config=s3.json", "-s3.port.iceberg=0",
        "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock",
        *(f"-{name}={port}" for name, port in ports.items()),
    ]  # fmt: skip
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with (tmp_path / "weed.log").open("w") as log:
        server = subprocess.Popen(command, cwd=tmp_path, stdout=log, stderr=log)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("AWS_ACCESS_KEY_ID", user["accessKey"])
            patch.setenv("AWS_SECRET_ACCESS_KEY", user["secretKey"])
            patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            patch.setenv("FSSPEC_S3_ENDPOINT_URL", endpoint)
            patch.setenv("no_proxy", "127.0.0.1")
            wait_for_bucket(s3fs.S3FileSystem(endpoint_url=endpoint), server, tmp_path / "weed.log")
            yield "s3://team/hotplate"
    finally:
        server.kill()
        server.wait()


def wait_for_bucket(filesystem, server, log):
    deadline = time.monotonic() + 180
    while True:
        try:
            filesystem.makedirs("team", exist_ok=True)
            filesystem.pipe("team/ready", bytes(4096))
            return
        except Exception:
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.3)


def test_two_machines_share_through_s3(s3, tmp_path):
    program = """
        import hotplate
        assert jax.jit(lambda x: jnp.sort(x * x))(np.float32([3, 1])).tolist() == [1, 9]
        if "second" in os.environ["HOTPLATE_CACHE_DIR"]:  # The first exits with uploads pending.
            counts = hotplate.cache_stats()
            print(counts["kernels_compiled"], counts["module_hits"], counts["shared_hits"])
    """
    printed = [
        run_python(
            program,
            HOTPLATE_CACHE_DIR=str(tmp_path / machine),
            HOTPLATE_SHARED_CACHE=s3,
            HOTPLATE_SHARED_CACHE_KEY="secret",
            HOTPLATE_SHARED_CACHE_TIMEOUT="60",
        )
        for machine in ("first", "second")
    ]
    assert printed == ["", "0 1 1"]
