"""Selection of a model's objective and classes from the options and the target."""

from typing import Literal

import numpy as np

from hpcembed.readers.tables.table import MAX_CLASSES, Table
from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import to_host
from hpcembed.runtime.errors import InputError
from hpcembed.runtime.options import serialize_options
from hpcembed.trees.objectives.base import Objective
from hpcembed.trees.objectives.classification import (
    BinaryObjective,
    ClassificationObjective,
    MulticlassObjective,
)
from hpcembed.trees.objectives.huber import HuberObjective
from hpcembed.trees.objectives.multi_output import make_objective
from hpcembed.trees.objectives.ranking import RankingObjective, are_relevance_grades
from hpcembed.trees.objectives.registry import OBJECTIVE_CLASSES
from hpcembed.trees.objectives.regression import MEDIAN, QuantileObjective, SquaredErrorObjective
from hpcembed.trees.objectives.tweedie import TweedieObjective
from hpcembed.trees.options import TreeOptions

# The objectives that an estimator class supports. The command line supports any.
type EstimatorType = Literal["any", "regression", "classification"]

_MAX_INFERRED_CLASSES = 20
_MAX_EXACT_INTEGER = 2**53  # in float64


def get_requested_objective(options: TreeOptions) -> type[Objective] | None:
    """Return the objective class that `options` specify, or None if it is to be inferred."""
    selecting_options: dict[str, tuple[bool, type[Objective]]] = {
        "quantile": (options.quantile != MEDIAN, QuantileObjective),
        "tweedie_power": (options.tweedie_power is not None, TweedieObjective),
        "huber_delta": (options.huber_delta is not None, HuberObjective),
    }
    requested = options.objective
    for name, (is_set, objective_class) in selecting_options.items():
        if is_set:
            if requested not in ("auto", objective_class.name):
                raise InputError(
                    f"{name}={getattr(options, name)} needs objective={objective_class.name!r}, "
                    f"not {requested!r}"
                )
            requested = objective_class.name
    if callable(requested) or requested == "auto":
        return None
    return OBJECTIVE_CLASSES[requested]


def resolve_objective(
    options: TreeOptions, estimator_type: EstimatorType, table: Table, context: ExecutionContext
) -> Objective:
    """Collective. Return the objective of a new model, without its intercept."""
    objective_class = get_requested_objective(options)
    if table.target_names and estimator_type == "classification":
        raise InputError(
            f"a classifier takes one target, not {len(table.target_names)}; train a model for each "
            "target, or use BoostedTreesRegressor"
        )
    if objective_class is None:
        objective_class, classes = _infer_objective(estimator_type, table, context)
    elif _is_supported(objective_class, estimator_type):
        has_classes = objective_class.is_classification and not table.target_names
        classes = _find_classes(table, context) if has_classes else None
    else:
        raise InputError(
            f"a {estimator_type} estimator does not support objective={objective_class.name!r}"
        )
    objective = make_objective(
        objective_class, serialize_options(options), classes, table.target_names
    )
    if isinstance(objective, ClassificationObjective):
        objective.check_classes()
    return objective


def check_initial_objective(
    objective: Objective, options: TreeOptions, estimator_type: EstimatorType
) -> None:
    """Raise InputError if `options` conflict with `objective`, which is that of `init`."""
    requested_class = get_requested_objective(options)
    objective_class = type(objective.components[0])
    is_requested = requested_class in (None, objective_class)
    if not (is_requested and _is_supported(objective_class, estimator_type)):
        raise InputError(f"init has objective={objective.name!r}, which cannot change")
    if not callable(options.objective):
        deltas = [("huber_delta", component.huber_delta) for component in objective.components]
        for name, value in (*objective.hyperparameters.items(), *deltas):
            if getattr(options, name) not in (None, value):
                raise InputError(
                    f"init has {name}={value}, which cannot change to {getattr(options, name)}"
                )


def _is_supported(objective_class: type[Objective], estimator_type: EstimatorType) -> bool:
    required_type = "classification" if objective_class.is_classification else "regression"
    return estimator_type in ("any", required_type)


def _infer_objective(
    estimator_type: EstimatorType, table: Table, context: ExecutionContext
) -> tuple[type[Objective], np.ndarray | None]:
    """Collective. Return the objective class for `objective="auto"`, and any classes."""
    if table.target_names:
        return SquaredErrorObjective, None
    if estimator_type != "classification" and _can_rank(table, context):
        return RankingObjective, None
    if estimator_type == "regression":
        return SquaredErrorObjective, None
    classes = _find_classes(table, context, may_be_continuous=estimator_type == "any")
    if classes is None:
        return SquaredErrorObjective, None
    return MulticlassObjective if len(classes) > 2 else BinaryObjective, classes


def _can_rank(table: Table, context: ExecutionContext) -> bool:
    """Collective. Return whether the target is relevance grades that differ within some group."""
    if table.group is None or table.classes is not None:
        return False
    target = context.device.to_device(table.target)
    group_ids = context.device.to_device(table.group)
    are_grades = are_relevance_grades(target) and bool((target % 1 == 0).all())
    has_pair = bool(((group_ids[1:] == group_ids[:-1]) & (target[1:] != target[:-1])).any())
    communicator = context.communicator
    return all(communicator.allgather(are_grades)) and any(communicator.allgather(has_pair))


def _find_classes(
    table: Table, context: ExecutionContext, may_be_continuous: bool = False
) -> np.ndarray | None:
    """Collective. Return the sorted distinct labels of all ranks.

    If `may_be_continuous`, return None for a numeric target that does not look like classes.
    """
    local_classes = np.unique(context.device.to_device(table.target))[: MAX_CLASSES + 1]
    gathered_classes = context.communicator.allgather(to_host(local_classes))
    classes = np.unique(np.concatenate([labels for labels in gathered_classes if len(labels)]))
    if table.classes is not None:
        return table.classes[classes]
    if classes.dtype.kind in "iuf":
        minimum, maximum = classes[[0, -1]].tolist()
        are_integers = (classes % 1 == 0).all()
        has_small_range = are_integers and maximum - minimum < _MAX_INFERRED_CLASSES
        looks_like_classes = len(classes) == 2 or (len(classes) > 2 and has_small_range)
        if may_be_continuous and not looks_like_classes:
            return None
        if not are_integers and len(classes) > 2:
            raise InputError(
                "the target is continuous: it has non-integer values, which cannot be classes"
            )
        if are_integers and classes.dtype.kind == "f":
            if (magnitude := max(-minimum, maximum)) >= _MAX_EXACT_INTEGER:
                raise InputError(
                    f"the target has a class of magnitude {magnitude:.3g}, but floating-point "
                    "labels of 2^53 or more may have been rounded to the same value; use strings "
                    "that are not numbers, or an integer column in Parquet, HDF5 or memory"
                )
            classes = classes.astype(np.int64)
    if len(classes) > MAX_CLASSES:
        raise InputError(f"the target has more than {MAX_CLASSES:,} classes")
    return classes
