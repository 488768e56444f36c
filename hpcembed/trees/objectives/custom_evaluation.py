"""Evaluation of a custom objective, of which only the gradients are known."""

import numpy as np

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import Array, to_host
from hpcembed.runtime.distributed.mpi import Communicator
from hpcembed.runtime.distributed.user_errors import allgather_user_errors
from hpcembed.runtime.errors import InputError
from hpcembed.trees.data.dataset import Dataset
from hpcembed.trees.objectives.base import Objective
from hpcembed.trees.objectives.custom import call_gradient_function
from hpcembed.trees.options import GradientFunction
from hpcembed.trees.reductions import compute_exact_mean

LOSS_CHANGE = "loss_change"
_LINK_TOLERANCE = 1e-3  # relative to a label
_INTEGRAL_TOLERANCE = 3e-3  # relative to the mean absolute first-order change
_INTERVAL_COUNTS = (1, 2, 4, 8, 16)


def detect_custom_link(
    function: GradientFunction, objective: Objective, dataset: Dataset, communicator: Communicator
) -> str | None:
    """Collective. Return "identity" or "other", or None if `objective` supplies the link.

    The link is the identity if each row's loss is lowest where the margin equals the label. Labels
    of 0 are not tested, because a negative margin may be outside the domain of the loss.
    """
    if not (objective.has_identity_link or objective.requires_query_groups):
        return None
    labels = to_host(dataset.labels)
    columns = labels if labels.ndim == 2 else labels[:, None]
    centers = np.broadcast_to(columns, (len(labels), objective.output_count))
    steps = _LINK_TOLERANCE * abs(centers)
    try:
        with np.errstate(all="ignore"):
            below = _compute_gradients(function, objective, labels, centers - steps)
            above = _compute_gradients(function, objective, labels, centers + steps)
        is_identity = bool((((below <= 0) & (above >= 0)) | (centers == 0)).all())
    except (ArithmeticError, ValueError, AssertionError):  # a label is not a valid margin
        is_identity = False
    return "identity" if all(communicator.allgather(is_identity)) else "other"


def check_custom_link(metric_name: str, custom_link: str | None, advice: str) -> None:
    """Raise InputError if a built-in metric would compare a custom link's margins with labels."""
    if custom_link == "other" and not metric_name.startswith("ndcg"):
        raise InputError(
            f"metric={metric_name!r} compares predictions with the target, but the model predicts "
            f"the margins of a custom objective whose link is not the identity; {advice}"
        )


class LossChange:
    """Tracks the mean loss of a dataset, relative to its loss at the margins of the first call.

    Each call integrates the gradients from the previous margins to the new ones by Simpson's rule,
    so the result is right for any link. The Hessians are unused, since they are often made up.
    """

    def __init__(
        self,
        function: GradientFunction,
        objective: Objective,
        dataset: Dataset,
        context: ExecutionContext,
    ) -> None:
        self._function = function
        self._objective = objective
        self._labels = to_host(dataset.labels)
        self._weights = None if dataset.weights is None else to_host(dataset.weights)
        self._communicator = context.communicator
        self._previous: tuple[np.ndarray, np.ndarray] | None = None  # margins and gradients
        self._change = 0.0

    def __call__(self, margins: Array) -> float:
        """Collective. Return the change up to `margins`, which are (rows, outputs)."""
        margins = to_host(margins).astype(np.float64) + self._objective.label_center
        gradients = self._evaluate_function(margins)
        if self._previous:
            self._change += self._integrate_gradients(*self._previous, margins, gradients)
        self._previous = margins, gradients
        return self._change

    def estimate_loss(self, margins: Array) -> float:
        """Collective. Return the loss at `margins`, if it were quadratic with a minimum of 0."""
        margins = to_host(margins).astype(np.float64) + self._objective.label_center
        with allgather_user_errors(self._communicator):
            pairs = call_gradient_function(self._function, self._labels, margins)
        hessian = self._compute_mean(pairs[..., 1].clip(min=0))
        return self._compute_mean(pairs[..., 0] ** 2) / (2 * hessian) if hessian > 0 else 0.0

    def _integrate_gradients(
        self,
        start: np.ndarray,
        start_gradients: np.ndarray,
        stop: np.ndarray,
        stop_gradients: np.ndarray,
    ) -> float:
        """Collective. Return the mean change in the loss between the margins `start` and `stop`.

        The intervals are halved until Simpson's rule agrees with the trapezoidal rule.
        """
        steps = stop - start
        trapezoid = self._compute_mean((start_gradients + stop_gradients) / 2 * steps)
        tolerance = _INTEGRAL_TOLERANCE * self._compute_mean(abs(start_gradients * steps))
        for interval_count in _INTERVAL_COUNTS:
            fractions = (np.arange(interval_count) + 0.5) / interval_count
            gradient_sums = sum(self._evaluate_function(start + f * steps) for f in fractions)
            midpoint = self._compute_mean(gradient_sums / interval_count * steps)
            simpson = (trapezoid + 2 * midpoint) / 3
            trapezoid = (trapezoid + midpoint) / 2
            if abs(simpson - trapezoid) <= tolerance:
                break
        return simpson

    def _compute_mean(self, terms: np.ndarray) -> float:
        """Collective. Return the weighted mean, over the rows, of the sum over the outputs."""
        return compute_exact_mean(terms.sum(axis=1), self._weights, self._communicator)

    def _evaluate_function(self, margins: np.ndarray) -> np.ndarray:
        """Collective. Return the gradients as (rows, outputs)."""
        with allgather_user_errors(self._communicator):
            try:
                gradients = _compute_gradients(
                    self._function, self._objective, self._labels, margins
                )
            except (ValueError, IndexError) as error:
                raise InputError(
                    f"metric={LOSS_CHANGE!r} calls the objective function with the rows of a "
                    f"validation set, which failed: {error}. If the function needs the training "
                    "rows, pass another metric"
                ) from error
            if not np.isfinite(gradients).all():
                raise InputError(
                    "the objective function returned a gradient that is not finite for a "
                    "validation set"
                )
        return gradients


class RelativeLossChange:
    """The mean `LossChange` of several targets, each as a fraction of its first loss."""

    def __init__(
        self,
        function: GradientFunction,
        objective: Objective,
        dataset: Dataset,
        context: ExecutionContext,
    ) -> None:
        self._objective = objective
        self._trackers = [
            LossChange(function, component, dataset.select_target(index), context)
            for index, component in enumerate(objective.components)
        ]
        self._scales: list[float] = []

    def __call__(self, margins: Array) -> float:
        """Collective. Return the change up to `margins`, which are (rows, outputs)."""
        pairs = list(zip(self._trackers, self._objective.split_margins(margins), strict=True))
        changes = [tracker(column) for tracker, column in pairs]
        if not self._scales:
            self._scales = [tracker.estimate_loss(column) or 1 for tracker, column in pairs]
        return float(np.divide(changes, self._scales).mean())


def _compute_gradients(
    function: GradientFunction, objective: Objective, labels: np.ndarray, margins: np.ndarray
) -> np.ndarray:
    """Return the gradients as (rows, outputs), from one call for each target, as in training."""
    blocks = []
    for index, block in enumerate(np.hsplit(margins, len(objective.components))):
        target = labels[:, index] if labels.ndim == 2 else labels
        # The function may modify its arguments.
        blocks.append(call_gradient_function(function, target, block.copy())[..., 0])
    return np.hstack(blocks)
