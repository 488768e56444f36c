"""A lock that lets only one job at a time write an output."""

import os
import platform
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hpcembed.runtime.errors import InputError
from hpcembed.runtime.locks import FileLock
from hpcembed.runtime.slurm.jobs import get_job_id
from hpcembed.storage.atomic import find_temporary_files

_LOCK_TIMEOUT_SECONDS = 3  # lets a job that is terminating release the lock
_STALE_AFTER_SECONDS = 3600  # without locks, a more recent temporary file may be in use


@contextmanager
def lock_output(path: Path) -> Iterator[None]:
    """Lock `path` against other jobs, and remove the temporary files that killed jobs left.

    Writing the lock file also proves that the directory is writable, which permissions do not.
    """
    target = path.resolve()
    lock = _make_lock(target)
    job_id = get_job_id()
    restart_count = os.environ.get("SLURM_RESTART_COUNT", 0)
    owner = f"Slurm job {job_id}, restart {restart_count}," if job_id else f"process {os.getpid()}"
    with ExitStack() as stack:
        stack.callback(lock.release)
        try:
            # A file server may keep a failed node's lock long after its job is requeued.
            previous_owner = lock.read_owner()
            is_same_job = previous_owner.startswith(f"Slurm job {job_id}, ")
            if is_same_job and not previous_owner.startswith(owner):
                lock.path.unlink(missing_ok=True)
            if not lock.acquire(_LOCK_TIMEOUT_SECONDS):
                current_owner = lock.read_owner() or "a job"
                raise InputError(f"cannot write {path}: {current_owner} is writing it")
            _remove_temporary_files(target, include_recent=lock.is_enforced or is_same_job)
            lock.write_owner(f"{owner} on {platform.node()}")
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from error
        yield


def get_lock_owner(path: Path) -> str:
    """Return the job that is writing `path`, or was when it was killed, or an empty string."""
    return _make_lock(path.resolve()).read_owner()


def _remove_temporary_files(target: Path, include_recent: bool) -> None:
    for path in find_temporary_files(target):
        with suppress(FileNotFoundError):
            if include_recent or time.time() - path.stat().st_mtime > _STALE_AFTER_SECONDS:
                path.unlink()


def _make_lock(target: Path) -> FileLock:
    return FileLock(target.with_name(f".{target.name}.claimed.lock"))
