"""Lock files, which the operating system releases when their owner dies."""

import errno
import fcntl
import os
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from hpcembed.runtime.signals import temporary_paths

_POLL_INTERVAL_SECONDS = 0.05
# A file system that emulates flock with byte-range locks may report contention as EACCES.
_CONTENTION_ERRNOS = (errno.EWOULDBLOCK, errno.EACCES)
_UNLINKED_ERRNOS = (errno.ENOENT, errno.ESTALE)


class FileLock:
    """An advisory lock.

    Some cluster file systems have no locks, or only node-local ones, and there every process
    acquires the lock. So it may save work or give an early error, but safety must not rely on it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_enforced = False  # whether it is held and the file system accepted the flock call
        self._descriptor: int | None = None

    def acquire(self, timeout: float = 0) -> bool:
        """Return whether the lock was acquired within `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while not self._try_acquire():
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_INTERVAL_SECONDS)
        temporary_paths.add(self.path)
        return True

    def release(self) -> None:
        if self._descriptor is not None:
            temporary_paths.discard(self.path)
            # On NFS both calls can fail if a process on another node has unlinked the file.
            with suppress(OSError):
                self.path.unlink()
            with suppress(OSError):
                os.close(self._descriptor)
            self._descriptor, self.is_enforced = None, False

    def write_owner(self, description: str) -> None:
        assert self._descriptor is not None
        os.ftruncate(self._descriptor, 0)
        os.write(self._descriptor, description.encode())

    def read_owner(self) -> str:
        """Return the description that `write_owner` last stored, or an empty string."""
        with suppress(OSError):
            return self.path.read_text()
        return ""

    def _try_acquire(self) -> bool:
        with ExitStack() as cleanup:
            descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)
            cleanup.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                # Any other errno means no locks: ENOSYS on Lustre, ENOLCK on NFS, 524 on Cray DVS.
                if error.errno in _CONTENTION_ERRNOS:
                    return False
            else:
                if self._is_unlinked(descriptor):
                    return False
                self.is_enforced = True
            cleanup.pop_all()
        self._descriptor = descriptor
        return True

    def _is_unlinked(self, descriptor: int) -> bool:
        """Return whether the previous owner has unlinked the file since `descriptor` was opened."""
        try:
            return not os.path.samestat(os.fstat(descriptor), self.path.stat())
        except OSError as error:
            if error.errno in _UNLINKED_ERRNOS:
                return True
            raise
