"""Conversion of row shards to the sorted columns of the exact method, without missing values."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import Array, Device, to_host
from hpcembed.trees.data.feature_map import FeatureMap, partition_by_cost
from hpcembed.trees.data.sparse_columns import SparseColumns
from hpcembed.trees.reductions import to_sortable_integers
from hpcembed.trees.structs import SEGMENT, SortedColumns


@dataclass
class _NonMissingValues:
    """The non-missing values of one rank's rows, in compressed sparse column order."""

    counts: np.ndarray  # per column
    values: Array
    rows: Array

    def __post_init__(self) -> None:
        self.offsets = np.concatenate([[0], self.counts.cumsum()])

    def slice_columns(
        self, start: int, stop: int, transfer: Callable[[Array], Array]
    ) -> "_NonMissingValues":
        """Return the columns from `start` to `stop`, with `transfer` applied to their arrays."""
        entries = slice(self.offsets[start], self.offsets[stop])
        return _NonMissingValues(
            self.counts[start:stop], transfer(self.values[entries]), transfer(self.rows[entries])
        )


def sort_columns(
    features: Any, feature_map: FeatureMap, context: ExecutionContext
) -> SortedColumns:
    """Collective. Return this rank's range of the unbinned columns, sorted over all rows."""
    device, communicator = context.device, context.communicator
    local_values = _extract_non_missing(features, feature_map, device)
    row_offset, _ = communicator.exscan_with_total(features.shape[0])
    local_values.rows += row_offset
    shards = [local_values]
    column_offset = feature_map.binned_count
    if not communicator.is_single_rank:
        global_offsets = communicator.allreduce_sum(local_values.offsets.copy())
        boundaries = partition_by_cost(global_offsets, communicator.size)
        shards = communicator.alltoall(
            [local_values.slice_columns(*columns, to_host) for columns in pairwise(boundaries)]
        )
        column_offset += boundaries[communicator.rank]
    del local_values

    counts = np.sum([shard.counts for shard in shards], axis=0)
    offsets = np.concatenate([[0], counts.cumsum()])
    non_empty_columns = np.flatnonzero(counts)
    root_segments = np.zeros(len(non_empty_columns), SEGMENT)
    root_segments["start"] = offsets[non_empty_columns]
    root_segments["length"] = counts[non_empty_columns]
    root_segments["column"] = column_offset + non_empty_columns
    entry_count = int(offsets[-1])
    values = device.zeros((entry_count,), np.float32)
    rows = device.zeros((entry_count,), np.int32)

    def sort_batch(columns: slice) -> None:
        start, stop = columns.start, columns.stop
        batches = [shard.slice_columns(start, stop, device.to_device) for shard in shards]
        order = np.concatenate([_make_sort_keys(batch, device) for batch in batches]).argsort()
        entries = slice(offsets[start], offsets[stop])
        values[entries] = np.concatenate([batch.values for batch in batches])[order]
        rows[entries] = np.concatenate([batch.rows for batch in batches])[order]

    entries_per_column = entry_count // max(len(counts), 1) + 1
    device.map_batches(sort_batch, range(len(counts)), entries_per_column)
    return SortedColumns(values, rows, device.records_to_device(root_segments))


def _extract_non_missing(
    features: Any, feature_map: FeatureMap, device: Device
) -> _NonMissingValues:
    if isinstance(features, SparseColumns):
        csc = features.select_features(feature_map.feature_indices)
        is_present = ~np.isnan(csc.data)
        counts = np.diff(np.concatenate([[0], is_present.cumsum()])[csc.indptr])
        rows = csc.indices[is_present].astype(np.int32)
        return _NonMissingValues(counts, csc.data[is_present], rows)

    row_count = len(features)

    def extract_batch(columns: slice) -> _NonMissingValues:
        values = feature_map.extract_columns(features, columns, device).T.ravel()
        indices = np.flatnonzero(~np.isnan(values))
        column_starts = device.arrays.arange(columns.stop - columns.start + 1) * row_count
        counts = np.diff(to_host(indices.searchsorted(column_starts)))
        rows = (indices % max(row_count, 1)).astype(np.int32)
        return _NonMissingValues(counts, values[indices], rows)

    unbinned_columns = range(feature_map.binned_count, len(feature_map))
    batches = device.map_batches(extract_batch, unbinned_columns, row_count + 1)
    return _NonMissingValues(
        counts=np.concatenate([batch.counts for batch in batches]),
        values=np.concatenate([batch.values for batch in batches]),
        rows=np.concatenate([batch.rows for batch in batches]),
    )


def _make_sort_keys(batch: _NonMissingValues, device: Device) -> Array:
    """Return int64 keys that order the entries by column and then by value."""
    entry_indices = device.arrays.arange(len(batch.values))
    column_keys = device.to_device(batch.offsets).searchsorted(entry_indices, "right") << 32
    return column_keys + to_sortable_integers(batch.values)
