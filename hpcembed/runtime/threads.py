"""Thread pools that use their creator's GPU, and helpers that keep their memory use bounded."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

_worker_initializer: ContextVar[Callable[[], None]] = ContextVar("worker_initializer")


@contextmanager
def initialize_workers_with(initializer: Callable[[], None]) -> Iterator[None]:
    """Make each thread of the pools that this block creates call `initializer` first."""
    token = _worker_initializer.set(initializer)
    try:
        yield
    finally:
        _worker_initializer.reset(token)


def create_thread_pool(threads: int) -> ThreadPoolExecutor:
    """Return a pool whose threads use the current device.

    Any other new thread creates a context on GPU 0 with its first CUDA call, which may even be
    a finalizer that the garbage collector runs.
    """
    initializer = _worker_initializer.get(lambda: None)

    def initialize_worker() -> None:
        _worker_initializer.set(initializer)  # for nested pools
        initializer()

    return ThreadPoolExecutor(threads, initializer=initialize_worker)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """Yield `function(item)` in order. Unlike `Executor.map`, prefetch only a few items."""
    with create_thread_pool(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def concatenate_in_threads(chunks: list[np.ndarray], threads: int) -> np.ndarray:
    """Concatenate into a C-ordered array, replacing each chunk in the list by a view to free it."""
    offsets = np.cumsum([0, *map(len, chunks)])
    result = np.empty((offsets[-1], *chunks[0].shape[1:]), chunks[0].dtype)

    def move_chunk(index: int) -> None:
        destination = result[offsets[index] : offsets[index + 1]]
        destination[...] = chunks[index]
        chunks[index] = destination

    deque(map_in_threads(move_chunk, range(len(chunks)), threads), maxlen=0)
    return result
