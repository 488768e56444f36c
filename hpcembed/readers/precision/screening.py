"""Cheap tests for the features that may need an encoding, applied to all features at once.

A *key* is an int64 that combines a feature index with a float32 value. Keys sort by feature and
then by value, and adjacent float32 values have consecutive keys.
"""

import numpy as np

from hpcembed.readers.precision.criterion import (
    MAX_COLLISION_RATE,
    MAX_EXACT_SPAN,
    MAX_NON_INTEGER_COLLISION_RATE,
    are_distinct,
    compute_max_weight,
)
from hpcembed.readers.precision.encoding import is_tiny, round_to_float32
from hpcembed.readers.precision.exact import may_be_rounded_integer

_MAX_FLOAT32_INTEGER = 2.0**24  # float32 may round the integers from this magnitude on
_MAX_SENTINEL_COUNT = 8
_VALUE_BITS = 32


def screen_dense_features(sample: np.ndarray, edge_rows: np.ndarray) -> np.ndarray:
    """Return the indices of the features whose exact values must be examined.

    `sample` has float32 rows. `edge_rows` has a few rows as float64, or as float32 if the type of
    the table makes that exact.
    """
    is_suspect = is_tiny(sample).any(axis=0) | is_tiny(edge_rows).any(axis=0)
    if edge_rows.dtype == np.float32:
        return np.flatnonzero(is_suspect)
    sorted_values = np.ascontiguousarray(round_to_float32(sample).T)
    sorted_values.sort()
    # Continuous features have too few equal values to reach the collision rate.
    is_repeated = sorted_values[:, 1:] == sorted_values[:, :-1]
    repeated_counts = np.count_nonzero(is_repeated, axis=1)
    distinct_counts = np.count_nonzero(~np.isnan(sorted_values), axis=1) - repeated_counts
    is_candidate = (repeated_counts + 1) ** 2 > MAX_COLLISION_RATE * distinct_counts**2
    is_candidate |= (abs(sorted_values) >= _MAX_FLOAT32_INTEGER).any(axis=1)
    if is_candidate.any():
        is_suspect[is_candidate] |= _may_collide(
            sorted_values[is_candidate], edge_rows[:, is_candidate]
        )
    return np.flatnonzero(is_suspect)


def _may_collide(sorted_values: np.ndarray, edge_rows: np.ndarray) -> np.ndarray:
    """Return a mask of the features, the rows of `sorted_values`, that may have many collisions.

    Equal values are either repetitions or collisions. This bounds the collision rate by counting
    them as collisions wherever there is a sign that float32 has rounded them.
    """
    feature_count = len(sorted_values)
    is_present = ~np.isnan(sorted_values)
    row_counts = is_present.sum(axis=1)
    values = sorted_values[is_present]
    keys = _compute_keys(np.arange(feature_count).repeat(row_counts), values)

    # The following arrays have one element for each value that occurs more than once.
    gaps = np.diff(keys, prepend=keys[:1] - 2, append=keys[-1:] + 2)
    starts, stops = np.flatnonzero(np.diff(gaps == 0)).reshape(-1, 2).T + np.array([[0], [1]])
    counts, features = stops - starts, keys[starts] >> _VALUE_BITS
    has_neighbor = (gaps[starts] == 1) | (gaps[stops] == 1)
    is_large = abs(values[starts]) >= _MAX_FLOAT32_INTEGER
    edge_features = np.broadcast_to(np.arange(feature_count), edge_rows.shape)
    colliding_keys = _find_colliding_keys(edge_features.ravel(), edge_rows.ravel())
    # The edge rows can show that large values are repetitions. If a feature has too many for them
    # to contain each, as a column of IDs does, one repetition is taken to be representative.
    has_ids = np.bincount(features[is_large], minlength=feature_count) > _MAX_SENTINEL_COUNT
    has_ids &= _repeats_large_values(edge_rows)
    has_ids[colliding_keys >> _VALUE_BITS] = False
    is_repetition = has_ids[features] | np.isin(keys[starts], _find_recurring_keys(edge_rows))
    may_collide = (
        np.isin(keys[starts], colliding_keys)
        | (has_neighbor & ~_has_float32_source(edge_rows)[features])
        | (is_large & ~is_repetition)
    )

    # Only large values can be colliding integers.
    pair_weights = np.where(is_large, 1, MAX_COLLISION_RATE / MAX_NON_INTEGER_COLLISION_RATE)
    pair_weights *= may_collide
    pair_counts = np.bincount(features, pair_weights * counts * (counts - 1), feature_count)
    excess_counts = (counts - compute_max_weight(row_counts)[features]).clip(min=0)
    total_weights = row_counts - np.bincount(features, excess_counts, feature_count)
    with np.errstate(invalid="ignore", over="ignore"):
        spans = sorted_values[np.arange(feature_count), row_counts - 1] - sorted_values[:, 0]
    has_large_pairs = np.bincount(features, may_collide & is_large, feature_count) > 0
    has_exact_encoding = has_large_pairs & (spans <= MAX_EXACT_SPAN)
    return has_exact_encoding | (pair_counts > MAX_COLLISION_RATE * total_weights**2)


