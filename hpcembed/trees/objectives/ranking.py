"""The objective for query groups. See `base` for why NumPy is imported inside methods."""

from __future__ import annotations

from copy import copy
from typing import TYPE_CHECKING

from hpcembed.runtime.errors import InputError
from hpcembed.trees.objectives.base import PRECOMPUTED_KERNEL, Objective

if TYPE_CHECKING:
    import numpy as np

    from hpcembed.runtime.context import ExecutionContext
    from hpcembed.runtime.devices.base import Array
    from hpcembed.trees.data.dataset import Dataset
    from hpcembed.trees.data.query_groups import QueryGroups

MAX_RELEVANCE = 31


def are_relevance_grades(labels: Array) -> bool:
    return not len(labels) or bool(0 <= labels.min() <= labels.max() <= MAX_RELEVANCE)


class RankingObjective(Objective):
    """LambdaMART, which maximizes the NDCG of each query group."""

    name = "ranking"
    description = "a score that orders the rows of a query group"
    loss_kernel = PRECOMPUTED_KERNEL
    default_metric = "ndcg"
    requires_query_groups = True
    xgboost_name = "rank:ndcg"
    xgboost_section = "lambdarank_param"
    pointwise_weight = 0.0  # of a squared error that training adds to the loss
    mean_grade = 0.0  # the grade that the squared error takes a margin of 0 to predict

    def check_labels(self, labels: Array) -> None:
        if not are_relevance_grades(labels):
            invalid_label = labels.min() if labels.min() < 0 else labels.max()
            raise InputError(
                f"objective={self.name!r} needs a target of relevance grades from 0 to "
                f"{MAX_RELEVANCE}, not {invalid_label}"
            )

    def compute_intercept(self, dataset: Dataset, context: ExecutionContext) -> np.ndarray:
        """Return 0, because adding a constant does not change a ranking."""
        import numpy as np

        return np.zeros(1)

    def precompute_gradients(
        self,
        margins: Array,
        gradients: Array,
        query_groups: QueryGroups | None,
        context: ExecutionContext,
    ) -> float:
        """Collective. Fill `gradients` with the lambdas, and return 1 minus the NDCG."""
        assert query_groups is not None
        sorted_rows = query_groups.sort_rows(margins[0])
        query_groups.compute_lambdas(margins[0], sorted_rows, gradients[0])
        if self.pointwise_weight:
            errors = margins[0] + self.mean_grade - query_groups.grades
            gradients[0, :, 0] += self.pointwise_weight * errors
            gradients[0, :, 1] += self.pointwise_weight
        return 1 - query_groups.compute_ndcg(sorted_rows, context.communicator)


def add_pointwise_loss(
    objective: Objective, weight: float | None, dataset: Dataset, context: ExecutionContext
) -> Objective:
    """Collective. Return the objective to train with, given the option `pointwise_weight`."""
    if not weight:
        return objective
    if not isinstance(objective, RankingObjective):
        raise InputError(
            f"pointwise_weight={weight} needs objective='ranking', not {objective.name!r}"
        )
    objective = copy(objective)
    objective.pointwise_weight = weight
    objective.mean_grade = float(dataset.compute_label_mean(context))
    return objective
