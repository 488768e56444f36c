"""Voting-parallel split finding: only the histograms of a node's elected columns are reduced."""

from dataclasses import replace

import numpy as np

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import Array, to_host
from hpcembed.trees.data.feature_map import partition_by_cost
from hpcembed.trees.splitters.histogram import HistogramSplitter
from hpcembed.trees.structs import (
    HESSIAN_INDEX,
    SIBLING_PAIR,
    SPLIT,
    TRAIN_PARAMS,
    BinnedMatrix,
    HistogramView,
    Level,
    TreeState,
    Workspace,
)

_VOTE = np.dtype([("column", "i4"), ("score", "f4")])
_UNSAMPLED_SCORE = -1  # below every gain
_NO_VOTE_SCORE = -2


class VotingSplitter(HistogramSplitter):
    """Each rank votes for `top_k` columns per node, and `2 * top_k` columns are elected."""

    def __init__(
        self, binned: BinnedMatrix, top_k: int, counts_rows: bool, context: ExecutionContext
    ) -> None:
        super().__init__(binned, counts_rows, context)
        self._scanned_columns = range(len(binned.by_column))
        self._top_k = top_k

    def update_best_splits(self, workspace: Workspace, tree: TreeState, level: Level) -> None:
        """Collective. See `Splitter.update_best_splits`."""
        self._build_histograms(workspace, tree)
        local_view = HistogramView(
            sums=self.histograms.sums,
            bin_offsets=self.binned.bin_offsets,
            column_count=len(self._scanned_columns),
            row_fraction=1 / self._context.communicator.size,
            row_counts=self._row_counts,
        )
        # The elected columns are read from both siblings' histograms, even at the last level.
        self._split_kernels.find_candidates(
            workspace, tree, replace(level, is_last=False), local_view, self._candidates
        )
        slots = self._find_histogram_slots(workspace, level)
        elected_columns = self._elect_columns(self._compute_votes(workspace, slots, level), level)
        elected_view = self._reduce_elected_histograms(slots, elected_columns)
        candidates = self._context.device.allocate_records(elected_columns.size, SPLIT)
        self._scan_histograms(workspace, tree, level, elected_view, candidates)

    def _find_histogram_slots(self, workspace: Workspace, level: Level) -> np.ndarray:
        """Return the slot that holds the histogram of each node of `level`."""
        nodes = np.arange(level.start, level.stop)
        pair_indices = (nodes + 1) // 2
        records = workspace.sibling_pairs[: level.pairs.stop]
        pairs = self._context.device.records_to_host(records, SIBLING_PAIR)[pair_indices]
        return np.where(pairs["smaller_child"] == nodes, pair_indices, pairs["parent_slot"])

    def _compute_votes(self, workspace: Workspace, slots: np.ndarray, level: Level) -> np.ndarray:
        """Return each node's best local columns, scored by gain times the local Hessian sum."""
        device = self._context.device
        column_count = len(self._scanned_columns)
        candidates = self._candidates[: level.node_count * column_count]
        gains = device.view_field(candidates, SPLIT, "gain").reshape(-1, column_count)
        first_column_hessians = self.histograms.sums[:, : self._bin_offsets[1], HESSIAN_INDEX]
        node_hessians = first_column_hessians[device.to_device(slots)].sum(axis=1)
        # In the units of the quantized gradients, the scores of any target fit in float32.
        (params,) = device.records_to_host(workspace.train_params, TRAIN_PARAMS)
        gain_unit = params["gradient_unit"] ** 2 / params["hessian_unit"]
        scores = to_host(gains * node_hessians[:, None]) / gain_unit
        scores = np.where(to_host(level.column_mask), scores, _UNSAMPLED_SCORE)
        columns = _find_top_columns(scores, self._top_k)
        votes = np.empty(columns.shape, _VOTE)
        votes["column"] = columns
        votes["score"] = np.take_along_axis(scores, columns, axis=1)
        return votes

    def _elect_columns(self, local_votes: np.ndarray, level: Level) -> np.ndarray:
        """Collective. Return each node's columns with the highest single votes, sorted by index."""
        votes = self._context.communicator.allgatherv(local_votes[None])
        scores = np.full((level.node_count, len(self._scanned_columns)), _NO_VOTE_SCORE, np.float32)
        node_indices = np.arange(level.node_count)[:, None]
        np.maximum.at(scores, (node_indices, votes["column"]), votes["score"])
        return np.sort(_find_top_columns(scores, 2 * self._top_k), axis=1)

    def _reduce_elected_histograms(
        self, slots: np.ndarray, elected_columns: np.ndarray
    ) -> HistogramView:
        """Collective. Reduce-scatter the elected histograms, and return the local ones."""
        device, communicator = self._context.device, self._context.communicator
        bin_indices, bin_offsets = self._find_elected_bins(slots, elected_columns)
        boundaries = partition_by_cost(bin_offsets, communicator.size)
        bin_boundaries = bin_offsets[boundaries].tolist()

        def reduce_bins(histograms: Array) -> Array:
            packed_sums = histograms.reshape(-1, 2).take(bin_indices, axis=0)[None]  # one slot
            self._context.collectives.reduce_scatter_columns(packed_sums, bin_boundaries)
            return packed_sums

        local_range = slice(*boundaries[communicator.rank : communicator.rank + 2])
        local_columns = np.full(elected_columns.size, -1, np.int32)
        local_columns[local_range] = elected_columns.ravel()[local_range]
        return HistogramView(
            sums=reduce_bins(self.histograms.sums),
            bin_offsets=device.to_device(bin_offsets),
            column_count=elected_columns.shape[1],
            elected_columns=device.to_device(local_columns),
            row_counts=None if self._row_counts is None else reduce_bins(self._row_counts),
        )

    def _find_elected_bins(
        self, slots: np.ndarray, elected_columns: np.ndarray
    ) -> tuple[Array, np.ndarray]:
        """Return the indices of the elected bins in all slots, and each column's offset in them."""
        sums = self.histograms.sums
        bin_counts = np.diff(self._bin_offsets)[elected_columns].ravel()
        packed_offsets = np.concatenate([[0], bin_counts.cumsum()])
        source_offsets = slots[:, None] * sums.shape[1] + self._bin_offsets[elected_columns]
        shifts = source_offsets.ravel() - packed_offsets[:-1]
        indices = np.repeat(shifts, bin_counts) + np.arange(packed_offsets[-1])
        return self._context.device.to_device(indices), packed_offsets.astype(np.int32)


def _find_top_columns(scores: np.ndarray, count: int) -> np.ndarray:
    """Return each row's `count` best columns. A stable sort makes ties processor-independent."""
    return np.argsort(-scores, axis=1, kind="stable")[:, :count]
