"""Columns whose distinct values float32 would merge."""

import numpy as np

LEVEL_COUNT = 30
_STEPS = np.arange(LEVEL_COUNT)

# The distinct values of each column, in ascending order.
LEVELS = {
    "yyyymmdd": (20180101 + _STEPS).astype(np.int32),
    "epoch seconds": 1_700_000_000 + 4 * _STEPS,
    "negative": -2e9 + _STEPS,
    "epoch nanoseconds": 1_700_000_000 * 10**9 + _STEPS,
    "uint64": np.uint64(2**64 - LEVEL_COUNT) + _STEPS.astype(np.uint64),
    "huge": 1e40 * (1 + _STEPS),
    "tiny": 1e-50 * _STEPS,
    "denormal": (1e-42 * _STEPS).astype(np.float32),
    "coordinates": 48.8566001 + 3e-7 * _STEPS,
    "within one float32": 1 + 1e-10 * _STEPS,
    "sentinels": np.array([-np.inf, -1, 0, 99999999, *(2e9 + _STEPS[5:]), np.inf]),
    "adjacent sentinels": np.array([*(0.1 * _STEPS[2:]), 99999998, 99999999]),
    "two clusters": 1_700_000_000 * 10**9 + _STEPS + (_STEPS > 15) * 10**15,
    "many magnitudes": 10.0 ** (20.0 * _STEPS - 290),
}


def make_column(name, row_count=600):
    """Return shuffled values, and a binary target that alternates between adjacent values."""
    indices = np.random.default_rng(0).permutation(row_count) % LEVEL_COUNT
    return LEVELS[name][indices], indices % 2
