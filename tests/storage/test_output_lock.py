"""The lock that gives one job exclusive access to an output path."""

import errno
import fcntl
import os

import pytest
from support import datasets
from support.interrupts import interrupt_after_rounds

from hpcembed import InputError, Word2Vec
from hpcembed.storage import output_lock
from hpcembed.storage.atomic import write_atomically
from hpcembed.storage.output_lock import lock_output


def test_lock_removes_only_stale_temporary_files_of_its_output(tmp_path):
    retained_names = {"x.h5", ".x.h5.notes", ".x.h5.bak.0a1b2c3d.part", ".y.h5.0a1b2c3d.part"}
    stale_names = {".x.h5.0a1b2c3d.part", ".x.h5.0a1b2c3d.part2", ".x.h5.claimed.lock"}
    for name in retained_names | stale_names:
        (tmp_path / name).touch()
    with lock_output(tmp_path / "x.h5"):
        pass
    assert {path.name for path in tmp_path.iterdir()} == retained_names


def test_only_a_restart_of_the_same_slurm_job_breaks_its_lock(tmp_path, monkeypatch):
    monkeypatch.setattr(output_lock, "_LOCK_TIMEOUT_SECONDS", 0)

    def lock_as_job(job_id, restart_count):
        monkeypatch.setenv("SLURM_JOB_ID", str(job_id))
        monkeypatch.setenv("SLURM_RESTART_COUNT", str(restart_count))
        return lock_output(tmp_path / "x.h5")

    with lock_as_job(12, restart_count=0):
        for job_id, restart_count in ((12, 0), (1, 1)):
            with (
                pytest.raises(InputError, match="Slurm job 12, restart 0, on"),
                lock_as_job(job_id, restart_count),
            ):
                pass
        with lock_as_job(12, restart_count=1):
            assert "restart 1" in (tmp_path / ".x.h5.claimed.lock").read_text()


def test_lock_names_the_array_task_and_not_the_array(tmp_path, monkeypatch):
    for name, value in {"JOB_ID": "12", "ARRAY_JOB_ID": "12", "ARRAY_TASK_ID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    with lock_output(tmp_path / "x.h5"):
        assert output_lock.get_lock_owner(tmp_path / "x.h5").startswith("Slurm job 12_0, ")


@pytest.fixture(params=[errno.ENOSYS, 524], ids=["lustre", "dvs"])
def no_locks(request, monkeypatch):
    def raise_error(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", raise_error)


def test_output_is_written_on_file_system_without_locks(tmp_path, no_locks):
    with interrupt_after_rounds(1):
        Word2Vec(checkpoint=tmp_path / "x.h5").fit(datasets.make_topic_sentences())
    assert [path.name for path in tmp_path.iterdir()] == ["x.h5"]


def test_second_job_without_locks_does_not_disturb_a_write(tmp_path, no_locks):
    path = tmp_path / "x.txt"
    with lock_output(path), write_atomically(path) as first_path:
        first_path.write_text("first job")
        with lock_output(path), write_atomically(path) as second_path:
            second_path.write_text("second job")
    assert path.read_text() == "first job"
    assert list(tmp_path.iterdir()) == [path]


def test_old_temporary_file_is_removed_without_locks(tmp_path, no_locks):
    temporary_path = tmp_path / ".x.h5.0a1b2c3d.part"
    temporary_path.touch()
    os.utime(temporary_path, (0, 0))
    with lock_output(tmp_path / "x.h5"):
        assert not temporary_path.exists()


def test_slurm_job_removes_its_old_temporary_file_without_locks(tmp_path, monkeypatch, no_locks):
    monkeypatch.setenv("SLURM_JOB_ID", "12")
    temporary_path = tmp_path / ".x.h5.0a1b2c3d.part"
    with lock_output(tmp_path / "x.h5"):
        temporary_path.touch()
        with lock_output(tmp_path / "x.h5"):
            assert not temporary_path.exists()
