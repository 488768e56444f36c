"""What a forked process, such as a multiprocessing or gunicorn worker, has inherited."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass


@dataclass
class _ForkState:
    is_forked: bool = False
    # GNU OpenMP's threads do not survive a fork, and Numba terminates a child that needs them.
    is_openmp_unusable: bool = False


fork_state = _ForkState()


def _record_fork() -> None:
    fork_state.is_forked = True
    if numba := sys.modules.get("numba"):
        with suppress(ValueError):  # the parent had not started a threading layer
            fork_state.is_openmp_unusable = numba.threading_layer() == "omp"


os.register_at_fork(after_in_child=_record_fork)
