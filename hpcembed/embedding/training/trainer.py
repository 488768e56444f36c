"""The embedding trainer. An epoch consists of rounds, and a round of batches of examples."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from hpcembed.embedding.kernels import load_train_kernels
from hpcembed.embedding.options import EmbeddingOptions
from hpcembed.embedding.training.model import EmbeddingModel, choose_worker_count
from hpcembed.embedding.training.setup import TrainingSetup
from hpcembed.embedding.training.structs import (
    LearningRateRange,
    LossTotals,
    allocate_loss_totals,
    read_loss_totals,
)
from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import Array
from hpcembed.runtime.training.callbacks import Callback, TrainingState
from hpcembed.runtime.training.loop import run_rounds
from hpcembed.runtime.training.progress import ProgressSpec

DIVERGENCE_THRESHOLD = 3 * math.log(2)  # an uninformed model has a loss of log 2 per pair
# The first index of `derive_rng_key`, which separates the independent random streams.
SAMPLING_STREAM = 0
TRAINING_STREAM = 1
_INITIAL_LOSS_EXAMPLES_PER_RANK = 1 << 18
_PHASE_GROUPS = {"sampling": ["sample"], "computing": ["train"], "merging": ["merge", "exchange"]}


class RoundSpan(NamedTuple):
    """A round's epoch, and the fractions of that epoch at which the round starts and stops."""

    epoch: int
    start: Fraction
    stop: Fraction


@dataclass(frozen=True)
class TrainingSchedule:
    """The rounds, learning rates and random keys of a run."""

    epochs: int
    rounds_per_epoch: int
    initial_learning_rate: float
    final_learning_rate: float
    seed: int

    @classmethod
    def from_options(cls, options: EmbeddingOptions, setup: TrainingSetup) -> "TrainingSchedule":
        """Return the schedule that `options` request, with the defaults of `setup`."""
        rounds_per_epoch = setup.store.choose_rounds_per_epoch(
            setup.examples_per_epoch, options.rounds_per_epoch
        )
        initial_rate = options.learning_rate or setup.default_learning_rate
        final_rate = min(options.min_learning_rate, initial_rate)
        return cls(options.epochs, rounds_per_epoch, initial_rate, final_rate, options.seed)

    def get_round_span(
        self, round_index: int, completed_epochs: Fraction = Fraction(0)
    ) -> RoundSpan:
        """Return the part of a round that lies after `completed_epochs`.

        A checkpoint from another rank count can lie within a round of this schedule.
        """
        epoch, index_in_epoch = divmod(round_index, self.rounds_per_epoch)
        start = max(Fraction(index_in_epoch, self.rounds_per_epoch), completed_epochs - epoch)
        return RoundSpan(epoch, start, Fraction(index_in_epoch + 1, self.rounds_per_epoch))

    def compute_learning_rate(self, completed_epochs: Fraction | float) -> float:
        total_change = self.final_learning_rate - self.initial_learning_rate
        return self.initial_learning_rate + total_change * float(completed_epochs) / self.epochs

    def derive_rng_key(self, *indices: int) -> int:
        """Return a 63-bit key that depends only on the seed and `indices`."""
        return int(np.random.default_rng([self.seed, *indices]).integers(2**63))


class EmbeddingTrainer:
    """Draws batches from a setup's example source and trains its parameter store on them."""

    def __init__(
        self, setup: TrainingSetup, schedule: TrainingSchedule, context: ExecutionContext
    ) -> None:
        self._setup = setup
        self._schedule = schedule
        self._context = context
        self._kernels = load_train_kernels(context.device)

    def run_epochs(
        self, state: TrainingState, callbacks: Sequence[Callback], has_warm_start: bool
    ) -> None:
        """Collective. Train the epochs that `state` has not completed, then synchronize."""
        setup, schedule = self._setup, self._schedule
        with self._context.timings.measure_phase("prepare"):
            for model in setup.models:
                self._kernels.compute_max_workers(model)  # compiles the CUDA kernel in this phase
        loss_limit = DIVERGENCE_THRESHOLD
        if has_warm_start:  # its loss can be far above that of an uninformed model
            loss_limit = max(loss_limit, 2 * self._measure_initial_loss())
        progress = ProgressSpec(
            "epoch",
            schedule.epochs,
            schedule.rounds_per_epoch,
            setup.unit,
            setup.examples_per_epoch,
            _PHASE_GROUPS,
        )
        resumed_epochs = state.completed_iterations

        def run_round(round_index: int) -> LossTotals:
            span = schedule.get_round_span(round_index, resumed_epochs)
            loss_totals = self._train_round(round_index, span)
            if round_index + 1 == progress.round_count:
                setup.store.synchronize()
            return loss_totals

        with np.errstate(over="ignore", invalid="ignore"):  # divergence raises DivergedError
            run_rounds(self._context, progress, run_round, state, callbacks, loss_limit)

    def _measure_initial_loss(self) -> float:
        """Collective. Return the mean loss of a short round with a learning rate of zero."""
        communicator = self._context.communicator
        example_count = _INITIAL_LOSS_EXAMPLES_PER_RANK * communicator.size
        stop = min(
            Fraction(example_count, self._setup.examples_per_epoch),
            Fraction(1, self._schedule.rounds_per_epoch),
        )
        with self._context.timings.measure_phase("train"):
            local_totals = self._train_round(0, RoundSpan(0, Fraction(0), stop), rate_scale=0)
            loss_sum, pair_count = communicator.allreduce_sum(np.array(local_totals))
        return loss_sum / max(pair_count, 1)

    def _train_round(self, round_index: int, span: RoundSpan, rate_scale: float = 1) -> LossTotals:
        """Collective. Train on the examples in `span`, and return this rank's loss."""
        schedule, kernels, store = self._schedule, self._kernels, self._setup.store
        rank, device = self._context.communicator.rank, self._context.device
        span_length = span.stop - span.start
        loss_totals = allocate_loss_totals(device)
        launch_indices = itertools.count()

        def compute_rate(round_fraction: float) -> float:
            completed_epochs = span.epoch + span.start + span_length * round_fraction
            return rate_scale * schedule.compute_learning_rate(completed_epochs)

        def train_batch(model: EmbeddingModel, examples: Array, start: float, stop: float) -> None:
            learning_rates = LearningRateRange(compute_rate(start), compute_rate(stop))
            worker_count = choose_worker_count(len(examples), kernels.compute_max_workers(model))
            launch_index = next(launch_indices)
            rng_key = schedule.derive_rng_key(TRAINING_STREAM, rank, round_index, launch_index)
            kernels.train_batch(model, examples, worker_count, rng_key, learning_rates, loss_totals)

        local_example_count = math.ceil(self._setup.examples.example_count * span_length)
        batch_count = store.choose_batch_count(local_example_count)
        store.train_round(self._draw_batches(span, batch_count), batch_count, train_batch)
        return read_loss_totals(loss_totals, device)

    def _draw_batches(self, span: RoundSpan, batch_count: int) -> Iterator[Array]:
        batch_length = (span.stop - span.start) / batch_count
        for batch_index in range(batch_count):
            start = span.start + batch_index * batch_length
            with self._context.timings.measure_phase("sample"):
                rng_key = self._schedule.derive_rng_key(SAMPLING_STREAM, span.epoch)
                examples = self._setup.examples.draw_examples(rng_key, start, start + batch_length)
            yield examples
