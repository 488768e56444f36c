"""Detection of the directories in which this process would store compiled kernels."""

from pathlib import Path

from hpcembed.runtime.compilation import cupy_cache, jit, numba_cache


def find_cache_directories() -> dict[str, Path | None]:
    """Return the directory of "Numba" and of "CuPy", or None if a test write fails everywhere.

    Numba has one directory for each source directory. The result is that of `jit.py`.
    """
    caches = {
        "Numba": numba_cache.SharedCache(jit.jit_serial).entries,
        "CuPy": cupy_cache.SharedCache().entries,
    }
    return {compiler: cache.find_writable_directory() for compiler, cache in caches.items()}
