"""CPU implementation of `ExactKernels`. Each thread processes a contiguous range of segments."""

import numba
import numpy as np
from numba import prange

from hpcembed.runtime.compilation.jit import jit_no_alloc, jit_parallel, jit_serial
from hpcembed.runtime.compilation.simd import prefetch
from hpcembed.trees.cpu.constraints import get_column_groups, has_too_few_rows, is_column_allowed
from hpcembed.trees.cpu.gain import compute_split_gain, make_split_evaluator
from hpcembed.trees.structs import (
    GRADIENT_INDEX,
    HESSIAN_INDEX,
    SPLIT,
    Level,
    SegmentSchedule,
    SortedColumns,
    TreeState,
    Workspace,
)

_PREFETCH_DISTANCE = 32  # entries
_HALF = np.float32(0.5)
_NO_ROW_COUNTS = np.empty(0, np.int64)


def schedule_segments(segment_lengths: np.ndarray) -> SegmentSchedule:
    thread_count = numba.get_num_threads()
    cumulative_lengths = np.cumsum(segment_lengths)
    entry_boundaries = np.linspace(0, cumulative_lengths[-1], thread_count + 1)
    return SegmentSchedule(thread_count, cumulative_lengths.searchsorted(entry_boundaries, "right"))


def update_best_splits(
    workspace: Workspace,
    tree: TreeState,
    level: Level,
    columns: SortedColumns,
    schedule: SegmentSchedule,
    node_row_counts: np.ndarray | None,
) -> None:
    task_splits = np.zeros((schedule.task_count, level.node_count), SPLIT)
    _scan_segments(
        values=columns.values,
        rows=columns.rows,
        segments=columns.segments,
        boundaries=schedule.boundaries,
        gradients=workspace.quantized_gradients,
        nodes=tree.nodes,
        first_node=level.start,
        params=workspace.train_params,
        column_types=workspace.column_types,
        column_mask=level.column_mask,
        column_groups=get_column_groups(workspace),
        pairs=workspace.sibling_pairs,
        node_row_counts=_NO_ROW_COUNTS if node_row_counts is None else node_row_counts,
        task_splits=task_splits,
    )
    best_splits = workspace.best_splits[: level.node_count]
    for splits in task_splits:
        is_better = splits["gain"] > best_splits["gain"]
        best_splits[is_better] = splits[is_better]


def mark_non_default_rows(
    workspace: Workspace, tree: TreeState, columns: SortedColumns, schedule: SegmentSchedule
) -> None:
    assert workspace.non_default_bits is not None
    _mark_non_default_rows(
        columns.values, columns.rows, columns.segments, tree.nodes, workspace.non_default_bits
    )


def partition_segments(
    workspace: Workspace,
    tree: TreeState,
    columns: SortedColumns,
    schedule: SegmentSchedule,
    output: SortedColumns,
) -> None:
    assert workspace.non_default_bits is not None
    _partition_segments(
        values=columns.values,
        rows=columns.rows,
        segments=columns.segments,
        boundaries=schedule.boundaries,
        nodes=tree.nodes,
        non_default_bits=workspace.non_default_bits,
        output_values=output.values,
        output_rows=output.rows,
        output_segments=output.segments,
    )


@jit_parallel()
def _scan_segments(
    values: np.ndarray,
    rows: np.ndarray,
    segments: np.ndarray,
    boundaries: np.ndarray,
    gradients: np.ndarray,
    nodes: np.ndarray,
    first_node: int,
    params: np.ndarray,
    column_types: np.ndarray,
    column_mask: np.ndarray,
    column_groups: np.ndarray,
    pairs: np.ndarray,
    node_row_counts: np.ndarray,
    task_splits: np.ndarray,
) -> None:
    """Write the best split that each task finds for each node to `task_splits`."""
    for task in prange(len(task_splits)):
        gathered_gradients = np.empty_like(gradients)
        prefix_counts = np.zeros(len(gradients) + 1 if len(node_row_counts) else 0, np.int32)
        for index in range(boundaries[task], boundaries[task + 1]):
            segment = segments[index]
            column, node_index = segment["column"], segment["node"]
            is_scanned = column_mask[column] != 0
            if is_scanned and len(column_groups):
                is_scanned = is_column_allowed(column_groups, pairs, nodes, node_index, column)
            if is_scanned:
                entries = slice(segment["start"], segment["start"] + segment["length"])
                _scan_segment(
                    values[entries],
                    rows[entries],
                    gradients,
                    gathered_gradients,
                    prefix_counts,
                    node_row_counts[node_index] if len(node_row_counts) else 0,
                    column,
                    column_types[column],
                    params,
                    nodes,
                    node_index,
                    task_splits[task],
                    node_index - first_node,
                )


