from fractions import Fraction

import numpy as np
import pytest

from hpcembed import DivergedError, Stopped
from hpcembed.runtime.training.callbacks import Callback, Requests, TrainingState
from hpcembed.runtime.training.loop import run_rounds
from hpcembed.runtime.training.progress import ProgressSpec

SPEC = ProgressSpec("epoch", 2, 2, "words", 100)


class RecordingCallback(Callback):
    def __init__(self, requests=None, last_iteration=None):
        self.events = []
        self._requests = requests or Requests()
        self._last_iteration = last_iteration

    def before_training(self, state):
        self.events.append("begin")

    def get_requests(self):
        return self._requests

    def after_round(self, state):
        self.events.append(f"round {state.completed_iterations}")

    def after_iteration(self, state):
        self.events.append(f"iteration {state.completed_iterations}")
        return state.completed_iterations == self._last_iteration

    def handle_requests(self, state, requests):
        self.events.append(requests)

    def after_training(self):
        self.events.append("end")


def test_hooks_run_in_order_and_requests_reach_every_callback(context):
    requests = Requests(checkpoint=True)
    observer, state = RecordingCallback(), TrainingState()
    run_rounds(
        context, SPEC, lambda index: (index, 1), state, [observer, RecordingCallback(requests)]
    )
    assert observer.events == [
        "begin",
        *("round 1/2", requests),
        *("round 1", "iteration 1", requests),
        *("round 3/2", requests),
        *("round 2", "iteration 2"),  # the result follows, so there is no checkpoint
        "end",
    ]
    assert state.losses.tolist() == [0.5, 2.5]


def test_callback_finishes_training_after_all_callbacks_have_run(context):
    observer, state = RecordingCallback(), TrainingState()
    callbacks = [RecordingCallback(last_iteration=1), observer]
    run_rounds(context, SPEC, lambda _: (1, 1), state, callbacks)
    assert observer.events == ["begin", "round 1/2", "round 1", "iteration 1", "end"]
    assert state.losses.tolist() == [1]


def test_stop_request_interrupts_the_run_after_it_is_handled(context):
    requests = Requests(stop=True)
    callback = RecordingCallback(requests)
    with pytest.raises(Stopped):
        run_rounds(context, SPEC, lambda _: (1, 1), TrainingState(), [callback])
    assert callback.events == ["begin", "round 1/2", requests, "end"]


def test_resumed_state_runs_only_the_remaining_rounds(context):
    state = TrainingState(Fraction(3, 2), np.array([[8.0, 2], [5, 1]]), np.array([70, 30]))
    run_rounds(context, SPEC, lambda index: (index, 1), state)
    assert state.losses.tolist() == [4, 4]
    assert state.bytes_sent.tolist() == [70, 30]


def test_divergence_raises_and_releases_callbacks(context):
    observer = RecordingCallback()
    with pytest.raises(DivergedError, match="loss 2 in epoch 2"):
        run_rounds(context, SPEC, lambda index: (index, 1), TrainingState(), [observer], 1.5)
    assert observer.events[-2:] == ["iteration 1", "end"]
