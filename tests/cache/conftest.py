import pytest

import hotplate
from hotplate import settings
from hotplate.cache import store


class Cache:
    """An empty cache, which this process's compiles use."""

    def __init__(self, folder, monkeypatch):
        self.folder, self._monkeypatch = folder, monkeypatch
        self.restart(cache_dir=folder)

    def restart(self, **changes):
        """Forget what is in memory, as a new process would, and change some settings."""
        self._before = hotplate.cache_stats()
        for name, value in changes.items():
            self._monkeypatch.setenv(f"HOTPLATE_{name.upper()}", str(value))
        self._monkeypatch.setattr(store, "_current", store._Current())
        settings.current.cache_clear()

    def counts(self, *names):
        """How much some counters have grown since they were last asked for."""
        before, self._before = self._before, hotplate.cache_stats()
        return tuple(self._before[name] - before[name] for name in names)

    def files(self, pattern="*"):
        store.flush()
        return sorted(path for path in self.folder.rglob(pattern) if path.is_file())


@pytest.fixture
def cache(tmp_path):
    with pytest.MonkeyPatch.context() as monkeypatch:
        yield Cache(tmp_path / "cache", monkeypatch)
        store.flush()
    settings.current.cache_clear()
