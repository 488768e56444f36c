"""Significance tests that decide which statistics of a categorical column become features.

They run on the host, on sums that all ranks share.
"""

import math
from typing import NamedTuple

import numpy as np

MIN_Z_SCORE = 3.0
_MIN_PRIOR_WEIGHT = 1.0
_MAX_PRIOR_WEIGHT = 1000.0
_RATE_ITERATIONS = 30


class ResidualSums(NamedTuple):
    """Sums over the rows of each category. Residuals have mean 0, and weights have mean 1."""

    row_counts: np.ndarray
    weights: np.ndarray
    residuals: np.ndarray
    squares: np.ndarray
    fourth_powers: np.ndarray


class CategoryEffect(NamedTuple):
    """The evidence that the mean residual differs between categories."""

    z_score: float
    prior_weight: float  # the variance within categories over that between them, in rows


def estimate_effect(sums: ResidualSums) -> CategoryEffect:
    """Test whether the residuals of different rows in a category are correlated.

    Without an effect, their products have mean 0 whatever the distribution and the weights are.
    """
    is_repeated = sums.row_counts > 1
    counts, weights, residuals, squares, fourth_powers = (terms[is_repeated] for terms in sums)
    scales = 1 / (weights + 1)  # keeps the largest categories from dominating the test
    product_sum = (scales * (residuals**2 - squares)).sum()
    variance = 2 * (scales**2 * (squares**2 - fourth_powers)).sum()
    if not (product_sum > 0 and variance > 0):
        return CategoryEffect(0.0, _MAX_PRIOR_WEIGHT)
    between_variance = product_sum / (scales * weights**2 * (1 - 1 / counts)).sum()
    prior_weight = squares.sum() / weights.sum() / between_variance - 1
    prior_weight = min(max(prior_weight, _MIN_PRIOR_WEIGHT), _MAX_PRIOR_WEIGHT)
    return CategoryEffect(product_sum / math.sqrt(variance), prior_weight)


def is_overdispersed(row_counts: np.ndarray) -> bool:
    """Return whether the counts vary more than those of equally probable categories would.

    Categories without rows are not observed, so the reference is the zero-truncated Poisson.
    """
    counts = row_counts[row_counts > 0]
    mean = float(counts.mean())
    if mean == 1:
        return False
    rate = min(mean, 2 * (mean - 1))  # an upper bound, from which Newton's method converges
    for _ in range(_RATE_ITERATIONS):
        rate -= (rate + mean * math.expm1(-rate)) / (1 - mean * math.exp(-rate))
    dispersion = counts.var() / (mean * (1 + rate - mean))
    return bool(dispersion > 1 + MIN_Z_SCORE * math.sqrt((2 + 1 / (mean - 1)) / len(counts)))
