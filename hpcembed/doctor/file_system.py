"""Checks of the file system that a job's results are written to."""

import platform
import uuid
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.distributed.mpi import Communicator
from hpcembed.runtime.errors import InputError
from hpcembed.runtime.locks import FileLock
from hpcembed.storage.write_probe import check_parallel_write

_LOCK_CONSEQUENCE = "so a second job with the same output may not be refused"


@dataclass
class DirectoryReport:
    """The results for one directory. The field names are JSON keys."""

    path: str
    parallel_write: str
    locks: str = "not tested"
    has_failed: bool = False


def diagnose_directory(requested: Path | None, context: ExecutionContext) -> DirectoryReport:
    """Collective. Test the `requested` directory, or else the root's working directory."""
    communicator = context.communicator
    directory = communicator.bcast_from_root((requested or Path()).resolve)
    try:
        check_parallel_write(directory, context)
        return DirectoryReport(str(directory), "passed", _describe_locks(directory, communicator))
    except (InputError, OSError) as error:
        # Jobs need not write to the working directory, so it may be read-only or node-local.
        if requested is None and isinstance(error, InputError):
            return DirectoryReport(str(directory), f"not tested: {error}")
        return DirectoryReport(str(directory), f"FAILED: {error}", has_failed=True)


def _describe_locks(directory: Path, communicator: Communicator) -> str:
    """Collective. Return which ranks are excluded by a lock that the root holds in `directory`."""
    path = communicator.bcast_from_root(lambda: directory / f".{uuid.uuid4().hex}.lock")
    lock = FileLock(path)
    with ExitStack() as stack:
        stack.callback(lock.release)
        if not communicator.bcast_from_root(lambda: lock.acquire() and lock.is_enforced):
            return f"not supported, {_LOCK_CONSEQUENCE}"
        with communicator.allgather_errors():
            is_second_owner = not communicator.is_root and lock.acquire()
        hosts = communicator.allgather(platform.node() if is_second_owner else None)
    if host := next(filter(None, hosts), None):
        return f"not enforced on {host}, {_LOCK_CONSEQUENCE}"
    return "supported" if communicator.is_single_rank else "enforced on all ranks"
