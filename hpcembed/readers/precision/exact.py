"""Conversion of columns to exact values, which are arrays of `np.longdouble`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcembed.readers.values import to_numpy
from hpcembed.runtime.devices.base import Array, to_host

_LOW_DIGITS = 10
_INTEGER_PATTERN = (
    rf"^\s*[+-]?0*(?P<high>\d{{1,{_LOW_DIGITS}}})(?P<low>\d{{{_LOW_DIGITS}}})(?:[.,]0*)?\s*$"
)


def may_be_rounded_integer(values: np.ndarray) -> np.ndarray:
    """Return a mask of the float64 `values` to which an int64 or a uint64 may have been rounded."""
    return (abs(values) >= 2.0**53) & (abs(values) <= 2.0**64)


def restore_integers(values: np.ndarray, strings: pa.Array) -> np.ndarray:
    """Return the exact values of `strings`, which were parsed to the float64 `values`."""
    exact_values = values.astype(np.longdouble)
    indices = np.flatnonzero(may_be_rounded_integer(values))
    matches = pc.extract_regex(strings.take(indices), _INTEGER_PATTERN)
    indices = indices[to_numpy(matches.is_valid())]
    high, low = (to_numpy(digits.cast(pa.int64())) for digits in matches.drop_null().flatten())
    magnitudes = high.astype(np.longdouble) * 10**_LOW_DIGITS + low
    exact_values[indices] = np.copysign(magnitudes, values[indices])
    return exact_values


def convert_arrow_numbers(array: pa.Array) -> np.ndarray:
    """Return the exact values of an integer, floating-point or boolean array. Nulls are NaN."""
    values = np.full(len(array), np.nan, np.longdouble)
    values[to_numpy(array.is_valid())] = to_numpy(array.drop_null())
    return values


def convert_array(array: Array) -> np.ndarray:
    """Return the exact values of a NumPy or CuPy array, in host memory."""
    array = to_host(array)
    if array.dtype.kind in "biuf":
        return array.astype(np.longdouble)
    # A string must be rounded as in a file: to float64, unless it is a large integer.
    values = array.astype(np.float64).astype(np.longdouble)
    is_large_integer = may_be_rounded_integer(values)
    values[is_large_integer] = array[is_large_integer].astype(np.longdouble)
    return values


def parse_compactly(strings: pa.Array) -> np.ndarray:
    """Parse numeric literals to the narrowest floating-point type that holds them exactly."""
    values = to_numpy(strings.cast(pa.float64()))
    if may_be_rounded_integer(values).any():
        return restore_integers(values, strings)
    with np.errstate(over="ignore"):
        narrow_values = values.astype(np.float32)
    return narrow_values if np.array_equal(narrow_values, values) else values
