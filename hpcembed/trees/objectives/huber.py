"""The Huber objective. See `base` for why NumPy is imported inside methods."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from hpcembed.runtime.errors import InputError
from hpcembed.trees.objectives.base import Objective
from hpcembed.trees.objectives.regression import MEDIAN, CenteredObjective, compute_median_error

if TYPE_CHECKING:
    import numpy as np

    from hpcembed.runtime.context import ExecutionContext
    from hpcembed.runtime.devices.base import Array
    from hpcembed.trees.data.dataset import Dataset

# For normal labels this is 1.35 standard deviations, which keeps 95% of the efficiency of the mean.
_DELTA_PER_MEDIAN_ERROR = 2


class HuberObjective(CenteredObjective):
    """Regression whose loss is quadratic in errors up to `huber_delta`, and linear beyond it.

    Its Hessians are 1, and `training/huber_leaves.py` refits the leaves.
    """

    name = "huber"
    description = "a mean that is robust to outliers"
    loss_kernel = "evaluate_huber_loss"
    default_metric = "huber"
    xgboost_name = "reg:pseudohubererror"
    xgboost_section = "pseudo_huber_param"

    huber_delta: float

    def estimate_delta(self, dataset: Dataset, context: ExecutionContext) -> float:
        """Collective. Return the default delta, which is proportional to the labels' spread."""
        errors = dataset.labels - dataset.compute_label_quantile(MEDIAN, context)
        median_error = compute_median_error(errors, dataset.weights, context)
        return _DELTA_PER_MEDIAN_ERROR * median_error if median_error > 0 else 1.0

    def compute_intercept(self, dataset: Dataset, context: ExecutionContext) -> np.ndarray:
        import numpy as np
        from scipy.optimize import brentq

        from hpcembed.trees.objectives.scaling import compute_value_range
        from hpcembed.trees.reductions import compute_exact_sum, quantize_weights

        median, delta = dataset.compute_label_quantile(MEDIAN, context), self.huber_delta
        errors = dataset.labels - median
        weights = quantize_weights(dataset.weights, len(errors), context)
        # The optimum is within delta of the median, and within the range of the labels.
        bound = min(2 * delta, compute_value_range(errors, context.communicator).width)

        def compute_gradient_sum(fraction: float) -> float:
            gradients = (fraction * bound - errors).clip(-delta, delta) / delta
            return compute_exact_sum(gradients * weights, context.communicator)

        return np.array([median + bound * brentq(compute_gradient_sum, -1, 1, disp=False)])

    def compute_initial_gradients(self, labels: Array, context: ExecutionContext) -> Array:
        return -labels.clip(-self.huber_delta, self.huber_delta)

    def compute_kernel_parameters(
        self, labels: Array, weights: Array | None, context: ExecutionContext
    ) -> list[float]:
        return [self.huber_delta]

    @staticmethod
    def compute_metric_terms(objective: Objective, margins: Array, labels: Array) -> Array:
        if objective.huber_delta is None:
            raise InputError(f"metric='huber' does not apply to objective={objective.name!r}")
        errors = abs(objective.compute_predictions(margins) - labels)
        clipped_errors = errors.clip(max=objective.huber_delta)
        return clipped_errors * (errors - clipped_errors / 2)

    def get_xgboost_parameters(self) -> dict[str, Any]:
        return {"huber_slope": 1}  # it affects only training, with XGBoost's different loss
