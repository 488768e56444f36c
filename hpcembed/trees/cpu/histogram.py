"""CPU implementation of `HistogramKernels`.

A column is sparse if most rows are in its most frequent bin. Only its other rows are accumulated,
and the most frequent bin gets the remainder of the total.
"""

from typing import NamedTuple

import numba
import numpy as np
from numba import prange

from hpcembed.runtime.compilation.jit import (
    Int,
    get_chunk_bounds,
    jit_no_alloc,
    jit_parallel,
    jit_serial,
)
from hpcembed.runtime.compilation.simd import (
    add_pair,
    compare_bytes,
    count_trailing_zeros,
    prefetch,
)
from hpcembed.trees.structs import (
    COLUMNS_PER_GROUP,
    GRADIENT_INDEX,
    HESSIAN_INDEX,
    MAX_BINS,
    BinnedMatrix,
    Histograms,
    NodeRange,
    TreeState,
    Workspace,
)

_PREFETCH_DISTANCE = 16  # rows
_TILE_ROWS = 512
_SPARSITY_SAMPLE_ROWS = 32
_QUEUE_COST = 4  # of enqueuing a row or accumulating from the queue, relative to a dense addition


class _ColumnGroup(NamedTuple):
    """Up to COLUMNS_PER_GROUP columns, and the plan for accumulating them."""

    bins: np.ndarray  # (rows, COLUMNS_PER_GROUP)
    bin_offsets: np.ndarray
    dense_columns: np.ndarray  # bin offset * COLUMNS_PER_GROUP + column, which saves a load
    sparse_mask: int  # one bit per column
    most_frequent_bins: np.ndarray
    queue: np.ndarray  # scratch space for `_accumulate_sparse_tile`


def build_histograms(
    workspace: Workspace, tree: TreeState, binned: BinnedMatrix, histograms: Histograms
) -> None:
    pairs = NodeRange.from_record(tree.frontier).pairs
    if pairs.start < pairs.stop:
        _build_histograms(
            by_row=binned.by_row,
            bin_offsets=binned.bin_offsets,
            gradients=workspace.quantized_gradients,
            row_indices=workspace.row_indices,
            pairs=workspace.sibling_pairs[pairs],
            row_counts=workspace.smaller_row_counts[pairs],
            cumulative_rows=histograms.cumulative_costs[: pairs.stop - pairs.start],
            is_root=pairs.start == 0,
            thread_count=numba.get_num_threads(),
            histograms=histograms.sums[pairs],
        )


