"""CUDA implementation of `ExactKernels`. A task is one chunk of a segment."""

from typing import Any

import cupy
import numpy as np

from hpcembed.runtime.compilation.cuda_kernel import WARP_SIZE, Kernel
from hpcembed.runtime.devices.base import Array
from hpcembed.trees.structs import (
    EXACT_BLOCK_SIZE,
    EXACT_CHUNK_LENGTH,
    SPLIT_CANDIDATE,
    Level,
    SegmentSchedule,
    SortedColumns,
    TreeState,
    Workspace,
)


def schedule_segments(segment_lengths: Array) -> SegmentSchedule:
    chunk_counts = (segment_lengths + (EXACT_CHUNK_LENGTH - 1)) // EXACT_CHUNK_LENGTH
    cumulative_chunks = cupy.cumsum(chunk_counts)
    return SegmentSchedule(int(cumulative_chunks[-1]), cumulative_chunks)


def update_best_splits(
    workspace: Workspace,
    tree: TreeState,
    level: Level,
    columns: SortedColumns,
    schedule: SegmentSchedule,
    node_row_counts: Array | None,
) -> None:
    chunk_count, node_count = schedule.task_count, level.node_count
    chunk_sums = cupy.zeros((2 + workspace.has_constraints) * (chunk_count + 1), np.int64)
    _launch_over_chunks(
        "sum_chunks",
        workspace,
        columns,
        schedule,
        columns.rows,
        workspace.quantized_gradients,
        level.column_mask,
        chunk_sums,
    )
    candidates = cupy.empty((chunk_count, SPLIT_CANDIDATE.itemsize), np.uint8)
    max_gains, best_chunks = cupy.zeros((2, node_count), np.int64)
    _launch_over_chunks(
        "scan_chunks",
        workspace,
        columns,
        schedule,
        columns.values,
        columns.rows,
        workspace.quantized_gradients,
        level.column_mask,
        chunk_sums.cumsum(),
        tree.nodes,
        workspace.train_params,
        workspace.column_types,
        workspace.column_groups,
        workspace.group_word_count,
        workspace.sibling_pairs,
        node_row_counts,
        level.start,
        candidates,
        max_gains,
    )
    _load_kernel("find_best_chunks", workspace).launch_threads(
        chunk_count, candidates, chunk_count, level.start, max_gains, best_chunks
    )
    _load_kernel("write_best_splits", workspace).launch_threads(
        node_count,
        candidates,
        chunk_count,
        node_count,
        max_gains,
        best_chunks,
        workspace.best_splits,
    )


def mark_non_default_rows(
    workspace: Workspace, tree: TreeState, columns: SortedColumns, schedule: SegmentSchedule
) -> None:
    _launch_over_chunks(
        "mark_non_default_rows",
        workspace,
        columns,
        schedule,
        columns.values,
        columns.rows,
        tree.nodes,
        workspace.non_default_bits,
    )


def partition_segments(
    workspace: Workspace,
    tree: TreeState,
    columns: SortedColumns,
    schedule: SegmentSchedule,
    output: SortedColumns,
) -> None:
    chunk_counts = cupy.zeros(schedule.task_count + 1, np.int64)
    _launch_over_chunks(
        "count_non_default_rows",
        workspace,
        columns,
        schedule,
        columns.rows,
        tree.nodes,
        workspace.non_default_bits,
        chunk_counts,
    )
    _launch_over_chunks(
        "partition_segments",
        workspace,
        columns,
        schedule,
        columns.values,
        columns.rows,
        tree.nodes,
        workspace.non_default_bits,
        chunk_counts.cumsum(),
        output.values,
        output.rows,
        output.segments,
    )


def _launch_over_chunks(
    name: str,
    workspace: Workspace,
    columns: SortedColumns,
    schedule: SegmentSchedule,
    *arguments: Any,
) -> None:
    """Launch one warp per chunk, with CHUNK_PARAMETERS followed by `arguments`."""
    _load_kernel(name, workspace).launch_threads(
        schedule.task_count * WARP_SIZE,
        columns.segments,
        len(columns.segments),
        schedule.boundaries,
        schedule.task_count,
        *arguments,
    )


def _load_kernel(name: str, workspace: Workspace) -> Kernel:
    has_constraints = int(workspace.has_constraints)
    return Kernel("trees/cuda/exact.cu", name, EXACT_BLOCK_SIZE, HAS_CONSTRAINTS=has_constraints)
