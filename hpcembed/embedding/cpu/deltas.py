"""`DeltaKernels` on the CPU."""

import numpy as np
from numba import prange

from hpcembed.embedding.cpu.targets import jit_fast_math, prefetch_row
from hpcembed.embedding.stores.delta_records import (
    DELTA_OFFSET,
    bfloat16_to_float,
    float_to_bfloat16,
)
from hpcembed.runtime.compilation.jit import Int, jit_parallel

_PREFETCH_DISTANCE = 4  # in rows


@jit_parallel()
def write_deltas(
    tables: np.ndarray, synced_tables: np.ndarray, rows: np.ndarray, records: np.ndarray
) -> None:
    for index in prange(len(rows)):
        _prefetch_later_row(tables, synced_tables, rows, np.int64(index))
        row = rows[index]
        for column in range(tables.shape[1]):
            delta = tables[row, column] - synced_tables[row, column]
            records[index, DELTA_OFFSET + column] = float_to_bfloat16(delta)


@jit_parallel()
def apply_merged_deltas(
    tables: np.ndarray,
    synced_tables: np.ndarray,
    rows: np.ndarray,
    records: np.ndarray,
    merged_deltas: np.ndarray,
) -> None:
    for index in prange(len(rows)):
        _prefetch_later_row(tables, synced_tables, rows, np.int64(index))
        row = rows[index]
        for column in range(tables.shape[1]):
            merged_delta = bfloat16_to_float(merged_deltas[index, column])
            local_delta = bfloat16_to_float(records[index, DELTA_OFFSET + column])
            synced_tables[row, column] += merged_delta
            tables[row, column] += merged_delta - local_delta


@jit_fast_math()
def _prefetch_later_row(
    tables: np.ndarray, synced_tables: np.ndarray, rows: np.ndarray, index: Int
) -> None:
    row = rows[min(int(index) + _PREFETCH_DISTANCE, len(rows) - 1)]
    prefetch_row(tables, row)
    prefetch_row(synced_tables, row)
