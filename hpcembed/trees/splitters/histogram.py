"""Histogram-based split finding, for data-parallel and feature-parallel training."""

from dataclasses import replace

import numpy as np

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import Array, to_host
from hpcembed.trees.data.feature_map import partition_by_cost
from hpcembed.trees.kernels import (
    load_histogram_kernels,
    load_partition_kernels,
    load_split_kernels,
)
from hpcembed.trees.structs import (
    SPLIT,
    BinnedMatrix,
    Histograms,
    HistogramView,
    Level,
    TreeState,
    Workspace,
)


class HistogramSplitter:
    """Builds and scans the histograms of binned columns.

    `context` has the ranks among which the rows of these columns are partitioned. Their histograms
    are reduce-scattered by column, and each rank scans the columns that it receives. With
    `counts_rows`, a second set of histograms holds the row counts for min_child_samples.
    """

    def __init__(self, binned: BinnedMatrix, counts_rows: bool, context: ExecutionContext) -> None:
        device, communicator = context.device, context.communicator
        self.binned = binned
        self._context = context
        self._histogram_kernels = load_histogram_kernels(device)
        self._split_kernels = load_split_kernels(device)
        self._partition_kernels = load_partition_kernels(device)
        self._bin_offsets = to_host(binned.bin_offsets)
        boundaries = partition_by_cost(self._bin_offsets, communicator.size)
        self._bin_boundaries = self._bin_offsets[boundaries].tolist()
        self._scanned_columns = range(*boundaries[communicator.rank : communicator.rank + 2])
        self.histograms = Histograms(
            sums=device.zeros((0, int(self._bin_offsets[-1]), 2), np.int64),
            cumulative_costs=device.zeros((0,), np.int64),
        )
        self._row_counts = self.histograms.sums.copy() if counts_rows else None
        self._candidates = device.allocate_records(0, SPLIT)

    def reserve_buffers(self, level: Level) -> None:
        device, histograms = self._context.device, self.histograms
        pair_count = level.pairs.stop - level.pairs.start
        candidate_count = level.node_count * len(self._scanned_columns)
        histograms.sums = device.grow_array(histograms.sums, level.pairs.stop)
        if self._row_counts is not None:
            self._row_counts = device.grow_array(self._row_counts, level.pairs.stop)
        histograms.cumulative_costs = device.grow_array(histograms.cumulative_costs, pair_count)
        self._candidates = device.grow_array(self._candidates, candidate_count)

    def update_best_splits(self, workspace: Workspace, tree: TreeState, level: Level) -> None:
        """Collective. See `Splitter.update_best_splits`."""
        self._build_histograms(workspace, tree)
        if not self._context.communicator.is_single_rank:
            collectives = self._context.collectives
            for sums in (self.histograms.sums, self._row_counts):
                if sums is not None:
                    collectives.reduce_scatter_columns(sums[level.pairs], self._bin_boundaries)
        view = HistogramView(
            sums=self.histograms.sums,
            bin_offsets=self.binned.bin_offsets[self._scanned_columns.start :],
            column_count=len(self._scanned_columns),
            column_offset=self.binned.column_offset + self._scanned_columns.start,
            row_counts=self._row_counts,
        )
        self._scan_histograms(workspace, tree, level, view, self._candidates)

    def mark_non_default_rows(self, workspace: Workspace, tree: TreeState) -> None:
        self._partition_kernels.mark_non_default_rows(workspace, tree, self.binned)

    def _build_histograms(self, workspace: Workspace, tree: TreeState) -> None:
        """Sum the gradient pairs of the local rows and, if required, their indicator pairs."""
        self._histogram_kernels.build_histograms(workspace, tree, self.binned, self.histograms)
        if self._row_counts is not None:
            self._histogram_kernels.build_histograms(
                replace(workspace, quantized_gradients=workspace.row_indicators),
                tree,
                self.binned,
                replace(self.histograms, sums=self._row_counts),
            )

    def _scan_histograms(
        self,
        workspace: Workspace,
        tree: TreeState,
        level: Level,
        view: HistogramView,
        candidates: Array,
    ) -> None:
        """Write each node's best split in `view` to `workspace`. `candidates` is scratch space."""
        if view.column_count:
            kernels = self._split_kernels
            kernels.find_candidates(workspace, tree, level, view, candidates)
            kernels.select_best_splits(workspace, tree, level, candidates, view.column_count)
