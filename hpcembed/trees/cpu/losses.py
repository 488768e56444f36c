"""The CPU loss kernels. Each has a counterpart of the same name in ../cuda/losses.cuh.

A loss kernel takes a `LossTile`, and writes the unweighted loss and gradient pairs of its rows.
The kernel that an objective names is compiled on first use.
"""

from typing import NamedTuple

import numpy as np

from hpcembed.runtime.compilation.fast_math import exp, log
from hpcembed.runtime.compilation.jit import Float, Int, jit_no_alloc

_ZERO = np.float32(0)
_ONE = np.float32(1)
_MIN_GAMMA_LABEL = 1e-45  # replaces a label that has underflowed float32


class LossTile(NamedTuple):
    """A range of rows that is small enough to stay in the cache."""

    rows: slice
    margins: np.ndarray  # float32 (outputs, all rows)
    labels: np.ndarray  # float32 (tile rows)
    parameters: np.ndarray  # float64, from `Objective.compute_kernel_parameters`
    gradients: np.ndarray  # output: float32 (outputs, all rows, 2)
    losses: np.ndarray  # output: float64 (tile rows)
    scratch: np.ndarray  # float32 (2, at least the tile rows)


@jit_no_alloc(forceinline=True)
def store_pair(pairs: np.ndarray, row: Int, gradient: Float | Int, hessian: Float | Int) -> None:
    """Set `pairs[row]`. LLVM vectorizes a loop only if it can see that the pairs are contiguous."""
    pairs.flat[2 * row] = gradient
    pairs.flat[2 * row + 1] = hessian


@jit_no_alloc()
def evaluate_squared_error(tile: LossTile) -> None:
    """Evaluate the squared error. The gradient pairs are those of half of it."""
    margins, pairs = tile.margins[0][tile.rows], tile.gradients[0][tile.rows]
    for row in range(len(tile.labels)):
        error = margins[row] - tile.labels[row]
        store_pair(pairs, row, error, 1)
        tile.losses[row] = np.float64(error) ** 2


@jit_no_alloc()
def evaluate_pinball_loss(tile: LossTile) -> None:
    """Evaluate the pinball loss, with a gradient that falls linearly to 0 near the label.

    Margins approach a frequent label from one side only, so unsmoothed gradients would never
    separate its rows from those with labels beyond it.
    """
    margins, pairs = tile.margins[0][tile.rows], tile.gradients[0][tile.rows]
    quantile, smoothing_width = tile.parameters[0], tile.parameters[1]
    for row in range(len(tile.labels)):
        error = margins[row] - tile.labels[row]
        slope = (error > 0) - quantile
        store_pair(pairs, row, slope * min(abs(float(error)) / smoothing_width, 1), 1)
        tile.losses[row] = slope * error


@jit_no_alloc()
def evaluate_huber_loss(tile: LossTile) -> None:
    """Evaluate the Huber loss, with Hessians of 1 so that they count rows."""
    margins, pairs = tile.margins[0][tile.rows], tile.gradients[0][tile.rows]
    delta = tile.parameters[0]
    for row in range(len(tile.labels)):
        error = np.float64(margins[row] - tile.labels[row])
        clipped_error = min(max(error, -delta), delta)
        store_pair(pairs, row, clipped_error, 1)
        tile.losses[row] = clipped_error * (error - clipped_error / 2)


@jit_no_alloc()
def evaluate_poisson_deviance(tile: LossTile) -> None:
    """Evaluate the Poisson deviance. The gradient pairs are those of half of it."""
    margins, pairs = tile.margins[0][tile.rows], tile.gradients[0][tile.rows]
    for row in range(len(tile.labels)):
        mean = np.exp(np.float64(margins[row]))
        count = np.float64(tile.labels[row])
        store_pair(pairs, row, mean - count, mean)
        log_ratio_term = count * (np.log(count) - margins[row]) if count > 0 else 0
        tile.losses[row] = 2 * (mean - count + log_ratio_term)


