"""Propagation of the exceptions that a user's function raises on some of the ranks."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager

from hpcembed.runtime.distributed.mpi import Communicator


@contextmanager
def allgather_user_errors(communicator: Communicator) -> Iterator[None]:
    """Collective. Raise any exception of the body on all ranks. The body must call no collectives.

    A rank that failed raises its own exception, and the others a copy of the lowest such rank's.
    """
    try:
        yield
    except BaseException as error:
        if not communicator.is_single_rank:
            communicator.allgather(_make_picklable(error, communicator.rank))
        raise
    for remote_error in communicator.allgather(None):
        if remote_error is not None:
            raise remote_error


def _make_picklable(error: BaseException, rank: int) -> BaseException:
    """Return `error`, or a RuntimeError that describes it if other ranks could not rebuild it."""
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"rank {rank} raised {type(error).__name__}: {error}")
    return error
