"""Cuts for the values that occur only in rows outside the sample.

A column whose sample has fewer distinct values than bins has unused bins. Its other values are
rare, so they can all be collected, and they are then given the unused bins. `assign_bins` marks
them in a dense table.
"""

from typing import Any

import numpy as np

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import Array, to_host
from hpcembed.trees.reductions import to_sortable_integers
from hpcembed.trees.structs import UNSAMPLED_BIN

# A column retains this many distinct values, those with the lowest hashes. That is a uniform sample
# of them, and does not depend on how the rows are divided into shards and batches.
_MAX_VALUES_PER_COLUMN = 1 << 12
_HASH_MULTIPLIER = np.uint32(0x9E3779B1)
_INVERSE_MULTIPLIER = np.uint32(pow(int(_HASH_MULTIPLIER), -1, 1 << 32))


class UnsampledValues:
    """Collects the unsampled values of some columns, as keys of the form `column << 32 | hash`."""

    def __init__(self, unused_bin_counts: np.ndarray, context: ExecutionContext) -> None:
        self._unused_bin_counts = unused_bin_counts
        self._context = context
        self._keys = [np.empty(0, np.int64)]

    def collect_marked_values(self, values: Array, bins: Array) -> None:
        """Record the `values`, of shape (rows, columns), that `bins`, its transpose, marks."""
        device = self._context.device
        open_columns = device.to_device(np.flatnonzero(self._unused_bin_counts))
        row_count = len(values)

        def collect_batch(batch: slice) -> np.ndarray:
            indices = np.flatnonzero(bins[open_columns[batch]] == UNSAMPLED_BIN)
            columns = open_columns[batch][indices // row_count]
            marked_values = values[indices % row_count, columns]
            return _select_lowest_keys(_make_keys(to_host(columns), to_host(marked_values)))

        self._keys += device.map_batches(collect_batch, range(len(open_columns)), row_count)

    def collect_stored_values(self, csc: Any, cuts: np.ndarray) -> None:
        """Record the values of a sparse matrix that are not among `cuts`."""
        columns = np.repeat(np.arange(len(cuts)), np.diff(csc.indptr))
        is_candidate = (self._unused_bin_counts > 0)[columns] & ~np.isnan(csc.data)
        keys = _make_keys(columns[is_candidate], csc.data[is_candidate])
        is_cut = ~np.isnan(cuts)
        cut_keys = _make_keys(np.nonzero(is_cut)[0], cuts[is_cut])
        self._keys.append(keys[~np.isin(keys, cut_keys)])

    def insert_cuts(self, cuts: Array) -> bool:
        """Collective. Add quantiles of the values to `cuts`, and return whether there were any."""
        local_keys = _select_lowest_keys(np.concatenate(self._keys))
        keys = _select_lowest_keys(self._context.communicator.allgatherv(local_keys))
        if not len(keys):
            return False
        columns = keys >> 32
        values = (keys.astype(np.uint32) * _INVERSE_MULTIPLIER).view(np.float32)
        values = values[np.argsort((columns << 32) + to_sortable_integers(values))]
        value_counts = np.bincount(columns)[columns]
        new_cut_counts = np.minimum(self._unused_bin_counts[columns], value_counts)
        quantiles = _enumerate_by_column(columns) * new_cut_counts // value_counts
        starts_bin = (np.diff(quantiles, prepend=-1) > 0) | (np.diff(columns, prepend=-1) > 0)

        # The new cuts overwrite the padding at the end, and sorting moves NaN back to the end.
        host_cuts = to_host(cuts)
        host_cuts[columns[starts_bin], -1 - quantiles[starts_bin]] = values[starts_bin]
        cuts[...] = self._context.device.to_device(np.sort(host_cuts, axis=1))
        return True


def _make_keys(columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    without_negative_zeros = values + np.float32(0)
    return columns << 32 | without_negative_zeros.view(np.uint32) * _HASH_MULTIPLIER


def _select_lowest_keys(keys: np.ndarray) -> np.ndarray:
    """Return the lowest distinct keys of each column, in ascending order."""
    keys = np.sort(keys)
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return keys[_enumerate_by_column(keys >> 32) < _MAX_VALUES_PER_COLUMN]


def _enumerate_by_column(sorted_columns: np.ndarray) -> np.ndarray:
    """Return the index of each element among those of the same column."""
    counts = np.bincount(sorted_columns)
    return np.arange(len(sorted_columns)) - (counts.cumsum() - counts)[sorted_columns]