def screen_sparse_features(features: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the distinct `features` whose exact `values` collide or are too small for float32."""
    is_rounded = np.isin(features, features[round_to_float32(values) != values])
    features, values = features[is_rounded].astype(np.int64), values[is_rounded]
    colliding_features = _find_colliding_keys(features, values) >> _VALUE_BITS
    return np.union1d(colliding_features, features[is_tiny(values)])


def _compute_keys(features: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the keys of the float32 `values`, none of which is NaN or -0.0."""
    bits = values.view(np.int32)
    ordinals = (bits ^ ((bits >> 31) | np.int32(-(2**31)))).view(np.uint32)
    return features << _VALUE_BITS | ordinals


def _find_colliding_keys(features: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the keys to which several distinct `values` of a feature are rounded."""
    is_present = ~np.isnan(values)
    keys = _compute_keys(features[is_present], round_to_float32(values[is_present]))
    order = keys.argsort()
    keys, values = keys[order], values[is_present][order]
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    minima, maxima = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    differing = np.flatnonzero(minima < maxima)
    return keys[starts[differing[are_distinct(minima[differing], maxima[differing])]]]


def _find_recurring_keys(edge_rows: np.ndarray) -> np.ndarray:
    """Return the keys of the large values that occur in rows that are not consecutive.

    Consecutive rows say nothing about the rest of a sorted column.
    """
    starts_run = np.ones(edge_rows.shape, bool)
    starts_run[1:] = edge_rows[1:] != edge_rows[:-1]
    starts_run[len(edge_rows) // 2] = True  # the first of the last rows
    rows, features = np.nonzero(starts_run & _is_large(edge_rows))
    keys = _compute_keys(features, round_to_float32(edge_rows[rows, features]))
    keys, run_counts = np.unique(keys, return_counts=True)
    return keys[run_counts > 1]


def _has_float32_source(rows: np.ndarray) -> np.ndarray:
    """Return a mask of the features that have fractions, and that float32 represents exactly."""
    is_rounded = (round_to_float32(rows) != rows) & ~np.isnan(rows)
    return (np.floor(rows) < rows).any(axis=0) & ~is_rounded.any(axis=0)


def _repeats_large_values(rows: np.ndarray) -> np.ndarray:
    """Return a mask of the features that repeat a large value."""
    rows = np.sort(rows, axis=0)
    return np.any((rows[1:] == rows[:-1]) & _is_large(rows[1:]), axis=0)


def _is_large(values: np.ndarray) -> np.ndarray:
    """Return a mask of the exact float64 `values` at which float32 may round integers."""
    return (abs(values) >= _MAX_FLOAT32_INTEGER) & ~may_be_rounded_integer(values)
