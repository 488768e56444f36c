"""Pilot runs, which measure on held-out rows how long boosting can go on before it overfits."""

import math
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hpcembed.readers.tables.schema import Schema
from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import is_gpu_array, to_host
from hpcembed.runtime.devices.memory import MemoryBudget
from hpcembed.runtime.timings import Timings
from hpcembed.trees.data.dataset import Dataset
from hpcembed.trees.data.duplicate_rows import DistinctRows, find_distinct_rows
from hpcembed.trees.data.validation_split import count_units, sample_units
from hpcembed.trees.metrics.selection import select_metrics
from hpcembed.trees.model.boosted_model import BoostedModel
from hpcembed.trees.objectives.scaling import compute_value_range
from hpcembed.trees.options import TreeOptions
from hpcembed.trees.splitters.factory import make_splitters_for_dataset
from hpcembed.trees.training.booster import Booster
from hpcembed.trees.training.category_encoding import encode_categories
from hpcembed.trees.training.validation import Validator

_MAX_ROWS = 1 << 19  # pilot runs write no checkpoint, so their duration must be bounded
_HELD_OUT_FRACTION = 0.2
_MIN_HELD_OUT_UNITS = 1000  # over all splits
_MAX_SPLITS = 4
_MAX_GROUP_FRACTION = 0.25  # if a group has more of the rows, rows are sampled instead of groups
_RNG_STREAM = 3

# Rows with equal features are taken for copies if they are frequent and share their labels, unless
# the table has so few distinct rows or numerical features that new rows would repeat them too.
_MIN_COPY_FRACTION = 0.05
_MAX_CONFLICTS_PER_COPY = 0.01
_MIN_ORIGINAL_ROWS = 20
_MIN_NUMERICAL_FEATURES = 3

_EVALUATION_GROWTH = 1.25  # the ratio of the round counts at which the splits are evaluated
_MIN_ROUNDS = 16
_STOPPING_FACTOR = 1.7  # a run stops at this multiple of its best round count
_MIN_RELATIVE_IMPROVEMENT = 2e-4


class PilotResult(NamedTuple):
    """The best evaluation of a pilot run."""

    loss: float  # the mean over the splits of the objective's metric, negated if higher is better
    round_count: int


class Pilot:
    """Random splits of the training rows, on which to try options. Construction is collective."""

    def __init__(
        self,
        model: BoostedModel,
        dataset: Dataset,
        budget: MemoryBudget,
        options: TreeOptions,
        context: ExecutionContext,
    ) -> None:
        """`model` has an intercept and no trees, and `dataset` has no derived features."""
        communicator = context.communicator
        context = replace(context, timings=Timings(context.device))  # not the final run's phases
        budget = copy(budget)
        row_count = communicator.allreduce_count(len(dataset.labels))
        if row_count > _MAX_ROWS:
            is_sampled = _sample_rows(model, dataset, _MAX_ROWS / row_count, 0, options, context)
            dataset = _select_rows(dataset, is_sampled, budget, context)
        unit_count = count_units(len(dataset.labels), dataset.group_ids, communicator)
        split_count = math.ceil(_MIN_HELD_OUT_UNITS / (_HELD_OUT_FRACTION * unit_count))
        originals = _find_originals(dataset, model.schema, context)
        self._splits = []
        for number in range(1, 1 + min(split_count, _MAX_SPLITS)):
            if originals:
                rng = np.random.default_rng([options.seed, _RNG_STREAM, number])
                positions = (
                    rng.permutation(originals.feature_row_count) / originals.feature_row_count
                )
                is_held_out = positions[originals.indices] < _HELD_OUT_FRACTION
            else:
                is_held_out = _sample_rows(
                    model, dataset, _HELD_OUT_FRACTION, number, options, context
                )
            self._splits.append(_Split(model, dataset, is_held_out, budget, options, context))
        self.row_fraction = communicator.allreduce_count(self._splits[0].row_count) / row_count
        self._has_varying_labels = any(split.has_varying_labels for split in self._splits)
        self.column_count = len(self._splits[0].splitter_set.feature_map)

    def find_best_round(self, options: TreeOptions) -> PilotResult:
        """Collective. Train on all splits until they overfit, or for all rounds of `options`."""
        if not self._has_varying_labels:  # predicting that one label would improve forever
            return PilotResult(0.0, 1)
        options = _scale_thresholds(options, self.row_fraction)
        runs = [_Run(split, options) for split in self._splits]
        max_round_count = options.effective.rounds
        best = PilotResult(math.inf, _MIN_ROUNDS)
        round_count = 0
        while round_count < min(
            max_round_count, max(_MIN_ROUNDS, _STOPPING_FACTOR * best.round_count)
        ):
            round_count = min(int(round_count * _EVALUATION_GROWTH) + 2, max_round_count)
            loss = sum(run.evaluate_after(round_count) for run in runs) / len(runs)
            if loss + _MIN_RELATIVE_IMPROVEMENT * abs(loss) < best.loss:
                best = PilotResult(loss, round_count)
        return best


