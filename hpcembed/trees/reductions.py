"""Sums and quantiles over all ranks, whose results do not depend on how rows are partitioned."""

import math

import numpy as np

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import Array, to_host
from hpcembed.runtime.distributed.mpi import Communicator

_RADIX_BITS = 8
_RADIX = 1 << _RADIX_BITS
# Few candidates are sorted as int64 values that pack their segment, their key and their index.
_SEGMENT_BITS, _KEY_BITS, _INDEX_BITS = 16, 32, 15
_INT64_SUM_BITS = 62
_FLOAT64_SUM_BITS = 52
_MIN_SCALED_EXPONENT = -900  # keeps the scale of tiny values finite


def to_sortable_integers(floats: Array) -> Array:
    """Return integers that have the item size and the order of `floats`."""
    without_negative_zeros = floats + floats.dtype.type(0)
    return _invert_negative_magnitudes(without_negative_zeros.view(f"i{floats.itemsize}"))


def compute_exact_sum(values: Array, communicator: Communicator) -> float:
    """Collective. Sum in fixed point, so that order has no effect. Non-finite values give NaN."""
    scale = _compute_scale(values, _INT64_SUM_BITS, communicator)
    if math.isnan(scale):
        return scale
    local_sum = int(np.rint(values * scale).astype(np.int64).sum())
    return sum(communicator.allgather(local_sum)) / scale


def round_for_exact_sums(values: Array, communicator: Communicator) -> Array:
    """Collective. Round finite float64 values so that any sum of them, on all ranks, is exact."""
    scale = _compute_scale(values, _FLOAT64_SUM_BITS, communicator)
    return np.rint(values * scale) / scale


def compute_exact_mean(values: Array, weights: Array | None, communicator: Communicator) -> float:
    """Collective. Return the weighted mean, computed with `compute_exact_sum`."""
    values = values.astype(np.float64, copy=False)
    if weights is None:
        total = compute_exact_sum(values, communicator)
        return total / communicator.allreduce_count(len(values))
    weighted_sum = compute_exact_sum(values * weights, communicator)
    return weighted_sum / compute_exact_sum(weights, communicator)


def compute_segment_sums(
    values: Array, segment_ids: Array, segment_count: int, context: ExecutionContext
) -> np.ndarray:
    """Collective. Sum each segment in fixed point. Only a value of 0 is rounded to 0."""
    scale = _compute_scale(values, _FLOAT64_SUM_BITS, context.communicator)
    integers = np.copysign(np.ceil(abs(values) * scale), values)
    sums = context.device.scatter_add(segment_ids, segment_count, integers)
    context.collectives.allreduce_sum(sums)
    return to_host(sums) / scale


def quantize_weights(weights: Array | None, row_count: int, context: ExecutionContext) -> Array:
    """Collective. Return float64 integers proportional to `weights`, whose sums are exact."""
    if weights is None:
        return context.device.arrays.ones(row_count)
    return np.ceil(weights * _compute_scale(weights, _FLOAT64_SUM_BITS, context.communicator))


def compute_quantile(
    values: Array, weights: Array, quantile: float, context: ExecutionContext
) -> float:
    """Collective. Return `compute_segment_quantiles` for one segment that holds all values."""
    segment_ids = np.zeros_like(values)
    return float(compute_segment_quantiles(values, weights, segment_ids, 1, quantile, context)[0])


