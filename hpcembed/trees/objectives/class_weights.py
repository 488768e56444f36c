"""The `class_weight` option, which multiplies each row's sample weight by that of its class."""

import numpy as np

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.errors import InputError
from hpcembed.trees.data.dataset import Dataset
from hpcembed.trees.objectives.base import Objective
from hpcembed.trees.option_values import parse_named_numbers


def apply_class_weights(
    class_weight: str, objective: Objective, dataset: Dataset, context: ExecutionContext
) -> None:
    """Collective. Update `dataset.weights`. `class_weight` is the option's serialized text."""
    if objective.classes is None:
        raise InputError(
            f"class_weight={class_weight!r} needs a classification objective, not "
            f"{objective.name!r}"
        )
    if class_weight == "balanced":
        class_count = len(objective.classes)
        frequencies = dataset.compute_class_frequencies(class_count, context)
        weights = np.ones(class_count)
        np.divide(1, class_count * frequencies, out=weights, where=frequencies > 0)
    else:
        weights = _parse_class_weights(class_weight, objective.classes)
    row_weights = context.device.to_device(weights)[dataset.labels]
    dataset.weights = row_weights if dataset.weights is None else row_weights * dataset.weights


def _parse_class_weights(class_weight: str, classes: np.ndarray) -> np.ndarray:
    """Return the weight of each class. A class that `class_weight` omits has the weight 1."""
    class_names = list(map(str, classes.tolist()))
    weights_by_name = parse_named_numbers("class_weight", class_weight)
    if isinstance(weights_by_name, dict) and classes.dtype.kind in "biuf":
        # Numeric classes match by value, so both "1" and "1.0" select the class 1 or True.
        aliases = {
            alias: name
            for name, label in zip(class_names, classes, strict=True)
            for alias in (f"{float(label):.17g}", str(float(label)))
        }
        aliases |= {name: name for name in class_names}  # float64 rounds labels above 2^53
        weights_by_name = {aliases.get(key, key): value for key, value in weights_by_name.items()}
    if not isinstance(weights_by_name, dict) or not set(weights_by_name) <= set(class_names):
        raise InputError(
            f"class_weight must name classes from {class_names!s:.200}, not {class_weight!r}"
        )
    weights = np.array([weights_by_name.get(name, 1) for name in class_names])
    if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
        raise InputError(
            "class_weight must have finite weights that are at least 0 and not all 0, not "
            f"{class_weight!r}"
        )
    return weights