class _Split:
    """Binned training rows and held-out rows. Construction is collective."""

    def __init__(
        self,
        model: BoostedModel,
        dataset: Dataset,
        is_held_out: np.ndarray,
        budget: MemoryBudget,
        options: TreeOptions,
        context: ExecutionContext,
    ) -> None:
        training_set = _select_rows(dataset, ~is_held_out, budget, context)
        held_out_set = _select_rows(dataset, is_held_out, budget, context)
        self.context = context
        self.row_count = len(training_set.labels)
        held_out_range = compute_value_range(held_out_set.labels.ravel(), context.communicator)
        self.has_varying_labels = held_out_range.width > 0
        self.model, self.training_set, self.held_out_sets = encode_categories(
            model, training_set, [held_out_set], budget, options, context
        )
        self.splitter_set = make_splitters_for_dataset(
            self.training_set, model.schema, options, context
        )


class _Run:
    """Boosting on one split. Construction is collective."""

    def __init__(self, split: _Split, options: TreeOptions) -> None:
        model, context = split.model, split.context
        self._booster = Booster(model, 0, split.training_set, split.splitter_set, options, context)
        metrics = select_metrics(replace(options, metric=None), model.objective, None)[:1]
        self._validator = Validator(split.held_out_sets, metrics, model, context)
        self._sign = -1 if metrics[0].is_higher_better else 1
        self._round_count = 0

    def evaluate_after(self, round_count: int) -> float:
        """Collective. Continue up to `round_count` rounds, and return the held-out loss."""
        for index in range(self._round_count, round_count):
            self._booster.run_round(index)
        new_trees = self._booster.get_last_trees(round_count - self._round_count)
        self._round_count = round_count
        self._validator.evaluate_round(new_trees)
        (score,) = self._validator.latest_scores.values()
        return self._sign * score


def _scale_thresholds(options: TreeOptions, row_fraction: float) -> TreeOptions:
    """Return options that constrain `row_fraction` of the rows as `options` constrain all."""
    min_samples = options.min_child_samples
    return replace(
        options,
        min_child_samples=min_samples and max(1, int(min_samples * row_fraction)),
        min_child_weight=options.effective.min_child_weight * row_fraction,
        gamma=options.gamma * row_fraction,
        l1=options.l1 * row_fraction,
    )


def _find_originals(
    dataset: Dataset, schema: Schema, context: ExecutionContext
) -> DistinctRows | None:
    """Collective. Return the distinct rows if the others are copies, which a split must not part.

    Otherwise the held-out loss would reward memorising them.
    """
    numerical_count = schema.feature_count - len(schema.categories)
    if dataset.group_ids is not None or numerical_count < _MIN_NUMERICAL_FEATURES:
        return None
    rows = find_distinct_rows(dataset, context)
    row_count = context.communicator.allreduce_count(len(dataset.labels))
    copy_count = row_count - rows.feature_row_count
    are_copies = (
        rows.feature_row_count >= _MIN_ORIGINAL_ROWS
        and copy_count >= _MIN_COPY_FRACTION * row_count
        and rows.labelled_row_count - rows.feature_row_count <= _MAX_CONFLICTS_PER_COPY * copy_count
    )
    return rows if are_copies else None


def _sample_rows(
    model: BoostedModel,
    dataset: Dataset,
    fraction: float,
    number: int,
    options: TreeOptions,
    context: ExecutionContext,
) -> np.ndarray:
    """Collective. Return the mask of random sample `number`, which is not empty on all ranks."""
    communicator, objective = context.communicator, model.objective
    row_count, group_ids = len(dataset.labels), dataset.group_ids
    if group_ids is not None:
        group_sizes = np.unique_counts(group_ids).counts
        max_group_size = max(communicator.allgather(int(group_sizes.max(initial=0))))
        if max_group_size > _MAX_GROUP_FRACTION * communicator.allreduce_count(row_count):
            group_ids = None
    unit_count = count_units(row_count, group_ids, communicator)
    strata = None
    if group_ids is None and objective.classes is not None:
        strata = dataset.labels if len(objective.classes) < unit_count else None
    elif group_ids is None and not (objective.has_identity_link or objective.target_names):
        strata = (dataset.labels > 0).astype(np.int64)  # events may be rare
    count, rng_seed = math.ceil(fraction * unit_count), [options.seed, _RNG_STREAM, number]
    return sample_units(row_count, group_ids, strata, count, rng_seed, context)


def _select_rows(
    dataset: Dataset, mask: np.ndarray, budget: MemoryBudget, context: ExecutionContext
) -> Dataset:
    """Return the rows in `mask`. Their features are on the host if they exceed `budget`."""
    rows, features = np.flatnonzero(mask), dataset.features
    if is_gpu_array(features) and not budget.try_reserve(features[: len(rows)].nbytes):
        dataset = replace(dataset, features=to_host(features))
    return dataset.take_rows(rows, context.device)
