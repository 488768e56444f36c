"""Shared by the export writers: batching of rows, and conversion of vectors to Arrow and text."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_ELEMENTS_PER_BATCH = 1 << 22


def iter_row_batches(matrix: np.ndarray) -> Iterator[slice]:
    """Yield slices of rows that bound the memory which their conversion needs."""
    rows_per_batch = max(1, _ELEMENTS_PER_BATCH // matrix.shape[1])
    for start in range(0, len(matrix), rows_per_batch):
        yield slice(start, start + rows_per_batch)


def to_list_array(matrix: np.ndarray) -> pa.Array:
    """Return an Arrow array with one fixed-size list per row."""
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel()), matrix.shape[1])


def format_rows(matrix: np.ndarray, separator: str) -> list[str]:
    """Return each row as text, with the fewest digits that parse back to the same values."""
    fields = pa.array(matrix.ravel()).cast(pa.string())
    rows = pa.FixedSizeListArray.from_arrays(fields, matrix.shape[1])
    return pc.binary_join(rows.cast(pa.list_(pa.string())), separator).to_pylist()