@jit_no_alloc()
def _scan_segment(
    values: np.ndarray,
    rows: np.ndarray,
    gradients: np.ndarray,
    gathered_gradients: np.ndarray,
    prefix_counts: np.ndarray,
    node_row_count: int,
    column: int,
    column_type: int,
    params: np.ndarray,
    nodes: np.ndarray,
    node_index: int,
    splits: np.ndarray,
    split_index: int,
) -> None:
    """Try a split before each distinct value, and update `splits[split_index]`.

    `prefix_counts` is scratch space that starts with 0. It is empty without min_child_samples.
    """
    node, best = nodes[node_index], splits[split_index]
    missing_gradient, missing_hessian = node.gradient, node.hessian
    for index in range(len(rows)):
        prefetch(gradients, 2 * np.int64(rows[min(index + _PREFETCH_DISTANCE, len(rows) - 1)]))
        row = np.uint32(rows[index])
        row_gradient, row_hessian = gradients[row, GRADIENT_INDEX], gradients[row, HESSIAN_INDEX]
        gathered_gradients[index, GRADIENT_INDEX] = row_gradient
        gathered_gradients[index, HESSIAN_INDEX] = row_hessian
        missing_gradient -= row_gradient
        missing_hessian -= row_hessian
    min_count, missing_count = params[0].min_child_samples, 0
    if min_count:
        for index in range(len(rows)):
            is_counted = gathered_gradients[index, HESSIAN_INDEX] > 0
            prefix_counts[index + 1] = prefix_counts[index] + is_counted
        missing_count = node_row_count - prefix_counts[len(rows)]
    evaluator = make_split_evaluator(params[0], node, node.gradient, node.hessian, column_type, 1.0)
    prefix_gradient = prefix_hessian = 0
    for index in range(len(rows)):
        if index == 0 or values[index - 1] < values[index]:
            for missing_left in range(missing_hessian == 0, 2):
                left_gradient = prefix_gradient + missing_left * missing_gradient
                left_hessian = prefix_hessian + missing_left * missing_hessian
                gain = compute_split_gain(evaluator, left_gradient, left_hessian)
                if gain > best.gain:
                    if min_count:
                        left_count = prefix_counts[index] + missing_left * missing_count
                        if has_too_few_rows(left_count, node_row_count, min_count):
                            continue
                    best.gain = gain
                    best.left_gradient = left_gradient
                    best.left_hessian = left_hessian
                    best.column = column
                    best.missing_left = missing_left
                    best.threshold = (
                        _compute_threshold(values[index - 1], values[index]) if index else -np.inf
                    )
        prefix_gradient += gathered_gradients[index, GRADIENT_INDEX]
        prefix_hessian += gathered_gradients[index, HESSIAN_INDEX]


@jit_no_alloc()
def _compute_threshold(low: np.float32, high: np.float32) -> np.float32:
    """Return a threshold with `low < threshold <= high`, even for adjacent or infinite floats."""
    midpoint = _HALF * low + _HALF * high
    return midpoint if midpoint > low else high


@jit_serial()
def _mark_non_default_rows(
    values: np.ndarray,
    rows: np.ndarray,
    segments: np.ndarray,
    nodes: np.ndarray,
    non_default_bits: np.ndarray,
) -> None:
    for segment in segments:
        node = nodes[segment.node]
        if node.left and node.column == segment.column:
            for index in range(segment.start, segment.start + segment.length):
                is_non_default = (values[index] >= node.threshold) == node.missing_left
                non_default_bits[rows[index] >> 5] |= is_non_default << (rows[index] & 31)


@jit_parallel()
def _partition_segments(
    values: np.ndarray,
    rows: np.ndarray,
    segments: np.ndarray,
    boundaries: np.ndarray,
    nodes: np.ndarray,
    non_default_bits: np.ndarray,
    output_values: np.ndarray,
    output_rows: np.ndarray,
    output_segments: np.ndarray,
) -> None:
    for task in prange(len(boundaries) - 1):
        for index in range(boundaries[task], boundaries[task + 1]):
            segment = segments[index]
            node = nodes[segment["node"]]
            if node["left"]:
                start, length = segment["start"], segment["length"]
                entries = slice(start, start + length)
                default_count = _partition_entries(
                    values[entries],
                    rows[entries],
                    non_default_bits,
                    output_values[entries],
                    output_rows[entries],
                )
                for is_non_default in range(2):
                    child = output_segments[2 * index + is_non_default]
                    child["start"] = start + is_non_default * default_count
                    child["length"] = length - default_count if is_non_default else default_count
                    child["column"] = segment["column"]
                    child["node"] = node["left"] + (is_non_default == node["missing_left"])


@jit_no_alloc()
def _partition_entries(
    values: np.ndarray,
    rows: np.ndarray,
    non_default_bits: np.ndarray,
    output_values: np.ndarray,
    output_rows: np.ndarray,
) -> int:
    """Write the default-direction entries and then the others. Return the number of the former."""
    default_count = len(rows)
    for index in range(len(rows)):
        default_count -= non_default_bits[np.uint32(rows[index] >> 5)] >> (rows[index] & 31) & 1
    non_default_count = 0
    for index in range(len(rows)):
        is_non_default = non_default_bits[np.uint32(rows[index] >> 5)] >> (rows[index] & 31) & 1
        default_position = index - non_default_count
        shift = default_count + non_default_count - default_position
        position = np.uint32(default_position + is_non_default * shift)  # a branchless select
        output_values[position], output_rows[position] = values[index], rows[index]
        non_default_count += is_non_default
    return default_count
