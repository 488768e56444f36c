"""The row records that replicas exchange, and the custom MPI operation that sums them.

A record holds two float32 statistics on a row's training, followed by the row's delta as bfloat16.
An array of records is float32, with one row per record.
"""

from typing import NamedTuple

import numpy as np

from hpcembed.runtime.compilation.jit import Float, Int, jit_serial
from hpcembed.runtime.devices.base import Array, Device

# A bfloat16 is the high half of a float32. Adding this before truncation rounds to nearest.
BFLOAT16_ROUNDING_BIAS = 0x8000


class RecordStatistics(NamedTuple):
    """The statistics at the start of a record, in stored order."""

    work: Array
    # Summed over ranks, this measures how many of them trained the row. It is an indicator for
    # the mean rule, and the squared work for the curvature rule.
    participation: Array


class RecordSums(NamedTuple):
    """The float32 sums of records over ranks. Each statistic is a column."""

    work: Array
    participation: Array
    deltas: Array


STATISTIC_COUNT = len(RecordStatistics._fields)
DELTA_OFFSET = 2 * STATISTIC_COUNT  # the column at which the delta starts in a uint16 view


def generate_cuda_header() -> str:
    """Return the CUDA declarations of the record layout."""
    return (
        f"constexpr int DELTA_OFFSET = {DELTA_OFFSET};\n"
        f"constexpr unsigned int BFLOAT16_ROUNDING_BIAS = {BFLOAT16_ROUNDING_BIAS};"
    )


def make_record_dtype(padded_dim: int) -> np.dtype:
    statistics = [(name, "f4") for name in RecordStatistics._fields]
    return np.dtype([*statistics, ("delta", "u2", (padded_dim,))])


def create_records(statistics: RecordStatistics, padded_dim: int, device: Device) -> Array:
    """Return records that hold `statistics` and uninitialized deltas."""
    shape = (len(statistics.work), STATISTIC_COUNT + padded_dim // 2)
    records = device.arrays.empty(shape, np.float32)
    for column, values in enumerate(statistics):
        records[:, column] = values
    return records


def convert_to_bfloat16(values: Array) -> Array:
    """Return float32 `values` rounded to bfloat16, as uint16."""
    biased_bits = values.view(np.uint32) + np.uint32(BFLOAT16_ROUNDING_BIAS)
    return (biased_bits >> np.uint32(16)).astype(np.uint16)


def sum_records(addends: Array) -> RecordSums:
    """Return the sums over the first axis of a stack of record arrays."""
    statistic_sums = addends[:, :, :STATISTIC_COUNT].sum(axis=0)
    statistics = RecordStatistics(*statistic_sums.T[:, :, None])
    delta_bits = addends.view(np.uint16)[:, :, DELTA_OFFSET:].astype(np.uint32) << np.uint32(16)
    deltas = delta_bits.view(np.float32).sum(axis=0)
    return RecordSums(statistics.work, statistics.participation, deltas)


def add_records(incoming: np.ndarray, accumulated: np.ndarray) -> None:
    """Add `incoming` to `accumulated`. This is the MPI operation on `make_record_dtype` arrays."""
    record_count = len(accumulated)
    if record_count:
        _add_record_rows(
            incoming.view(np.float32).reshape(record_count, -1),
            accumulated.view(np.float32).reshape(record_count, -1),
        )


@jit_serial(inline="always")
def bfloat16_to_float(bits: Int) -> np.float32:
    return np.uint32(np.uint32(bits) << 16).view(np.float32)


@jit_serial(inline="always")
def float_to_bfloat16(value: Float) -> np.uint16:
    return np.uint16((np.float32(value).view(np.uint32) + BFLOAT16_ROUNDING_BIAS) >> 16)


@jit_serial()
def _add_record_rows(incoming: np.ndarray, accumulated: np.ndarray) -> None:
    incoming_uint16 = incoming.view(np.uint16)
    accumulated_uint16 = accumulated.view(np.uint16)
    for row in range(len(accumulated)):
        for column in range(STATISTIC_COUNT):
            accumulated[row, column] += incoming[row, column]
        addends = incoming_uint16[row, DELTA_OFFSET:]
        sums = accumulated_uint16[row, DELTA_OFFSET:]
        for column in range(len(sums)):
            total = bfloat16_to_float(addends[column]) + bfloat16_to_float(sums[column])
            sums[column] = float_to_bfloat16(total)
