"""The file system checks of `doctor`."""

import errno
import fcntl
import os

import pytest

from hpcembed.doctor.file_system import diagnose_directory
from hpcembed.runtime.context import open_context
from hpcembed.runtime.options import Options

CRAY_DVS_ERRNO = 524


@pytest.fixture
def context(comm):
    with open_context(Options(device="cpu"), comm) as execution_context:
        yield execution_context


def test_file_system_without_locks_is_reported(context, shared_directory, monkeypatch):
    def reject_lock(*_):
        raise OSError(CRAY_DVS_ERRNO, "Unknown error")

    monkeypatch.setattr(fcntl, "flock", reject_lock)
    report = diagnose_directory(shared_directory, context)
    assert report.locks.startswith("not supported") and not report.has_failed


def test_node_local_locks_are_reported(context, shared_directory, monkeypatch):
    if context.communicator.rank == 1:
        monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    assert diagnose_directory(shared_directory, context).locks.startswith("not enforced on ")


def test_unwritable_directory_fails_only_if_it_was_requested(
    context, shared_directory, monkeypatch
):
    monkeypatch.chdir(shared_directory)
    monkeypatch.setattr(os, "access", lambda *_: False)
    default, requested = (diagnose_directory(path, context) for path in (None, shared_directory))
    assert default.parallel_write.startswith("not tested: ") and not default.has_failed
    assert "no permission" in requested.parallel_write and requested.has_failed


def test_write_error_on_one_rank_fails_even_in_the_working_directory(
    context, shared_directory, monkeypatch
):
    def fail_to_write(*_):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.chdir(shared_directory)
    if context.communicator.rank == 1:
        monkeypatch.setattr(os, "fsync", fail_to_write)
    report = diagnose_directory(None, context)
    assert "Input/output error" in report.parallel_write and report.has_failed
