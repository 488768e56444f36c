"""The formulas for leaf weights and split gains, which all CPU splitters share.

With G and H as the sums of a node's gradients and Hessians, its leaf weight is a quotient. The
numerator is -G soft-thresholded by l1, and the denominator is H + l2.
"""

from typing import NamedTuple

import numpy as np

from hpcembed.runtime.compilation.jit import jit_no_alloc
from hpcembed.trees.structs import CATEGORICAL

_ROUNDING_TOLERANCE = 1e-9


class SplitEvaluator(NamedTuple):
    """The parameters for evaluating the splits of one node on one column."""

    l1: float
    l2: float
    gradient_unit: float
    hessian_unit: float
    min_gain: float
    min_child_weight: float
    lower_bound: float  # of the leaf weights
    upper_bound: float
    parent_gradient: float
    parent_hessian: float
    parent_gain: float
    monotone_constraint: int


class _ChildTerms(NamedTuple):
    """The numerators and denominators of the leaf weights of a split's children."""

    left_numerator: float
    right_numerator: float
    left_denominator: float
    right_denominator: float
    satisfies_min_child_weight: bool


@jit_no_alloc()
def make_split_evaluator(
    params: np.void,
    node: np.void,
    gradient: int,
    hessian: int,
    column_type: int,
    row_fraction: float,
) -> SplitEvaluator:
    """Return the evaluator for a node with the quantized sums `gradient` and `hessian`."""
    parent_gradient = gradient * params["gradient_unit"]
    parent_hessian = hessian * params["hessian_unit"]
    parent_gain = _compute_gain_for_weight(
        _compute_numerator(parent_gradient, params["l1"]),
        parent_hessian + params["l2"],
        compute_leaf_weight(params, node, gradient, hessian),
    )
    return SplitEvaluator(
        l1=params["l1"],
        l2=params["l2"],
        gradient_unit=params["gradient_unit"],
        hessian_unit=params["hessian_unit"],
        min_gain=params["min_gain"] * row_fraction,
        min_child_weight=max(params["min_child_weight"] * row_fraction, params["hessian_unit"]),
        lower_bound=node["lower_bound"],
        upper_bound=node["upper_bound"],
        parent_gradient=parent_gradient,
        parent_hessian=parent_hessian,
        parent_gain=parent_gain,
        monotone_constraint=int(column_type) * (column_type != CATEGORICAL),
    )


@jit_no_alloc()
def compute_leaf_weight(params: np.void, node: np.void, gradient: int, hessian: int) -> float:
    """Return the optimal weight for these quantized sums, within the bounds of `node`."""
    numerator = _compute_numerator(gradient * params["gradient_unit"], params["l1"])
    denominator = hessian * params["hessian_unit"] + params["l2"]
    weight = numerator / denominator if denominator > 0 else 0.0
    return min(max(weight, node["lower_bound"]), node["upper_bound"])


@jit_no_alloc(inline="always")
def compute_split_gain(evaluator: SplitEvaluator, left_gradient: int, left_hessian: int) -> float:
    """Return the gain of a split, or 0 if it violates a constraint."""
    left, right, left_denominator, right_denominator, is_valid = _compute_child_terms(
        evaluator, left_gradient, left_hessian
    )
    if not is_valid:
        return 0.0
    lower_bound, upper_bound = evaluator.lower_bound, evaluator.upper_bound
    max_unclipped_weight = min(-lower_bound, upper_bound)
    if (
        abs(left) <= max_unclipped_weight * left_denominator
        and abs(right) <= max_unclipped_weight * right_denominator
        and not evaluator.monotone_constraint
    ):
        children_gain = left * left * right_denominator + right * right * left_denominator
        children_gain /= left_denominator * right_denominator
    else:
        left_weight = min(max(left / left_denominator, lower_bound), upper_bound)
        right_weight = min(max(right / right_denominator, lower_bound), upper_bound)
        if evaluator.monotone_constraint * (right_weight - left_weight) < 0:
            return 0.0
        left_gain = _compute_gain_for_weight(left, left_denominator, left_weight)
        right_gain = _compute_gain_for_weight(right, right_denominator, right_weight)
        children_gain = left_gain + right_gain
    gain = children_gain - evaluator.parent_gain
    return gain if gain >= evaluator.min_gain else 0.0


@jit_no_alloc(inline="always")
def may_reach_gain(
    evaluator: SplitEvaluator, left_gradient: int, left_hessian: int, gain: float
) -> bool:
    """Return False only if `compute_split_gain` would return less than `gain`.

    This ignores the bounds on leaf weights, which can only lower a gain, and so needs no division.
    """
    left, right, left_denominator, right_denominator, is_valid = _compute_child_terms(
        evaluator, left_gradient, left_hessian
    )
    scaled_gain = left * left * right_denominator + right * right * left_denominator
    required = (max(gain, evaluator.min_gain) + evaluator.parent_gain) * (1 - _ROUNDING_TOLERANCE)
    return is_valid & (scaled_gain >= required * left_denominator * right_denominator)


@jit_no_alloc(forceinline=True)
def _compute_child_terms(evaluator: SplitEvaluator, gradient: int, hessian: int) -> _ChildTerms:
    """Return the terms of the split whose left child has these quantized sums."""
    left_gradient = gradient * evaluator.gradient_unit
    left_hessian = hessian * evaluator.hessian_unit
    right_hessian = evaluator.parent_hessian - left_hessian
    min_hessian = evaluator.min_child_weight
    return _ChildTerms(
        _compute_numerator(left_gradient, evaluator.l1),
        _compute_numerator(evaluator.parent_gradient - left_gradient, evaluator.l1),
        left_hessian + evaluator.l2,
        right_hessian + evaluator.l2,
        (left_hessian >= min_hessian) & (right_hessian >= min_hessian),
    )


@jit_no_alloc()
def _compute_numerator(gradient: float, l1: float) -> float:
    """Return `-gradient`, soft-thresholded by `l1`."""
    return min(max(gradient, -l1), l1) - gradient


@jit_no_alloc()
def _compute_gain_for_weight(numerator: float, denominator: float, weight: float) -> float:
    """Return twice the reduction in loss from a leaf with `weight`."""
    return weight * (2 * numerator - denominator * weight)
