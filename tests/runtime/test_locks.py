"""Lock files, on file systems with and without locks."""

import errno
import fcntl
import os

import pytest

from hpcembed.runtime.locks import FileLock


def inject_flock_error(monkeypatch, error_number):
    def raise_error(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(fcntl, "flock", raise_error)


def test_lock_excludes_others_until_it_is_released(tmp_path):
    first, second = FileLock(tmp_path / "lock"), FileLock(tmp_path / "lock")
    assert [first.acquire(), second.acquire()] == [True, False]
    assert [first.is_enforced, second.is_enforced] == [True, False]
    first.release()
    assert second.acquire()
    assert [first.is_enforced, second.is_enforced] == [False, True]
    second.release()


@pytest.mark.parametrize(
    "error_number", [524, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL, errno.EIO]
)
def test_other_error_than_contention_means_no_locks(tmp_path, monkeypatch, error_number):
    inject_flock_error(monkeypatch, error_number)
    lock = FileLock(tmp_path / "lock")
    assert lock.acquire()
    assert not lock.is_enforced
    lock.release()
    assert not lock.path.exists()


@pytest.mark.parametrize("error_number", [errno.EAGAIN, errno.EACCES])
def test_contention_is_not_mistaken_for_no_locks(tmp_path, monkeypatch, error_number):
    inject_flock_error(monkeypatch, error_number)
    assert not FileLock(tmp_path / "lock").acquire()


def test_lock_on_an_unlinked_file_is_not_acquired(tmp_path, monkeypatch):
    lock = FileLock(tmp_path / "lock")
    monkeypatch.setattr(fcntl, "flock", lambda *_: lock.path.unlink())
    assert not lock.acquire()


def test_release_tolerates_a_stale_file_handle(tmp_path, monkeypatch):
    close = os.close

    def close_stale_file(descriptor):
        close(descriptor)
        raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))

    lock = FileLock(tmp_path / "lock")
    lock.acquire()
    with monkeypatch.context() as patch:
        patch.setattr(os, "close", close_stale_file)
        lock.release()
    assert not lock.is_enforced
