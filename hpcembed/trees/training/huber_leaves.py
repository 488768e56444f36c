"""The leaf weights of the Huber objective.

Its gradients are clipped at delta, so a Newton step with Hessians of 1 would move a leaf by at most
delta per round. Each leaf instead takes a step of iteratively reweighted least squares, which is in
proportion to its residuals and cannot raise the loss.
"""

import numpy as np

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import Array
from hpcembed.trees.options import TreeOptions
from hpcembed.trees.reductions import compute_segment_sums

# The penalty of `l2` on a leaf of outliers halves with each such multiple of `l2` in its weight.
_PENALTY_HALF_LIFE = 4


def compute_huber_leaf_weights(
    residuals: Array,
    row_weights: Array,
    row_leaves: Array,
    covers: np.ndarray,
    delta: float,
    options: TreeOptions,
    context: ExecutionContext,
) -> np.ndarray:
    """Collective. Return the weight of each node, which is 0 if it has no rows.

    `row_weights` are proportional to the sample weights, and `covers` are the sums of the latter.
    """
    l1, l2 = options.l1, options.effective.l2
    residuals = residuals.astype(np.float64)
    inlier_weights = row_weights * (delta / abs(residuals).clip(min=delta))
    weight_sums, inlier_sums, residual_sums = (
        compute_segment_sums(values, row_leaves, len(covers), context)
        for values in (row_weights, inlier_weights, inlier_weights * residuals)
    )
    weight_sums[weight_sums == 0] = np.inf
    inlier_fractions = inlier_sums / weight_sums
    covers = covers.astype(np.float64)
    gradient_sums = residual_sums / weight_sums * covers
    numerators = np.sign(gradient_sums) * (abs(gradient_sums) - l1).clip(min=0)
    # The full penalty keeps a few outliers from being fitted, but would stall a distant cluster.
    penalty_fractions = np.exp2(-covers / (_PENALTY_HALF_LIFE * l2)) if l2 else 0
    denominators = inlier_fractions * covers + l2 * np.maximum(inlier_fractions, penalty_fractions)
    return np.divide(numerators, denominators, out=np.zeros_like(covers), where=denominators > 0)