def compute_segment_quantiles(
    values: Array,
    weights: Array,
    segment_ids: Array,
    segment_count: int,
    quantile: float,
    context: ExecutionContext,
) -> np.ndarray:
    """Collective. Return the weighted quantile of each segment, or NaN for an empty segment.

    The quantile is the smallest value whose cumulative weight reaches that fraction of the total.
    `weights` must hold integers. A radix select finds it one byte at a time, from the highest,
    until few enough candidates remain to sort them.
    """
    device = context.device
    keys = to_sortable_integers(values)
    segment_ids = segment_ids.astype(np.int64)
    selected_keys = np.zeros(segment_count, f"i{values.itemsize}")
    top_shift = 8 * values.itemsize - _RADIX_BITS
    for shift in range(top_shift, -1, -_RADIX_BITS):
        min_digit = -_RADIX // 2 if shift == top_shift else 0  # the highest byte is signed
        bit_count = shift + _RADIX_BITS  # of the part of the keys that is yet to be selected
        if (
            bit_count <= _KEY_BITS
            and segment_count <= 1 << _SEGMENT_BITS
            and context.communicator.allreduce_count(len(keys)) <= 1 << _INDEX_BITS
        ):
            suffixes = (keys.astype(np.int64) - (min_digit << shift)) & ((1 << bit_count) - 1)
            sort_keys, weights = (
                context.communicator.allgatherv(to_host(array))
                for array in (segment_ids << _KEY_BITS | suffixes, weights)
            )
            if shift == top_shift:
                totals = np.bincount(sort_keys >> _KEY_BITS, weights, segment_count)
                remaining_weights = quantile * totals[:, None]
            suffixes = _select_by_sorting(sort_keys, weights, remaining_weights[:, 0])
            selected_keys += suffixes + (min_digit << shift)
            break
        digits = ((keys >> shift) - min_digit) & (_RADIX - 1)
        bin_indices = segment_ids * _RADIX + digits
        histogram = device.scatter_add(bin_indices, segment_count * _RADIX, weights)
        context.collectives.allreduce_sum(histogram)
        cumulative_weights = to_host(histogram).reshape(segment_count, _RADIX).cumsum(axis=1)
        if shift == top_shift:
            remaining_weights = quantile * cumulative_weights[:, -1:]
        is_below = cumulative_weights < remaining_weights
        selected_digits = is_below.sum(axis=1)
        remaining_weights -= np.where(is_below, cumulative_weights, 0).max(axis=1, keepdims=True)
        selected_keys += (selected_digits + min_digit) << shift
        candidates = np.flatnonzero(digits == device.to_device(selected_digits)[segment_ids])
        keys, weights, segment_ids = keys[candidates], weights[candidates], segment_ids[candidates]
    return _invert_negative_magnitudes(selected_keys).view(values.dtype)


def _select_by_sorting(
    sort_keys: np.ndarray, weights: np.ndarray, target_weights: np.ndarray
) -> np.ndarray:
    """Return each segment's smallest key whose cumulative weight reaches its target, or else 0.

    `sort_keys` hold the segment above the `_KEY_BITS` bits of the key.
    """
    packed = np.sort(sort_keys << _INDEX_BITS | np.arange(len(sort_keys)))  # faster than argsort
    order = packed & ((1 << _INDEX_BITS) - 1)
    sort_keys = np.concatenate([[0], packed >> _INDEX_BITS])
    cumulative_weights = np.concatenate([[0], weights[order].cumsum()])
    starts = sort_keys[1:].searchsorted(np.arange(len(target_weights)) << _KEY_BITS)
    indices = cumulative_weights.searchsorted(cumulative_weights[starts] + np.ceil(target_weights))
    return np.where(target_weights > 0, sort_keys[indices] & ((1 << _KEY_BITS) - 1), 0)


def _invert_negative_magnitudes(bits: Array) -> Array:
    """Invert all bits but the sign in each negative integer. The function is its own inverse."""
    return bits ^ (bits >> (8 * bits.itemsize - 1) & np.iinfo(bits.dtype).max)


def _compute_scale(values: Array, sum_bits: int, communicator: Communicator) -> float:
    """Collective. Return a power of two that keeps any sum of all values within `sum_bits`."""
    local_maximum = float(abs(values).max()) if len(values) else 0.0
    counts, maxima = zip(*communicator.allgather((len(values), local_maximum)), strict=True)
    if not np.isfinite(maxima).all():
        return math.nan
    max_exponent = max(math.frexp(max(maxima))[1], _MIN_SCALED_EXPONENT)
    return 2.0 ** (sum_bits - sum(counts).bit_length() - max_exponent)
