"""The metrics that a training run evaluates: built-in ones, functions and a custom loss."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, NoReturn

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import Array
from hpcembed.runtime.errors import InputError
from hpcembed.trees.data.dataset import Dataset
from hpcembed.trees.metrics.built_in import (
    RelativeScore,
    compute_metric,
    is_higher_better,
    parse_metric_names,
)
from hpcembed.trees.metrics.curve_areas import CURVE_CLASSES, CurveArea
from hpcembed.trees.metrics.option import (
    FUNCTION_SUFFIX,
    MetricFunction,
    get_function_name,
    split_metric_option,
)
from hpcembed.trees.objectives.base import Objective
from hpcembed.trees.objectives.custom_evaluation import (
    LOSS_CHANGE,
    LossChange,
    RelativeLossChange,
    check_custom_link,
)
from hpcembed.trees.options import TreeOptions

# Collective. Returns the score of one dataset's margins, which are (rows, outputs).
type ScoreFunction = Callable[[Array], float]


class ValidationMetric(NamedTuple):
    """A metric, and the collective function that prepares its evaluation on a dataset."""

    name: str
    is_higher_better: bool | None  # None if the direction is unknown
    make_score_function: Callable[[Dataset, ExecutionContext], ScoreFunction]
    is_user_function: bool = False
    is_cumulative: bool = False  # if so, it must see the margins of every round, in order


def select_metrics(
    options: TreeOptions, objective: Objective, custom_link: str | None
) -> list[ValidationMetric]:
    """Return the metrics that `options` request, with distinct names, the monitored one first."""
    entries = split_metric_option(options.metric)
    if not entries:
        entries = [objective.default_metric]
        if callable(options.objective) and objective.has_identity_link:
            entries = [LOSS_CHANGE, *(entries if custom_link == "identity" else [])]
    metrics: dict[str, ValidationMetric] = {}
    for entry in entries:
        if callable(entry):
            metric = _make_function_metric(entry, objective)
        elif entry.endswith(FUNCTION_SUFFIX):
            metric = ValidationMetric(entry, None, partial(_reject_stored_function, entry))
        elif entry.lower() == LOSS_CHANGE:
            metric = _make_loss_change_metric(options, objective)
        else:
            (name,) = parse_metric_names(entry, objective)
            advice = f"use {LOSS_CHANGE}, or a metric function that applies the inverse link"
            check_custom_link(name, custom_link, advice)
            if objective.target_names and not metrics:  # the monitored score must have no unit
                make_score = partial(RelativeScore, name, objective)
                _add_metric(metrics, ValidationMetric(f"relative_{name}", False, make_score))
            metric = _make_built_in_metric(name, objective)
        _add_metric(metrics, metric)
    return list(metrics.values())


def _add_metric(metrics: dict[str, ValidationMetric], metric: ValidationMetric) -> None:
    """Add `metric` unless it is a repeated built-in one. If its name is taken, number it."""
    name, number = metric.name, 1
    while name in metrics:
        if not (metric.is_user_function or metrics[name].is_user_function):
            return
        number += 1
        name = f"{metric.name}#{number}"
    metrics[name] = metric._replace(name=name)


def _make_built_in_metric(name: str, objective: Objective) -> ValidationMetric:
    def make_score_function(dataset: Dataset, context: ExecutionContext) -> ScoreFunction:
        if name in CURVE_CLASSES:
            return CurveArea(name, objective, dataset, context)  # reuses the work on the labels
        return lambda margins: compute_metric(name, objective, margins, dataset, context)

    return ValidationMetric(name, is_higher_better(name), make_score_function)


def _make_function_metric(function: MetricFunction, objective: Objective) -> ValidationMetric:
    # The command line has no functions, and importing scikit-learn would slow its start.
    from hpcembed.trees.metrics.functions import FunctionMetric, is_function_higher_better

    return ValidationMetric(
        get_function_name(function),
        is_function_higher_better(function),
        partial(FunctionMetric, function, objective),
        is_user_function=True,
    )


def _make_loss_change_metric(options: TreeOptions, objective: Objective) -> ValidationMetric:
    if not callable(options.objective):
        raise InputError(
            f"metric={LOSS_CHANGE!r} needs a function as objective, not "
            f"objective={objective.name!r}"
        )
    change_class = RelativeLossChange if objective.target_names else LossChange
    make_score_function = partial(change_class, options.objective, objective)
    return ValidationMetric(LOSS_CHANGE, False, make_score_function, is_cumulative=True)


def _reject_stored_function(name: str, *_: object) -> NoReturn:
    raise InputError(
        f"metric includes the function {name}, which a model file does not store; from Python, "
        "pass that function as metric"
    )
