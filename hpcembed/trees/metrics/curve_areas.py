"""Areas under the ROC curve and the precision-recall curve, over the rows of all ranks.

All ranks gather and sort the scores of one class. Each then looks up the positions of its other
rows among them. The weights are integers, so no sum depends on the order of the rows.
"""

from abc import ABC, abstractmethod

import numpy as np

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import Array
from hpcembed.runtime.distributed.mpi import Communicator
from hpcembed.runtime.errors import InputError
from hpcembed.trees.data.dataset import Dataset
from hpcembed.trees.objectives.base import Objective
from hpcembed.trees.reductions import compute_exact_sum, quantize_weights


class _BinaryCurve(ABC):
    """A curve that separates positive rows from negative rows. Construction is collective."""

    def __init__(self, is_positive: Array, weights: Array, context: ExecutionContext) -> None:
        self._context = context
        # Unlike a mask, an index array does not make the host wait for the GPU.
        self._positive_rows = np.flatnonzero(is_positive)
        self._negative_rows = np.flatnonzero(~is_positive)
        self._positive_counts = context.communicator.allgather(len(self._positive_rows))
        self._positive_weights = self._allgather_positives(weights)
        self._negative_weights = weights[self._negative_rows]
        self._positive_total = float(self._positive_weights.sum())
        self._negative_total = compute_exact_sum(self._negative_weights, context.communicator)

    @abstractmethod
    def compute_area(self, scores: Array) -> float:
        """Collective. Return the area for `scores`, which are higher for likelier positives."""

    def _allgather_positives(self, values: Array) -> Array:
        """Collective. Return the entries of `values` for the positive rows of all ranks."""
        local_values = values[self._positive_rows]
        return self._context.collectives.allgatherv(local_values, self._positive_counts)

    def _sort_positives(self, scores: Array) -> tuple[Array, Array, Array]:
        """Collective. Return the ascending positive scores, their weights and the prefix sums."""
        positive_scores = self._allgather_positives(scores)
        order = positive_scores.argsort()
        weights = self._positive_weights[order]
        prefix_sums = np.concatenate([self._context.device.arrays.zeros(1), weights.cumsum()])
        return positive_scores[order], weights, prefix_sums


class _RocCurve(_BinaryCurve):
    """The ROC curve. It is symmetric in the classes, so only the minority class is gathered."""

    def __init__(self, is_positive: Array, weights: Array, context: ExecutionContext) -> None:
        positive_count = context.communicator.allreduce_count(int(is_positive.sum()))
        self._is_mirrored = 2 * positive_count > context.communicator.allreduce_count(len(weights))
        super().__init__(~is_positive if self._is_mirrored else is_positive, weights, context)

    def compute_area(self, scores: Array) -> float:
        scores = -scores if self._is_mirrored else scores
        positive_scores, _, prefix_sums = self._sort_positives(scores)
        negative_scores = scores[self._negative_rows]
        weights_below = prefix_sums[positive_scores.searchsorted(negative_scores, "left")]
        weights_up_to = prefix_sums[positive_scores.searchsorted(negative_scores, "right")]
        # The fraction of the positive weight that each negative row outranks. A tie counts as half.
        misordered_fractions = (weights_below + weights_up_to) / (2 * self._positive_total)
        misordered_weight = compute_exact_sum(
            misordered_fractions * self._negative_weights, self._context.communicator
        )
        return 1 - misordered_weight / self._negative_total


class _PrecisionRecallCurve(_BinaryCurve):
    """Its area is the mean, over the positive rows, of the precision at the score of the row."""

    def compute_area(self, scores: Array) -> float:
        positive_scores, weights, prefix_sums = self._sort_positives(scores)
        # A negative row is a false positive at the first `count` of the positive scores.
        counts = positive_scores.searchsorted(scores[self._negative_rows], "right")
        weights_by_count = self._context.device.scatter_add(
            counts, len(prefix_sums), self._negative_weights
        )
        self._context.collectives.allreduce_sum(weights_by_count)
        false_weights = self._negative_total - weights_by_count.cumsum()[:-1]
        weights_below = prefix_sums[positive_scores.searchsorted(positive_scores, "left")]
        true_weights = self._positive_total - weights_below
        # The sum is 0 only for a row of weight 0.
        precisions = true_weights / (true_weights + false_weights).clip(min=1)
        return compute_exact_sum(precisions * weights, Communicator()) / self._positive_total


CURVE_CLASSES = {"auc": _RocCurve, "average_precision": _PrecisionRecallCurve}


class CurveArea:
    """Computes a metric of `CURVE_CLASSES` on one dataset. Construction is collective.

    For several outputs, it averages the one-vs-rest areas of the classes that have any weight.
    """

    def __init__(
        self, name: str, objective: Objective, dataset: Dataset, context: ExecutionContext
    ) -> None:
        self._objective = objective
        self._context = context
        self._curve_class = CURVE_CLASSES[name]
        self._labels = dataset.labels
        self._weights = quantize_weights(dataset.weights, len(dataset.labels), context)
        class_count = max(2, objective.output_count)
        frequencies = dataset.compute_class_frequencies(class_count, context)
        self._class_indices = np.flatnonzero(frequencies).tolist()
        if len(self._class_indices) < 2:
            raise InputError(f"metric={name!r} needs rows of at least two classes")
        # A curve for each of many classes would take more memory than the margins do.
        self._binary_curve = self._make_curve(1) if objective.output_count == 1 else None

    def __call__(self, margins: Array) -> float:
        """Collective. Return the area for `margins`, which are (rows, outputs)."""
        if self._binary_curve:
            return self._binary_curve.compute_area(margins[:, 0])
        probabilities = self._objective.compute_predictions(margins.astype(np.float64))
        areas = [
            self._make_curve(class_index).compute_area(probabilities[:, class_index])
            for class_index in self._class_indices
        ]
        return float(np.mean(areas))

    def _make_curve(self, class_index: int) -> _BinaryCurve:
        return self._curve_class(self._labels == class_index, self._weights, self._context)
