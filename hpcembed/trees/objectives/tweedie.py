"""The objectives for amounts. See `base` for why NumPy is imported inside methods."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hpcembed.runtime.errors import InputError
from hpcembed.trees.objectives.base import Objective
from hpcembed.trees.objectives.regression import LogLinkObjective

if TYPE_CHECKING:
    import numpy as np

    from hpcembed.runtime.context import ExecutionContext
    from hpcembed.runtime.devices.base import Array

DEFAULT_TWEEDIE_POWER = 1.5
# The metrics also apply to other objectives, whose labels and predictions may not be positive.
_MIN_MEAN = 1e-100
_MIN_GAMMA_RATIO = 1e-300


class TweedieObjective(LogLinkObjective):
    """Tweedie regression, for a sum of a random number of positive amounts."""

    name = "tweedie"
    description = "an expected amount that is often 0"
    hyperparameter_names = ("tweedie_power",)
    loss_kernel = "evaluate_tweedie_deviance"
    default_metric = "tweedie"
    xgboost_name = "reg:tweedie"
    xgboost_section = "tweedie_regression_param"

    def __init__(self, params: Mapping[str, Any], classes: np.ndarray | None = None) -> None:
        self.variance_power = params["tweedie_power"] or DEFAULT_TWEEDIE_POWER
        super().__init__({"tweedie_power": self.variance_power}, classes)

    def check_labels(self, labels: Array) -> None:
        if labels.min() < 0:
            raise InputError(
                f"objective={self.name!r} needs a target of at least 0, not {labels.min()}"
            )

    def compute_kernel_parameters(
        self, labels: Array, weights: Array | None, context: ExecutionContext
    ) -> list[float]:
        """Collective. Return the power, and the factor that removes the unit of the gradient pairs.

        With it, a positive label that is predicted exactly has a Hessian of 1 on average.
        """
        import numpy as np

        from hpcembed.trees.reductions import compute_exact_sum

        positive_weights = (labels > 0) * (1.0 if weights is None else weights)
        hessians = labels.astype(np.float64) ** (2 - self.variance_power) * positive_weights
        hessian_sum = compute_exact_sum(hessians, context.communicator)
        weight_sum = compute_exact_sum(positive_weights, context.communicator)
        return [self.variance_power, weight_sum / hessian_sum if hessian_sum else 1.0]

    @staticmethod
    def compute_metric_terms(objective: Objective, margins: Array, labels: Array) -> Array:
        power = objective.hyperparameters.get("tweedie_power", DEFAULT_TWEEDIE_POWER)
        means = objective.compute_predictions(margins).clip(min=_MIN_MEAN)
        label_terms = labels.clip(min=0) ** (2 - power) / ((1 - power) * (2 - power))
        mean_terms = means ** (1 - power) * (means / (2 - power) - labels / (1 - power))
        return 2 * (label_terms + mean_terms)

    def get_xgboost_parameters(self) -> dict[str, Any]:
        return {"tweedie_variance_power": self.variance_power}


class GammaObjective(LogLinkObjective):
    """Gamma regression, whose loss depends only on the ratio of the label to the prediction."""

    name = "gamma"
    description = "an expected positive amount"
    loss_kernel = "evaluate_gamma_deviance"
    default_metric = "gamma"
    variance_power = 2.0
    xgboost_name = "reg:gamma"

    def check_labels(self, labels: Array) -> None:
        if labels.min() <= 0:
            raise InputError(
                f"objective={self.name!r} needs a target above 0, not {labels.min()}; for a target "
                "with zeros, use objective='tweedie'"
            )

    @staticmethod
    def compute_metric_terms(objective: Objective, margins: Array, labels: Array) -> Array:
        import numpy as np

        means = objective.compute_predictions(margins).clip(min=_MIN_MEAN)
        ratios = (labels / means).clip(min=_MIN_GAMMA_RATIO)
        return 2 * (ratios - 1 - np.log(ratios))

    def get_xgboost_parameters(self) -> dict[str, Any]:
        return {"scale_pos_weight": 1}
