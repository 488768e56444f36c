"""Evaluation of the validation sets after each round, and early stopping."""

import math
from dataclasses import replace

import numpy as np

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import Array, to_host
from hpcembed.runtime.errors import InputError
from hpcembed.runtime.training.callbacks import Callback, TrainingState
from hpcembed.storage.results import Result
from hpcembed.trees.data.dataset import Dataset
from hpcembed.trees.metrics.selection import ValidationMetric
from hpcembed.trees.model.boosted_model import BoostedModel
from hpcembed.trees.model.ensemble import TreeEnsemble

# Up to this many margins on all ranks, the host computes the metrics from one copy of the margins.
# A GPU would take dozens of small launches and several synchronizations.
_MAX_HOST_MARGINS = 1 << 13


class _ValidationSet:
    """The margins of one dataset, and its metrics. Construction is collective."""

    def __init__(
        self,
        dataset: Dataset,
        name_suffix: str,
        metrics: list[ValidationMetric],
        initial_model: BoostedModel,
        context: ExecutionContext,
    ) -> None:
        self.name_suffix = name_suffix
        self._objective = initial_model.objective
        self._device = context.device
        self._features = dataset.features
        self._margins = initial_model.predict_margins(dataset.features, context.device)
        margin_count = context.communicator.allreduce_count(self._margins.size)
        is_small = margin_count <= _MAX_HOST_MARGINS
        self._is_scored_on_host = is_small and dataset.query_groups is None
        if self._is_scored_on_host:
            dataset, context = _copy_labels_to_host(dataset), context.to_host_device()
        self._offsets = dataset.offsets
        self._score_functions = {
            metric.name: metric.make_score_function(dataset, context) for metric in metrics
        }

    def add_trees(self, trees: TreeEnsemble) -> None:
        trees.add_predictions(self._features, self._margins, self._device)

    def compute_scores(self, metrics: list[ValidationMetric]) -> dict[str, float]:
        """Collective. Return the scores of `metrics`, by their names in the history."""
        margins = to_host(self._margins) if self._is_scored_on_host else self._margins
        margins = self._objective.add_offsets(margins, self._offsets)
        return {
            metric.name + self.name_suffix: self._score_functions[metric.name](margins)
            for metric in metrics
        }


class Validator:
    """Tracks the margins and scores of the validation sets, and the best round.

    The best round is that of the monitored score: the first metric on the last validation set.
    """

    def __init__(
        self,
        datasets: list[Dataset],
        metrics: list[ValidationMetric],
        initial_model: BoostedModel,
        context: ExecutionContext,
    ) -> None:
        """Collective. Evaluate `initial_model`, so that an unusable metric fails early."""
        self.datasets = datasets
        self.monitored_metric = metrics[0]
        self._metrics = metrics
        self._output_count = initial_model.objective.output_count
        self._context = context
        suffixes = [f"_{number}" for number in range(1, len(datasets) + 1)]
        self._sets = [
            _ValidationSet(dataset, suffix * (len(datasets) > 1), metrics, initial_model, context)
            for dataset, suffix in zip(datasets, suffixes, strict=True)
        ]
        self._history: dict[str, list[float]] = {
            metric.name + item.name_suffix: [] for item in self._sets for metric in metrics
        }
        self._monitored_name = metrics[0].name + (self._sets[-1].name_suffix if datasets else "")
        self._sign = 1 if metrics[0].is_higher_better else -1
        self._has_initial_trees = len(initial_model.trees) > 0
        # A user's function may be undefined for the constant predictions of a new model.
        self.latest_scores = self._compute_scores(
            [metric for metric in metrics if self._has_initial_trees or not metric.is_user_function]
        )
        self.round_count = 0
        self.best_round = 0
        self._best_score = self.latest_scores.get(self._monitored_name, math.nan)

    @property
    def has_best_round(self) -> bool:
        return bool(self.datasets) and self.monitored_metric.is_higher_better is not None

    def evaluate_round(self, trees: TreeEnsemble) -> None:
        """Collective. Add the trees of one round to the margins, and record the new scores."""
        self._update_margins(trees)
        self._record_scores(self._compute_scores(self._metrics))

    def restore_rounds(self, trees: TreeEnsemble, checkpoint: Result) -> None:
        """Collective. Add the rounds of a checkpoint, with the scores that it stored."""
        history = {name: scores.tolist() for name, scores in checkpoint.history.metrics.items()}
        cumulative_metrics = [metric for metric in self._metrics if metric.is_cumulative]
        if cumulative_metrics:
            replayed_scores = []
            for round_trees in trees.iterate_rounds(self._output_count):
                self._update_margins(round_trees)
                replayed_scores.append(self._compute_scores(cumulative_metrics))
            for name in replayed_scores[0]:
                history[name] = [scores[name] for scores in replayed_scores]
        else:
            self._update_margins(trees)
        for name in self._history:
            checkpoint.require_invariant(name in history, f"/history/metrics/{name} is missing")
        for scores in zip(*(history[name] for name in self._history), strict=True):
            self._record_scores(dict(zip(self._history, scores, strict=True)))

    def get_history(self) -> dict[str, np.ndarray]:
        """Return the value of each score after each round."""
        return {name: np.array(scores) for name, scores in self._history.items()}

    def log_best_round(self) -> None:
        self._context.log_info(
            f"best round: {self.best_round} of {self.round_count}, "
            f"with {self._monitored_name} {self._best_score:.5g}"
        )
        if math.isnan(self._best_score):
            self._context.log_warning(f"{self._monitored_name} was NaN in every round")

    def _update_margins(self, trees: TreeEnsemble) -> None:
        for validation_set in self._sets:
            validation_set.add_trees(trees)

    def _compute_scores(self, metrics: list[ValidationMetric]) -> dict[str, float]:
        """Collective. Return each of `metrics` on every validation set."""
        scores: dict[str, float] = {}
        for validation_set in self._sets:
            scores |= validation_set.compute_scores(metrics)
        return scores

    def _record_scores(self, scores: dict[str, float]) -> None:
        self.latest_scores = scores
        self.round_count += 1
        for name, score in scores.items():
            self._history[name].append(score)
        score, best_score = scores[self._monitored_name], self._best_score
        if (
            self._sign * score > self._sign * best_score
            or (math.isnan(best_score) and not math.isnan(score))
            # The model from `init` may remain the best, but a new model keeps at least one round.
            or (self.round_count == 1 and not self._has_initial_trees)
        ):
            self._best_score = score
            self.best_round = self.round_count


class EarlyStoppingCallback(Callback):
    """Finishes training when the monitored score has not improved for `early_stopping_rounds`."""

    def __init__(self, validator: Validator, early_stopping_rounds: int) -> None:
        metric = validator.monitored_metric
        if metric.is_higher_better is None:
            raise InputError(
                f"early stopping needs the direction of the metric function {metric.name}; pass "
                "sklearn.metrics.make_scorer(function, greater_is_better=...), with "
                "response_method='predict_proba' if it takes probabilities, or list a built-in "
                "metric first"
            )
        self._validator = validator
        self._early_stopping_rounds = early_stopping_rounds

    def after_iteration(self, state: TrainingState) -> bool:
        rounds_without_improvement = self._validator.round_count - self._validator.best_round
        return rounds_without_improvement >= self._early_stopping_rounds


def _copy_labels_to_host(dataset: Dataset) -> Dataset:
    """Return `dataset` with its labels, weights and offsets in host memory."""
    arrays: dict[str, Array] = {
        name: to_host(array)
        for name in ("labels", "weights", "offsets")
        if (array := getattr(dataset, name)) is not None
    }
    return replace(dataset, **arrays)
