"""Allocation of temporary int32 arrays that spill to disk if they are too large for the host."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from hpcembed.runtime.devices.host_memory import guard_host_memory, is_memory_backed
from hpcembed.runtime.threads import concatenate_in_threads

_DTYPE = np.dtype(np.int32)
_ALLOCATION_STEP_BYTES = 1 << 22


@dataclass
class SpillAllocator:
    """Keeps arrays of up to `max_memory_bytes` in memory, and maps larger ones in `directory`."""

    max_memory_bytes: int
    directory: Path

    def allocate_array(self, length: int) -> np.ndarray:
        byte_count = _DTYPE.itemsize * length
        if byte_count <= self.max_memory_bytes:
            return np.empty(length, _DTYPE)
        with self._open_temporary_file() as file:
            # Without preallocation, a full disk would raise SIGBUS.
            step = _ALLOCATION_STEP_BYTES if is_memory_backed(self.directory) else byte_count
            for offset in self._guard_tmpfs(range(0, byte_count, step)):
                os.posix_fallocate(file.fileno(), offset, min(step, byte_count - offset))
            return np.asarray(np.memmap(file, _DTYPE))

    def concatenate_chunks(self, chunks: Iterable[np.ndarray], threads: int) -> np.ndarray:
        remaining_chunks = iter(chunks)
        buffered_chunks = [np.empty(0, _DTYPE)]
        buffered_bytes = 0
        for chunk in remaining_chunks:
            buffered_chunks.append(chunk)
            buffered_bytes += chunk.nbytes
            if buffered_bytes > self.max_memory_bytes:
                break
        else:
            return concatenate_in_threads(buffered_chunks, threads)
        with self._open_temporary_file() as file:
            while buffered_chunks:
                file.write(buffered_chunks.pop(0).data)
            for chunk in self._guard_tmpfs(remaining_chunks):
                file.write(chunk.data)
            file.flush()
            return np.asarray(np.memmap(file, _DTYPE))

    def _guard_tmpfs[Item](self, items: Iterable[Item]) -> Iterable[Item]:
        if not is_memory_backed(self.directory):
            return items
        return guard_host_memory(
            items,
            f"it spills to {self.directory}, which is a tmpfs and so uses memory too; put the "
            "checkpoint, or TMPDIR if there is none, on a disk",
        )

    @contextmanager
    def _open_temporary_file(self) -> Iterator[IO[bytes]]:
        """Open an unlinked file, which is freed with its last mapping even after a crash."""
        try:
            with tempfile.TemporaryFile(dir=self.directory) as file:
                yield file
        except OSError as error:
            raise OSError(f"cannot spill to {self.directory}: {error.strerror}") from error
