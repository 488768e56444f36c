"""Helpers that interrupt training at a specified round, and record each round's inputs."""

import itertools
import signal
from contextlib import contextmanager
from importlib import import_module
from typing import NamedTuple

import numpy as np
import pytest

from hpcembed import Stopped
from hpcembed.runtime.devices.base import to_host
from hpcembed.storage.checkpoints import CheckpointCallback


class RecordedRound(NamedTuple):
    """The inputs of one call of the embedding training kernel."""

    examples: np.ndarray
    learning_rates: tuple[float, float]  # at the start and at the end of the round
    vectors: np.ndarray  # before the round


@contextmanager
def interrupt_after_rounds(round_count, send_signal=True, signal_number=signal.SIGUSR1):
    """Raise a signal in round number `round_count`, and expect the block to raise Stopped.

    Pass `send_signal=False` on ranks that must stop because of another rank's signal.
    """
    original_get_requests = CheckpointCallback.get_requests
    round_numbers = itertools.count(1)

    def get_requests(self):
        if next(round_numbers) == round_count and send_signal:
            signal.raise_signal(signal_number)
        return original_get_requests(self)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Stopped) as exception_info:
        patch.setattr(CheckpointCallback, "get_requests", get_requests)
        yield
    assert exception_info.value.code == 75


@contextmanager
def record_rounds(device):
    """Yield a list to which each round of embedding training appends a RecordedRound."""
    rounds = []
    kernels = import_module(f"hpcembed.embedding.{device}.train")
    original_train_batch = kernels.train_batch

    def train_batch(model, examples, worker_count, rng_key, learning_rates, loss_totals):
        vectors = to_host(model.vectors).copy()
        rounds.append(RecordedRound(to_host(examples).copy(), learning_rates, vectors))
        original_train_batch(model, examples, worker_count, rng_key, learning_rates, loss_totals)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "train_batch", train_batch)
        yield rounds


def count_occurrences(rounds, key_count):
    """Return the number of times that each key occurs in the examples of recorded rounds."""
    batches = (recorded.examples.ravel() for recorded in rounds)
    examples = np.concatenate([np.empty(0, int), *batches])
    return np.bincount(examples[examples >= 0], minlength=key_count)
