"""The decision whether a column needs an encoding, and the choice of that encoding.

Distinct values *collide* if their float32 features are equal. A column's *collision rate* is the
probability that two random rows collide. Unlike the number of collisions, it does not grow with
the number of rows.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hpcembed.readers.precision.encoding import NumberEncoding, is_tiny, round_to_float32

# At this rate, float32 resolves 64 values per histogram bin. Normal noise has a rate of 2^-26.
MAX_COLLISION_RATE = 2.0**-14
# Non-integers are mostly measurements, such as coordinates, for which 8 values per bin suffice.
MAX_NON_INTEGER_COLLISION_RATE = 2.0**-11
# Integers with at most this span would be exact without their offset, so any collision counts.
MAX_EXACT_SPAN = 2.0**24

_MAX_VALUE_WEIGHT = 2.0**-6  # as a fraction of the rows
_MIN_SEPARATED_WEIGHT = 2.0**-9  # as a fraction of the total weight
_ROUNDING_TOLERANCE = 2.0**-40
_MAX_FLOAT32 = float(np.finfo(np.float32).max)


class _Collisions(NamedTuple):
    """The collisions among the sorted distinct values of a column."""

    rate: float
    weights: np.ndarray  # per value: the total weight of its float32, or 0 without a collision


def choose_encoding(
    sample: np.ndarray, features: np.ndarray | None = None
) -> NumberEncoding | None:
    """Return the encoding for a column, given a sample of its exact values, or None if unneeded.

    `features` are those of the sample without an encoding, if they are not the rounded values.
    """
    features = round_to_float32(sample if features is None else features)
    is_present = ~np.isnan(sample)
    values, indices, counts = np.unique(sample[is_present], return_index=True, return_counts=True)
    if len(values) < 2:
        return None
    # A sentinel that fills most rows must not hide the collisions among the others.
    weights = np.minimum(counts, compute_max_weight(counts.sum()))
    weights /= weights.sum()
    collisions = _find_collisions(values, weights, features[is_present][indices])
    is_denormal = is_tiny(values)
    finite_values = values[np.isfinite(values)]
    are_integers = bool(_is_integer(finite_values).all())
    has_rare_collisions = 0 < collisions.rate <= MAX_COLLISION_RATE
    if has_rare_collisions and are_integers and 0 < np.ptp(finite_values) <= MAX_EXACT_SPAN:
        return NumberEncoding(int((finite_values[0] + finite_values[-1]) / 2))
    max_rate = MAX_COLLISION_RATE if are_integers else MAX_NON_INTEGER_COLLISION_RATE
    # Devices order denormals differently, so a frequent one needs a scale even without collisions.
    if collisions.rate <= max_rate and weights[is_denormal].sum() ** 2 <= MAX_COLLISION_RATE:
        return None

    is_lossy = np.isfinite(values) & ((collisions.weights > 0) | is_denormal)
    candidates = [
        (encoding, _find_collisions(values, weights, encoding.encode_values(values)))
        for encoding in _list_candidates(values[is_lossy], weights[is_lossy], are_integers)
    ]
    encoding, remaining = min(candidates, key=lambda pair: max(pair[1].rate, MAX_COLLISION_RATE))
    # Cancellation errors scatter the repetitions of every value, so no origin removes most of them.
    cannot_be_error = _is_integer(values) | is_denormal | (abs(values) > _MAX_FLOAT32)
    if remaining.rate > collisions.rate / 2 and not cannot_be_error[is_lossy].any():
        return None
    features = encoding.encode_values(values)
    is_separator = (features[1:] == features[:-1]) & (remaining.weights[1:] > _MIN_SEPARATED_WEIGHT)
    return replace(encoding, separators=tuple(values[1:][is_separator]))


def compute_max_weight(row_count: np.ndarray | np.integer) -> np.ndarray:
    """Return the number of rows beyond which a value's frequency does not add to its weight."""
    return np.maximum(row_count * _MAX_VALUE_WEIGHT, 1)


def are_distinct(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return where `low` is below `high` by more than a rounding error, as in 0.1 + 0.2."""
    with np.errstate(invalid="ignore", over="ignore"):
        exceeds_tolerance = high - low >= _ROUNDING_TOLERANCE * np.maximum(abs(low), abs(high))
    return (low < high) & (exceeds_tolerance | (_is_integer(low) & _is_integer(high)))


def _is_integer(values: np.ndarray) -> np.ndarray:
    """Return a mask of the values that int64 or uint64 can represent."""
    return (np.rint(values) == values) & (values >= -(2.0**63)) & (values < 2.0**64)


def _find_collisions(values: np.ndarray, weights: np.ndarray, features: np.ndarray) -> _Collisions:
    """Return the collisions of the sorted distinct `values`, whose `weights` sum to 1."""
    starts = np.flatnonzero(np.concatenate([[True], features[1:] != features[:-1]]))
    sizes = np.diff(starts, append=len(values))
    is_collision = are_distinct(values[starts], values[starts + sizes - 1])
    totals = np.add.reduceat(weights, starts) * is_collision
    rates = totals**2 - np.add.reduceat(weights**2, starts) * is_collision
    return _Collisions(float(rates.sum()), totals.repeat(sizes))


def _list_candidates(
    values: np.ndarray, weights: np.ndarray, are_integers: bool
) -> list[NumberEncoding]:
    """Return encodings that may resolve the sorted finite `values`, the simplest first."""
    median = values[weights.cumsum().searchsorted(weights.sum() / 2)]
    candidates = []
    for origin in (np.longdouble(0), median):
        unscaled = NumberEncoding(int(origin) if are_integers else float(origin))
        distances = np.sort(abs(values[values != origin] - origin))
        candidates.append(unscaled)
        if len(distances):
            _, exponent = np.frexp(distances[len(distances) // 2])
            candidates.append(replace(unscaled, exponent=-int(exponent)))
    return candidates
