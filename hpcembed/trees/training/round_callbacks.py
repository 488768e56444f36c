"""The functions that `fit` calls after each round."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.distributed.user_errors import allgather_user_errors
from hpcembed.runtime.errors import InputError
from hpcembed.runtime.training.callbacks import Callback, TrainingState


class RoundReport(NamedTuple):
    """The results of one boosting round. They are equal on all ranks."""

    round: int  # counted from 1, without the rounds of `init`
    loss: float  # on the training rows
    scores: dict[str, float]  # on the validation sets, named as in `history_.metrics`


# Returns True to stop training.
type RoundFunction = Callable[[RoundReport], Any]


def parse_round_functions(callbacks: Any) -> list[RoundFunction]:
    """Return the functions in the `callbacks` argument of `fit`."""
    if callbacks is None:
        return []
    functions = list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]
    for function in functions:
        if not callable(function) or isinstance(function, type):
            raise InputError(
                f"callbacks must be functions that take a round's report, not {function!r:.200}"
            )
    return functions


class RoundFunctionCallback(Callback):
    """Calls this rank's functions, and finishes training if one on any rank returns True.

    Construction is collective. The ranks may have different functions, or none.
    """

    def __init__(self, functions: Sequence[RoundFunction], context: ExecutionContext) -> None:
        self._functions = functions
        self._context = context
        self._is_enabled = any(context.communicator.allgather(bool(functions)))

    def after_iteration(self, state: TrainingState) -> bool:
        """Collective."""
        if not self._is_enabled:
            return False
        round_number = int(state.completed_iterations)
        loss_sum, term_count = state.loss_sums[-1].tolist()
        with allgather_user_errors(self._context.communicator):
            results = [
                function(RoundReport(round_number, loss_sum / term_count, dict(state.scores)))
                for function in self._functions
            ]
        # Other true values, such as the result of `file.write`, are returned by accident.
        requests_stop = any(result is True or result is np.True_ for result in results)
        is_stopped = any(self._context.communicator.allgather(requests_stop))
        if is_stopped:
            self._context.log_info(f"a callback stopped training after round {round_number}")
        return is_stopped
