"""The CPU implementation of `RankingKernels`."""

import numpy as np
from numba import prange

from hpcembed.runtime.compilation.jit import jit_parallel, jit_serial
from hpcembed.trees.structs import TRUNCATION_LEVEL

_MIN_MARGIN_DISTANCE = 0.01  # bounds the weight of a pair whose margins are equal


@jit_parallel()
def compute_lambdas(
    sorted_rows: np.ndarray,
    group_starts: np.ndarray,
    inverse_ideal_dcgs: np.ndarray,
    margins: np.ndarray,
    gains: np.ndarray,
    gradients: np.ndarray,
) -> None:
    for group in prange(len(inverse_ideal_dcgs)):
        rows = sorted_rows[group_starts[group] : group_starts[group + 1]]
        pairs = _compute_group_lambdas(margins[rows], gains[rows], inverse_ideal_dcgs[group])
        for position in range(len(rows)):
            gradients[rows[position], 0] = pairs[position, 0]
            gradients[rows[position], 1] = pairs[position, 1]


@jit_serial()
def _compute_group_lambdas(
    margins: np.ndarray, gains: np.ndarray, inverse_ideal_dcg: float
) -> np.ndarray:
    """Return the gradient pairs of one query group, whose rows are sorted by descending margin."""
    pairs = np.zeros((len(gains), 2))
    discounts = 1 / np.log2(np.arange(len(gains)) + 2)
    are_all_tied = margins[0] == margins[-1]
    lambda_sum = 0.0
    for position in range(min(len(gains), TRUNCATION_LEVEL)):
        for other in range(position + 1, len(gains)):
            gain_difference = gains[position] - gains[other]
            if gain_difference == 0:
                continue
            sign = np.sign(gain_difference)
            margin_difference = sign * (margins[position] - margins[other])
            discount_difference = discounts[position] - discounts[other]
            weight = abs(gain_difference) * discount_difference * inverse_ideal_dcg
            if not are_all_tied:
                weight /= _MIN_MARGIN_DISTANCE + abs(margin_difference)
            swap_probability = 1 / (1 + np.exp(margin_difference))
            gradient = sign * swap_probability * weight
            hessian = swap_probability * (1 - swap_probability) * weight
            pairs[position, 0] -= gradient
            pairs[other, 0] += gradient
            pairs[position, 1] += hessian
            pairs[other, 1] += hessian
            lambda_sum += 2 * swap_probability * weight
    return pairs * (np.log1p(lambda_sum) / (lambda_sum * np.log(2)) if lambda_sum > 0 else 1)
