"""Every test runs with hotplate as the default platform, XLA beside it, and a private cache."""

import atexit
import os
import shutil
import tempfile

_cache = tempfile.mkdtemp(prefix="hotplate-tests-")
atexit.register(shutil.rmtree, _cache, ignore_errors=True)
os.environ.update(JAX_PLATFORMS="hotplate,cpu", JAX_NUM_CPU_DEVICES="8", HOTPLATE_CACHE_DIR=_cache)
os.environ["XDG_CACHE_HOME"] = _cache  # For tests that make their own `Settings`.
