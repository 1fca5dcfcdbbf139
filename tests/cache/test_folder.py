"""The local tier: eviction, healing, trust, and writers that fail or are killed."""

import errno
import fcntl
import os
import subprocess
import sys

import pytest
from sampling import FULL

from hotplate.cache.folder import BLOCK_BYTES, Folder, UntrustedFolderError
from hotplate.cache.keys import make_key

KEYS = [make_key("kernel", str(n)) for n in range(64)]


def kept(folder):
    return {entry.key for entry in folder.entries()}


def failing(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


def test_the_least_recently_used_entries_go_first(tmp_path):
    folder = Folder(tmp_path, 10 * BLOCK_BYTES)
    for key in KEYS[:30]:
        folder.put({key: b"code"})
        folder.touch(KEYS[:1])
        assert len(kept(folder)) <= 10
    assert {KEYS[0], *KEYS[23:30]} <= kept(folder)


def test_an_entry_larger_than_the_cache_evicts_nothing(tmp_path):
    folder = Folder(tmp_path, 4 * BLOCK_BYTES)
    folder.put({KEYS[0]: b"code"})
    folder.put({KEYS[1]: bytes(5 * BLOCK_BYTES)})
    assert kept(folder) == {KEYS[0]}


def test_a_full_folder_is_seldom_listed(tmp_path, monkeypatch):
    entries = 100_000 if FULL else 1000
    folder, listings = Folder(tmp_path, entries * BLOCK_BYTES), []
    monkeypatch.setattr(folder, "entries", lambda: listings.append(1) or Folder.entries(folder))
    for start in range(0, 2 * entries, 10):
        folder.put({make_key("kernel", str(n)): b"code" for n in range(start, start + 10)})
    assert len(listings) < 25 and 0.8 * entries < len(kept(folder)) <= entries


def make_folder(path, _):
    os.unlink(path)
    os.makedirs(f"{path}/inside")


def make_pipe(path, _):
    os.unlink(path)
    os.mkfifo(path)


def rewrite(change):
    def damage(path, other):
        with open(path, "rb") as file, open(other, "rb") as another:
            data = change(file.read(), another.read())
        with open(path, "wb") as file:
            file.write(data)

    return damage


DAMAGE = {
    "empty": rewrite(lambda data, _: b""),
    "truncated": rewrite(lambda data, _: data[:-1]),
    "flipped": rewrite(lambda data, _: data[:-1] + bytes([data[-1] ^ 1])),
    "swapped": rewrite(lambda _, other: other),
    "folder": make_folder,
    "pipe": make_pipe,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_entry_or_counter_is_a_miss_and_is_replaced(tmp_path, damage):
    folder = Folder(tmp_path, 2**30)
    folder.put({KEYS[0]: b"first", KEYS[1]: b"second"})
    for key in (KEYS[0], "usage"):
        DAMAGE[damage](folder.file_of(key), folder.file_of(KEYS[1]))
        assert folder.get(key) is None
    folder.put({KEYS[0]: b"first"})
    assert (folder.get(KEYS[0]), int(folder.get("usage"))) == (b"first", 2 * BLOCK_BYTES)


def test_a_file_in_place_of_a_subfolder_is_replaced(tmp_path):
    (tmp_path / "v1").write_text("not a folder")
    folder = Folder(tmp_path, 2**30)
    folder.put({KEYS[0]: b"code"})
    assert folder.get(KEYS[0]) == b"code"


def test_a_full_disk_leaves_nothing_behind(tmp_path, monkeypatch):
    folder = Folder(tmp_path, 2**30)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "write", failing(errno.ENOSPC))
        folder.put({KEYS[0]: b"code"})
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_child_forked_during_a_write_does_not_keep_the_lock(tmp_path, monkeypatch):
    flock, inherited = fcntl.flock, []

    def lock_and_share(descriptor, operation):
        flock(descriptor, operation)
        inherited.append(os.dup(descriptor))  # What a fork does to it.

    monkeypatch.setattr(fcntl, "flock", lock_and_share)
    Folder(tmp_path, 2**30).put({KEYS[0]: b"code"})
    another = os.open(tmp_path, os.O_RDONLY)
    flock(another, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Raises if the lock is held.
    assert inherited
    for descriptor in (another, *inherited):
        os.close(descriptor)


def test_a_file_system_without_locks_works(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", failing(errno.ENOLCK))
    folder = Folder(tmp_path, 4 * BLOCK_BYTES)
    for key in KEYS[:9]:
        folder.put({key: b"code"})
    assert KEYS[8] in kept(folder) and len(kept(folder)) <= 4


WRITER = """
import sys
from hotplate.cache.folder import Folder
from hotplate.cache.keys import make_key

folder = Folder(sys.argv[1], 2**21)
for n in range(int(sys.argv[2])):
    key = make_key("kernel", str(n % 50))
    assert folder.get(key) in (None, key.encode() * 2000)
    folder.put({key: key.encode() * 2000})
    if n == 20:
        print(flush=True)
"""


def test_many_writers_and_a_kill(tmp_path):
    victim, *others = (
        subprocess.Popen([sys.executable, "-c", WRITER, tmp_path, n], stdout=subprocess.PIPE)
        for n in ("100000", "100", "100")
    )
    victim.stdout.readline()
    victim.kill()
    for writer in (victim, *others):
        writer.communicate()
    assert [writer.returncode for writer in others] == [0, 0]
    folder = Folder(tmp_path, 2**21)
    assert kept(folder) and all(folder.get(key) == key.encode() * 2000 for key in kept(folder))


def test_only_old_unfinished_files_are_swept_up(tmp_path):
    folder = Folder(tmp_path, 2**30)
    folder.put({KEYS[0]: b"code"})
    old, new, theirs = tmp_path / "v1/a.partial", tmp_path / "v1/b.partial", tmp_path / "notes"
    for path in (old, new, theirs):
        path.touch()
    os.utime(old, (0, 0))
    folder.prune(0)
    assert (old.exists(), new.exists(), kept(folder)) == (False, True, set())
    folder.clear()
    assert list(tmp_path.iterdir()) == [theirs]


def test_entries_are_private_and_an_open_folder_is_refused(tmp_path):
    folder = Folder(tmp_path / "cache", 2**30)
    folder.put({KEYS[0]: b"code"})
    assert not any(path.stat().st_mode & 0o077 for path in tmp_path.rglob("*"))
    os.chmod(folder.path, 0o777)
    with pytest.raises(UntrustedFolderError, match="HOTPLATE_CACHE_TRUSTED"):
        Folder(folder.path, 2**30)
    assert Folder(folder.path, 2**30, trusted=True).get(KEYS[0]) == b"code"