@jit_no_alloc()
def evaluate_tweedie_deviance(tile: LossTile) -> None:
    """Evaluate the Tweedie deviance. The gradients are those of half of it, times a factor.

    A leaf's optimal weight is log(r), where r is the ratio of its sums of the two terms below. With
    their mean as the Hessian, the step is 2 (r - 1) / (r + 1), which is close and never overshoots.
    """
    margins, pairs = tile.margins[0][tile.rows], tile.gradients[0][tile.rows]
    power, factor = tile.parameters[0], tile.parameters[1]
    for row in range(len(tile.labels)):
        label = np.float64(tile.labels[row])
        mean_term = np.exp((2 - power) * margins[row])
        label_term = 0.0
        half_deviance = mean_term / (2 - power)
        if label > 0:
            label_term = label * np.exp((1 - power) * margins[row])
            half_deviance += (label_term - label ** (2 - power) / (2 - power)) / (power - 1)
        gradient, hessian = mean_term - label_term, (mean_term + label_term) / 2
        store_pair(pairs, row, factor * gradient, factor * hessian)
        tile.losses[row] = 2 * half_deviance


@jit_no_alloc()
def evaluate_gamma_deviance(tile: LossTile) -> None:
    """Evaluate the gamma deviance, with the gradient pairs of a Tweedie power of 2."""
    margins, pairs = tile.margins[0][tile.rows], tile.gradients[0][tile.rows]
    for row in range(len(tile.labels)):
        log_ratio = np.log(max(np.float64(tile.labels[row]), _MIN_GAMMA_LABEL)) - margins[row]
        ratio = np.exp(log_ratio)
        store_pair(pairs, row, 1 - ratio, (1 + ratio) / 2)
        tile.losses[row] = 2 * (ratio - 1 - log_ratio)


@jit_no_alloc()
def evaluate_logistic_loss(tile: LossTile) -> None:
    """Evaluate the binary log loss, in a form whose exponential cannot overflow."""
    margins, pairs = tile.margins[0][tile.rows], tile.gradients[0][tile.rows]
    for row in range(len(tile.labels)):
        sign = _ONE - tile.labels[row] - tile.labels[row]
        wrong_class_margin = sign * margins[row]
        min_odds = exp(-abs(margins[row]))
        max_probability = _ONE / (_ONE + min_odds)
        gradient = sign * max_probability * (_ONE if wrong_class_margin > 0 else min_odds)
        store_pair(pairs, row, gradient, min_odds * max_probability * max_probability)
        tile.losses[row] = max(wrong_class_margin, _ZERO) - log(max_probability)


@jit_no_alloc()
def evaluate_softmax_loss(tile: LossTile) -> None:
    """Evaluate the multiclass log loss."""
    labels = tile.labels
    output_count = len(tile.margins)
    hessian_factor = np.float32(tile.parameters[0])
    max_margins, exp_sums = tile.scratch[0], tile.scratch[1]
    max_margins[:] = -np.inf
    exp_sums[:] = 0
    for output in range(output_count):
        margins = tile.margins[output][tile.rows]
        for row in range(len(labels)):
            max_margins[row] = max(max_margins[row], margins[row])
    for output in range(output_count):
        margins = tile.margins[output][tile.rows]
        for row in range(len(labels)):
            exp_sums[row] += exp(margins[row] - max_margins[row])
    for output in range(output_count):
        margins, pairs = tile.margins[output][tile.rows], tile.gradients[output][tile.rows]
        for row in range(len(labels)):
            probability = exp(margins[row] - max_margins[row]) / exp_sums[row]
            is_label = np.float32(labels[row] == np.float32(output))
            hessian = hessian_factor * probability * (_ONE - probability)
            store_pair(pairs, row, probability - is_label, hessian)
    for row in range(len(labels)):
        label_margin = tile.margins[int(labels[row]), tile.rows.start + row]
        tile.losses[row] = log(exp_sums[row]) + max_margins[row] - label_margin


@jit_no_alloc()
def evaluate_precomputed(tile: LossTile) -> None:
    """Keep the gradient pairs that the host wrote, and report the squared gradient as the loss."""
    tile.losses[:] = 0
    for output in range(len(tile.gradients)):
        pairs = tile.gradients[output][tile.rows]
        for row in range(len(tile.labels)):
            tile.losses[row] += np.float64(pairs[row, 0]) ** 2