@jit_parallel()
def _build_histograms(
    by_row: np.ndarray,
    bin_offsets: np.ndarray,
    gradients: np.ndarray,
    row_indices: np.ndarray,
    pairs: np.ndarray,
    row_counts: np.ndarray,
    cumulative_rows: np.ndarray,
    is_root: bool,
    thread_count: int,
    histograms: np.ndarray,
) -> None:
    """Run one task for each column group and each equal chunk of the concatenated row lists.

    A group's bins fit in the cache. The chunk in which a list starts accumulates into the list's
    histogram. A chunk that continues a list accumulates into a partial histogram, which is only
    worthwhile if there are many rows per group.
    """
    if is_root:
        for row in prange(len(row_indices)):
            row_indices[row] = row
    total_rows = 0
    for pair in range(len(pairs)):
        total_rows = cumulative_rows[pair] = total_rows + row_counts[pair]
    group_count = len(by_row)
    chunk_count = min(1 + total_rows // (MAX_BINS * group_count), thread_count)
    partial_histograms = np.empty((chunk_count - 1, histograms.shape[1], 2), np.int64)
    for task in prange(chunk_count * group_count):
        chunk, group_index = divmod(np.int64(task), group_count)
        start, stop = get_chunk_bounds(cumulative_rows[-1], chunk, chunk_count)
        first_column = group_index * COLUMNS_PER_GROUP
        group_offsets = bin_offsets[first_column : first_column + COLUMNS_PER_GROUP + 1]
        group = _plan_column_group(by_row[group_index], group_offsets)
        for pair in range(len(pairs)):
            pair_start = cumulative_rows[pair - 1] if pair else 0
            if pair_start < start < cumulative_rows[pair]:
                histogram = partial_histograms[chunk - 1]
            elif start <= pair_start < stop or (pair_start == stop and chunk == chunk_count - 1):
                histogram = histograms[pair]
            else:
                continue
            list_start = pairs[pair].list_start + max(start - pair_start, 0)
            list_stop = pairs[pair].list_start + min(stop, cumulative_rows[pair]) - pair_start
            _accumulate_rows(group, gradients, row_indices[list_start:list_stop], histogram)
    if chunk_count > 1:
        for chunk in prange(chunk_count):
            bin_start, bin_stop = get_chunk_bounds(histograms.shape[1], chunk, chunk_count)
            _merge_partial_histograms(
                partial_histograms, cumulative_rows, bin_start, bin_stop, histograms
            )


@jit_serial()
def _plan_column_group(bins: np.ndarray, bin_offsets: np.ndarray) -> _ColumnGroup:
    """Classify the columns as dense or sparse, using a sample of the rows.

    A Boyer-Moore majority vote finds the most frequent bins. A wrong result only costs time.
    """
    column_count = len(bin_offsets) - 1
    stride = 1 + len(bins) // _SPARSITY_SAMPLE_ROWS
    sample_size = -(-len(bins) // stride)
    most_frequent_bins = np.zeros(COLUMNS_PER_GROUP, np.uint8)
    vote_counts = np.zeros(COLUMNS_PER_GROUP, np.uint8)
    for row in range(0, len(bins), stride):
        for column in range(column_count):
            row_bin, candidate = bins[np.uint64(row), column], most_frequent_bins[column]
            most_frequent_bins[column] = candidate = candidate if vote_counts[column] else row_bin
            vote_counts[column] += 2 * (row_bin == candidate) - 1
    outlier_counts = np.zeros(COLUMNS_PER_GROUP, np.uint8)
    for row in range(0, len(bins), stride):
        for column in range(column_count):
            outlier_counts[column] += bins[np.uint64(row), column] != most_frequent_bins[column]

    dense_columns = np.empty(COLUMNS_PER_GROUP, np.uint64)
    dense_count = sparse_mask = total_saving = 0
    for column in range(column_count):
        saving = sample_size - _QUEUE_COST * outlier_counts[column]
        if saving > 0:
            sparse_mask |= 1 << column
            total_saving += saving
        else:
            dense_columns[dense_count] = bin_offsets[column] * COLUMNS_PER_GROUP + column
            dense_count += 1
    sparse_mask *= total_saving > _QUEUE_COST * sample_size
    queue = np.empty(_TILE_ROWS, np.int64)
    return _ColumnGroup(
        bins, bin_offsets, dense_columns[:dense_count], sparse_mask, most_frequent_bins, queue
    )


@jit_no_alloc()
def _accumulate_rows(
    group: _ColumnGroup, gradients: np.ndarray, rows: np.ndarray, histogram: np.ndarray
) -> None:
    """Overwrite the bins of `group` in `histogram` with the sums over `rows`."""
    bin_offsets = group.bin_offsets
    for index in range(np.uint64(2 * bin_offsets[0]), np.uint64(2 * bin_offsets[-1])):
        histogram.flat[index] = 0
    total_gradient = total_hessian = 0
    for start in range(0, len(rows), _TILE_ROWS):
        if len(group.dense_columns) or not group.sparse_mask:
            _accumulate_dense_tile(group, gradients, rows[start:], histogram)
        if group.sparse_mask:
            gradient, hessian = _accumulate_sparse_tile(group, gradients, rows[start:], histogram)
            total_gradient += gradient
            total_hessian += hessian
    for column in range(len(bin_offsets) - 1):
        if group.sparse_mask >> column & 1:
            column_sums = histogram[bin_offsets[column] : bin_offsets[column + 1]]
            gradient, hessian = total_gradient, total_hessian
            for bin_index in range(len(column_sums)):
                gradient -= column_sums[bin_index, GRADIENT_INDEX]
                hessian -= column_sums[bin_index, HESSIAN_INDEX]
            add_pair(column_sums, 2 * group.most_frequent_bins[column], gradient, hessian)


@jit_no_alloc()
def _accumulate_dense_tile(
    group: _ColumnGroup, gradients: np.ndarray, rows: np.ndarray, histogram: np.ndarray
) -> None:
    """Add the first _TILE_ROWS of `rows` to the dense columns."""
    bins, bin_offsets, dense_columns = group.bins, group.bin_offsets, group.dense_columns
    for index in range(min(len(rows), _TILE_ROWS)):
        row = _get_row_and_prefetch(bins, gradients, rows, index)
        gradient, hessian = _load_gradient_pair(gradients, row)
        row_bins = bins[row]
        if group.sparse_mask:
            for dense_index in range(len(dense_columns)):
                offset, dense_column = divmod(
                    dense_columns[dense_index], np.uint64(COLUMNS_PER_GROUP)
                )
                add_pair(histogram, 2 * (offset + row_bins[dense_column]), gradient, hessian)
        else:
            for column in range(len(bin_offsets) - 1):
                add_pair(histogram, 2 * (bin_offsets[column] + row_bins[column]), gradient, hessian)


@jit_no_alloc()
def _accumulate_sparse_tile(
    group: _ColumnGroup, gradients: np.ndarray, rows: np.ndarray, histogram: np.ndarray
) -> tuple[int, int]:
    """Add the first _TILE_ROWS of `rows` to the sparse columns. Return their gradient pair sum.

    A loop over the columns that each row needs would be mispredicted. Instead, each row is queued
    with a mask of those columns, and each pass over the queue handles one column per row.
    """
    bins, queue = group.bins, group.queue
    queue_length = total_gradient = total_hessian = 0
    for index in range(min(len(rows), _TILE_ROWS)):
        row = _get_row_and_prefetch(bins, gradients, rows, index)
        gradient, hessian = _load_gradient_pair(gradients, row)
        total_gradient += gradient
        total_hessian += hessian
        outlier_mask = compare_bytes(bins, COLUMNS_PER_GROUP * row, group.most_frequent_bins)
        column_mask = outlier_mask & group.sparse_mask
        queue[np.uint64(queue_length)] = np.int64(row) << COLUMNS_PER_GROUP | column_mask
        queue_length += column_mask != 0
    while queue_length:
        next_length = 0
        for entry in queue[:queue_length]:
            row = np.uint32(entry >> COLUMNS_PER_GROUP)
            column = np.uint32(count_trailing_zeros(entry))
            gradient, hessian = _load_gradient_pair(gradients, row)
            bin_index = group.bin_offsets[column] + bins[row, column]
            add_pair(histogram, 2 * bin_index, gradient, hessian)
            queue[np.uint64(next_length)] = next_entry = entry & (entry - 1)
            next_length += np.uint32(next_entry) != 0
        queue_length = next_length
    return total_gradient, total_hessian


@jit_no_alloc(forceinline=True)
def _get_row_and_prefetch(
    bins: np.ndarray, gradients: np.ndarray, rows: np.ndarray, index: int
) -> np.uint32:
    """Return `rows[index]`, and prefetch the data of a later row."""
    later_row = rows[np.uint64(min(index + _PREFETCH_DISTANCE, len(rows) - 1))]
    prefetch(bins, later_row * COLUMNS_PER_GROUP)
    prefetch(gradients, later_row * 2)
    return np.uint32(rows[index])


@jit_no_alloc(forceinline=True)
def _load_gradient_pair(gradients: np.ndarray, row: np.uint32) -> tuple[int, int]:
    return gradients.flat[2 * row + GRADIENT_INDEX], gradients.flat[2 * row + HESSIAN_INDEX]


@jit_no_alloc()
def _merge_partial_histograms(
    partial_histograms: np.ndarray,
    cumulative_rows: np.ndarray,
    bin_start: Int,
    bin_stop: Int,
    histograms: np.ndarray,
) -> None:
    """Add a range of the bins of each partial histogram to the histogram that it continues."""
    chunk_count = len(partial_histograms) + 1
    pair = 0
    for chunk in range(1, chunk_count):
        chunk_start, _ = get_chunk_bounds(cumulative_rows[-1], chunk, chunk_count)
        while cumulative_rows[pair] <= chunk_start:
            pair += 1
        if chunk_start > (cumulative_rows[pair - 1] if pair else 0):
            sums = histograms[pair, bin_start:bin_stop]
            partial_sums = partial_histograms[chunk - 1, bin_start:bin_stop]
            for index in range(sums.size):
                sums.flat[index] += partial_sums.flat[index]
