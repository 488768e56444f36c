"""The loop of rounds that every training command runs."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from fractions import Fraction

import numpy as np

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.errors import DivergedError, Stopped
from hpcembed.runtime.training.callbacks import Callback, Requests, TrainingState
from hpcembed.runtime.training.progress import ProgressSpec, make_progress_callbacks


def run_rounds(
    context: ExecutionContext,
    spec: ProgressSpec,
    run_round: Callable[[int], Iterable[float]],
    state: TrainingState,
    callbacks: Sequence[Callback] = (),
    loss_limit: float = math.inf,
) -> None:
    """Collective. Run the rounds of `spec` that `state` has not completed, and update `state`.

    `run_round(index)` returns this rank's summed loss and the number of terms in that sum. A mean
    loss that is not below `loss_limit` raises DivergedError, and a stop request raises Stopped.
    Progress is reported by callbacks that run before those in `callbacks`.
    """
    communicator = context.communicator
    callbacks = [*make_progress_callbacks(spec, context), *callbacks]
    loss_sums = np.zeros((spec.iteration_count, 2))
    loss_sums[: len(state.loss_sums)] = state.loss_sums
    bytes_sent = np.zeros(spec.iteration_count, np.int64)
    bytes_sent[: len(state.bytes_sent)] = state.bytes_sent

    with ExitStack() as stack:
        for callback in callbacks:
            callback.before_training(state)
            stack.callback(callback.after_training)
        stack.enter_context(context.timings.measure_phase("train"))
        for index in range(spec.count_completed_rounds(state), spec.round_count):
            iteration = index // spec.rounds_per_iteration
            bytes_before = communicator.bytes_sent
            # The requests are packed into the loss allreduce to save a collective.
            message = np.array([*run_round(index), *_merge_requests(callbacks)], np.float64)
            loss, term_count, *request_counts = communicator.allreduce_sum(message).tolist()
            if term_count and not loss / term_count < loss_limit:
                raise DivergedError(
                    f"loss {loss / term_count:.3g} in {spec.iteration_name} {iteration + 1}"
                )

            loss_sums[iteration] += loss, term_count
            bytes_sent[iteration] += communicator.bytes_sent - bytes_before
            state.completed_iterations = Fraction(index + 1, spec.rounds_per_iteration)
            state.loss_sums = loss_sums[: iteration + 1]
            state.bytes_sent = bytes_sent[: iteration + 1]
            requests = Requests(*map(bool, request_counts))
            if _notify_callbacks(callbacks, state) or index + 1 == spec.round_count:
                return
            if any(requests):
                for callback in callbacks:
                    callback.handle_requests(state, requests)
            if requests.stop:
                raise Stopped


def _merge_requests(callbacks: Sequence[Callback]) -> Requests:
    checkpoint = stop = False
    for callback in callbacks:
        requests = callback.get_requests()
        checkpoint |= requests.checkpoint
        stop |= requests.stop
    return Requests(checkpoint, stop)


def _notify_callbacks(callbacks: Sequence[Callback], state: TrainingState) -> bool:
    """Run the hooks for the end of a round, and return whether a callback finished training."""
    for callback in callbacks:
        callback.after_round(state)
    if state.completed_iterations.denominator != 1:
        return False
    decisions = [callback.after_iteration(state) for callback in callbacks]  # no short circuit
    return any(decisions)
