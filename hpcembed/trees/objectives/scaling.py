"""Scales that make training independent of the units of the target and of the sample weights."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hpcembed.runtime.devices.base import Array, to_host
from hpcembed.runtime.distributed.mpi import Communicator
from hpcembed.runtime.errors import InputError
from hpcembed.trees.data.dataset import Dataset
from hpcembed.trees.objectives.base import Objective
from hpcembed.trees.objectives.regression import PoissonObjective
from hpcembed.trees.reductions import compute_exact_mean, compute_exact_sum

_SAMPLE_SIZE = 4096
_TAIL_FRACTION = 0.01
_MAX_MEAN_SHIFT = 4096  # in widths of the central range, of which float32 then resolves 1/2000
_MAX_OUTLIER_RATIO = 2**32  # to the central width; quantized gradients have 30 bits
_MIN_UNSCALED_GRADIENT = 1 / 4  # below this central width, `MIN_GAIN` measurably lowers the fit
_MIN_UNSCALED_COUNT = 1 / 4
_MAX_GAIN = 2.0**120  # nodes store gains as float32

# The limits within which float32 residuals and Hessians neither overflow nor become subnormal.
_MIN_LABEL_RANGE = 1e-32
_MAX_LABEL_RANGE = float(np.finfo(np.float32).max)
_MIN_WEIGHT_SUM = 1e-27
_MAX_WEIGHT_SUM = 1e36
_MAX_SCALE_EXPONENT = 120
_MIN_POISSON_MEAN = 1e-12  # kernels raise Hessians to 1e-16, and the metric clips means at 1e-15


class ValueRange(NamedTuple):
    """The extremes of the values of all ranks, and the range of all but their outer 1%."""

    minimum: float
    maximum: float
    central_minimum: float
    central_maximum: float

    @property
    def width(self) -> float:
        return self.maximum - self.minimum

    @property
    def central_width(self) -> float:
        return self.central_maximum - self.central_minimum


def compute_value_range(values: Array, communicator: Communicator) -> ValueRange:
    """Collective. The central range is that of a sample which does not depend on the sharding."""
    offset, total_count = communicator.exscan_with_total(len(values))
    stride = total_count // _SAMPLE_SIZE | 1  # odd, so that alternating values are all sampled
    sample = np.sort(communicator.allgatherv(to_host(values[-offset % stride :: stride].copy())))
    tail_count = min(math.ceil(_TAIL_FRACTION * len(sample)), (len(sample) - 1) // 2)
    local_extremes = [float(values.min()), float(values.max())] if len(values) else []
    extremes = np.concatenate(communicator.allgather(local_extremes)).tolist()
    return ValueRange(min(extremes), max(extremes), *sample[[tail_count, -1 - tail_count]].tolist())


def clip_outliers(dataset: Dataset, label_range: ValueRange, communicator: Communicator) -> Dataset:
    """Collective. Return the rows from which to compute the intercept of a numeric target.

    The labels are clipped if outliers move their mean far from all other labels. Margins that start
    at that mean would take many rounds to return, and would lose their low digits in float32.
    """
    max_shift = _MAX_MEAN_SHIFT * label_range.central_width
    if not 0 < max_shift < label_range.width:
        return dataset
    mean = compute_exact_mean(dataset.labels, dataset.weights, communicator)
    lower_bound, upper_bound = label_range.central_minimum, label_range.central_maximum
    if lower_bound - max_shift <= mean <= upper_bound + max_shift:
        return dataset
    return replace(dataset, labels=dataset.labels.clip(lower_bound, upper_bound))


def check_label_range(label_range: ValueRange) -> None:
    """Raise InputError if float32 cannot represent the differences between the labels."""
    if label_range.width and not _MIN_LABEL_RANGE <= label_range.width <= _MAX_LABEL_RANGE:
        raise InputError(
            f"the target ranges from {label_range.minimum:.3g} to {label_range.maximum:.3g}, but "
            f"training in float32 needs a range whose width is from {_MIN_LABEL_RANGE:g} to "
            f"{_MAX_LABEL_RANGE:.3g}; multiply the target by a constant"
        )


def check_outliers(label_range: ValueRange, objective_name: str) -> None:
    """Raise InputError if quantization would erase the gradients of all labels but the outliers."""
    if 0 < _MAX_OUTLIER_RATIO * label_range.central_width < label_range.width:
        minimum, maximum, central_minimum, central_maximum = label_range
        outlier = minimum if central_minimum - minimum > maximum - central_maximum else maximum
        raise InputError(
            f"the target contains {outlier:g}, but 98% of its values are from "
            f"{central_minimum:.3g} to {central_maximum:.3g}, and objective={objective_name!r} "
            "cannot resolve both; remove the outliers, transform the target, or use "
            "objective='absolute'"
        )


def check_weight_sum(weight_sum: float) -> None:
    """Raise InputError if float32 cannot represent Hessians whose weights sum to `weight_sum`."""
    if not _MIN_WEIGHT_SUM <= weight_sum <= _MAX_WEIGHT_SUM:
        raise InputError(
            f"the sample weights sum to {weight_sum:.3g}, but training in float32 needs a sum from "
            f"{_MIN_WEIGHT_SUM:g} to {_MAX_WEIGHT_SUM:g}; divide them by their mean"
        )


def compute_gradient_scale(
    initial_gradients: Array | None, weight_sum: float, row_count: int, communicator: Communicator
) -> float:
    """Collective. Return the power of two that gradients are divided by, which is usually 1.

    Gains are proportional to the weights and to the squared gradients. The scale keeps them well
    above `MIN_GAIN` and within float32. `initial_gradients` is None if gradients have no unit.
    """
    typical_gradient = max_gradient = 1.0
    if initial_gradients is not None:
        gradient_range = compute_value_range(initial_gradients, communicator)
        typical_gradient = gradient_range.central_width or gradient_range.width or 1.0
        max_gradient = max(-gradient_range.minimum, gradient_range.maximum)
    scale = typical_gradient * math.sqrt(weight_sum / row_count)
    if scale >= _MIN_UNSCALED_GRADIENT:
        scale = 1.0
    scale = max(scale, 2 * max_gradient * math.sqrt(weight_sum / _MAX_GAIN))
    return 2.0 ** min(max(_floor_log2(scale), -_MAX_SCALE_EXPONENT), _MAX_SCALE_EXPONENT)


def scale_weights(
    objective: Objective, dataset: Dataset, communicator: Communicator
) -> Array | None:
    """Collective. Return the sample weights with which `objective` trains on a single target."""
    if isinstance(objective, PoissonObjective):
        return compute_poisson_weights(dataset, communicator)
    return dataset.weights


def compute_poisson_weights(dataset: Dataset, communicator: Communicator) -> Array | None:
    """Collective. Return the sample weights, scaled up if the labels are rates in small units.

    Poisson Hessians have the unit of the labels, and `l2` and `min_child_weight` assume that they
    count events. A positive row has at least one event, also if its weight is an exposure.
    """
    labels = dataset.labels
    weights = np.ones_like(labels) if dataset.weights is None else dataset.weights
    event_count = compute_exact_sum(labels * weights, communicator)
    if not event_count:
        return dataset.weights
    mean = event_count / compute_exact_sum(weights, communicator)
    if mean < _MIN_POISSON_MEAN or event_count > _MAX_WEIGHT_SUM:
        raise InputError(
            f"objective='poisson' needs a target with a mean of at least {_MIN_POISSON_MEAN:g} and "
            f"a weighted sum of at most {_MAX_WEIGHT_SUM:g}, not {mean:.3g} and {event_count:.3g}; "
            "multiply the target by a constant"
        )
    positive_row_count = compute_exact_sum((labels > 0) * weights.clip(max=1), communicator)
    if event_count >= _MIN_UNSCALED_COUNT * positive_row_count:
        return dataset.weights
    return weights * 2.0 ** -_floor_log2(event_count / positive_row_count)


def _floor_log2(value: float) -> int:
    return math.frexp(value)[1] - 1
