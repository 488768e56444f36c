"""Evaluation metrics over the rows of all ranks. Their values do not depend on the rank count."""

import re
from functools import partial

import numpy as np

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import Array
from hpcembed.runtime.errors import InputError
from hpcembed.trees.data.dataset import Dataset
from hpcembed.trees.metrics.curve_areas import CURVE_CLASSES, CurveArea
from hpcembed.trees.objectives.base import Objective, RowMetric
from hpcembed.trees.objectives.classification import ClassificationObjective
from hpcembed.trees.objectives.ranking import MAX_RELEVANCE
from hpcembed.trees.objectives.registry import OBJECTIVE_CLASSES
from hpcembed.trees.reductions import compute_exact_mean

_DEFAULT_NDCG_CUTOFF = 10
_NDCG_PATTERN = re.compile(r"ndcg(@[1-9]\d*)?")


def _compute_squared_errors(objective: Objective, margins: Array, labels: Array) -> Array:
    return (objective.compute_predictions(margins) - labels) ** 2


def _compute_absolute_errors(objective: Objective, margins: Array, labels: Array) -> Array:
    return abs(objective.compute_predictions(margins) - labels)


def _compute_log_losses(objective: ClassificationObjective, margins: Array, labels: Array) -> Array:
    return objective.compute_log_losses(margins, labels)


def _compare_classes(objective: ClassificationObjective, margins: Array, labels: Array) -> Array:
    return objective.predict_class_indices(margins) == labels


def _collect_objective_metrics(is_classification: bool) -> dict[str, RowMetric]:
    """Return the metrics that objective classes define."""
    return {
        cls.default_metric: cls.compute_metric_terms
        for cls in OBJECTIVE_CLASSES.values()
        if cls.compute_metric_terms and cls.is_classification == is_classification
    }


# The metrics that are the weighted mean of one term per row.
_REGRESSION_METRICS: dict[str, RowMetric] = {
    "rmse": _compute_squared_errors,
    "mae": _compute_absolute_errors,
    **_collect_objective_metrics(is_classification=False),
}
_CLASSIFICATION_METRICS: dict[str, RowMetric] = {
    "log_loss": _compute_log_losses,
    "accuracy": _compare_classes,
    **_collect_objective_metrics(is_classification=True),
}
_ROW_METRICS = _REGRESSION_METRICS | _CLASSIFICATION_METRICS


def parse_metric_names(metric: str | None, objective: Objective) -> list[str]:
    """Return the names in the serialized `metric` option, or else the objective's default."""
    names = (metric or "").lower().replace(",", " ").split()
    for name in names:
        if name in _REGRESSION_METRICS:
            is_applicable = not objective.is_classification
        elif name in _CLASSIFICATION_METRICS or name in CURVE_CLASSES:
            is_applicable = objective.is_classification
        elif _NDCG_PATTERN.fullmatch(name):
            is_applicable = objective.output_count == 1
        else:
            raise InputError(
                f"metric must be one of {', '.join([*_ROW_METRICS, *CURVE_CLASSES])} or ndcg@K, "
                f"not {name!r}"
            )
        if not is_applicable:
            raise InputError(f"metric={name!r} does not apply to objective={objective.name!r}")
    return names or [objective.default_metric]


def is_higher_better(name: str) -> bool:
    return name in CURVE_CLASSES or name.startswith(("accuracy", "ndcg"))


def compute_metric(
    name: str, objective: Objective, margins: Array, dataset: Dataset, context: ExecutionContext
) -> float:
    """Collective. Return the metric `name` for `margins`, which are (rows, outputs)."""
    if name in _ROW_METRICS:
        scores = compute_component_scores(name, objective, margins, dataset, context)
        return sum(scores) / len(scores)
    if name in CURVE_CLASSES:
        return CurveArea(name, objective, dataset, context)(margins)
    if dataset.query_groups is None:
        raise InputError(
            f"metric={name!r} needs the group of each row, and a target of relevance grades from "
            f"0 to {MAX_RELEVANCE}"
        )
    cutoff = int(name.partition("@")[2] or _DEFAULT_NDCG_CUTOFF)
    sorted_rows = dataset.query_groups.sort_rows(margins[:, 0])
    return dataset.query_groups.compute_ndcg(sorted_rows, context.communicator, cutoff)


def compute_component_scores(
    name: str, objective: Objective, margins: Array, dataset: Dataset, context: ExecutionContext
) -> list[float]:
    """Collective. Return a metric with a term per row, for each target or quantile."""
    scores = []
    for index, component_margins in enumerate(objective.split_margins(margins)):
        labels = dataset.select_target(index).labels
        terms = _ROW_METRICS[name](objective.components[index], component_margins, labels)
        mean = compute_exact_mean(terms, dataset.weights, context.communicator)
        scores.append(mean**0.5 if name == "rmse" else mean)
    return scores


class RelativeScore:
    """The mean ratio of each target's score to that of a model without trees.

    The ratios have no unit, so all targets count equally. Construction is collective.
    """

    def __init__(
        self, name: str, objective: Objective, dataset: Dataset, context: ExecutionContext
    ) -> None:
        self._compute_scores = partial(
            compute_component_scores, name, objective, dataset=dataset, context=context
        )
        margins = context.device.zeros(dataset.labels.shape, np.float32)
        margins += context.device.to_device(objective.initial_margins)
        self._baselines = self._compute_scores(objective.add_offsets(margins, dataset.offsets))

    def __call__(self, margins: Array) -> float:
        """Collective. Return the score of `margins`, which are (rows, targets)."""
        pairs = zip(self._compute_scores(margins), self._baselines, strict=True)
        ratios = [score / baseline if baseline > 0 else 1 for score, baseline in pairs]
        return sum(ratios) / len(ratios)
