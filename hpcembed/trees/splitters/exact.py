"""Exact greedy split finding, which tries a threshold between every two distinct values."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hpcembed.runtime.devices.base import Array, Device
from hpcembed.trees.kernels import load_exact_kernels
from hpcembed.trees.structs import (
    HESSIAN_INDEX,
    SEGMENT,
    Level,
    SegmentSchedule,
    SortedColumns,
    TreeState,
    Workspace,
)


class _ScheduledColumns(NamedTuple):
    """The sorted columns of one level, with the schedule for their segments."""

    columns: SortedColumns
    schedule: SegmentSchedule


class ExactSplitter:
    """Scans sorted columns. A rank has all rows of its columns."""

    def __init__(self, columns: SortedColumns, device: Device) -> None:
        self._device = device
        self._kernels = load_exact_kernels(device)
        self._root = self._schedule_columns(columns)
        self._current: _ScheduledColumns | None = None  # None once no segment is left to split
        # Levels alternate between two buffers, which preserves the root's order for the next tree.
        self._buffers = [
            replace(columns, values=np.empty_like(columns.values), rows=np.empty_like(columns.rows))
            for _ in range(2)
        ]

    def reserve_buffers(self, level: Level) -> None:
        """Do nothing, because no level has more entries than the root."""

    def update_best_splits(self, workspace: Workspace, tree: TreeState, level: Level) -> None:
        self._current = self._partition_columns(workspace, tree) if level.start else self._root
        if self._current:
            columns, schedule = self._current
            row_counts = self._count_node_rows(workspace, level)
            self._kernels.update_best_splits(workspace, tree, level, columns, schedule, row_counts)

    def mark_non_default_rows(self, workspace: Workspace, tree: TreeState) -> None:
        if self._current:
            columns, schedule = self._current
            self._kernels.mark_non_default_rows(workspace, tree, columns, schedule)

    def _count_node_rows(self, workspace: Workspace, level: Level) -> Array | None:
        """Return the row count of each node for min_child_samples. Segments omit missing values."""
        if workspace.row_indicators is None:
            return None
        indicators = workspace.row_indicators[:, HESSIAN_INDEX].astype(np.float64)
        row_nodes = workspace.row_nodes.astype(np.int64)
        return self._device.scatter_add(row_nodes, level.stop, indicators).astype(np.int64)

    def _partition_columns(self, workspace: Workspace, tree: TreeState) -> _ScheduledColumns | None:
        """Return the columns of the next level, or None if all their segments are empty."""
        if not self._current:
            return None
        columns, schedule = self._current
        self._buffers.reverse()
        output = self._buffers[0]
        output.segments = self._device.allocate_records(2 * len(columns.segments), SEGMENT)
        self._kernels.partition_segments(workspace, tree, columns, schedule, output)
        non_empty = np.flatnonzero(self._device.view_field(output.segments, SEGMENT, "length"))
        if not len(non_empty):
            return None
        output.segments = _take_segments(output.segments, non_empty)
        return self._schedule_columns(output)

    def _schedule_columns(self, columns: SortedColumns) -> _ScheduledColumns:
        segment_lengths = self._device.view_field(columns.segments, SEGMENT, "length")
        return _ScheduledColumns(columns, self._kernels.schedule_segments(segment_lengths))


def _take_segments(segments: Array, indices: Array) -> Array:
    """Gather records as 64-bit words, because a GPU would otherwise copy them byte by byte."""
    words = segments.view(np.int64).reshape(len(segments), -1).take(indices, axis=0)
    return words.view(segments.dtype).reshape(len(indices), *segments.shape[1:])
