"""The checks of `min_child_samples` and of interaction constraints, for all CPU splitters."""

import numpy as np

from hpcembed.runtime.compilation.jit import jit_no_alloc
from hpcembed.trees.structs import HESSIAN_INDEX, Workspace

# An empty array replaces None, which would make Numba compile another version of each kernel.
_NO_COLUMN_GROUPS = np.empty((0, 0), np.int64)


def get_column_groups(workspace: Workspace) -> np.ndarray:
    """Return `workspace.column_groups`, or an empty array without interaction constraints."""
    return _NO_COLUMN_GROUPS if workspace.column_groups is None else workspace.column_groups


@jit_no_alloc()
def is_column_allowed(
    column_groups: np.ndarray, pairs: np.ndarray, nodes: np.ndarray, node_index: int, column: int
) -> bool:
    """Return whether one group has `column` and the columns of all ancestors of the node."""
    for word in range(column_groups.shape[1]):
        shared_groups = column_groups[column, word]
        ancestor = pairs[(node_index + 1) // 2].parent
        while shared_groups and ancestor >= 0:
            ancestor_groups = column_groups[nodes[ancestor].column, word]
            if word:
                shared_groups &= ancestor_groups
            elif shared_groups != ancestor_groups:
                shared_groups = 0
            ancestor = pairs[(ancestor + 1) // 2].parent
        if shared_groups:
            return True
    return False


@jit_no_alloc(forceinline=True)
def has_too_few_rows(left_count: int, total_count: int, min_count: float) -> bool:
    """Return whether either child of a split has fewer than `min_count` rows."""
    return left_count < min_count or total_count - left_count < min_count


@jit_no_alloc()
def mark_undersized_splits(
    counts: np.ndarray, is_categorical: bool, min_count: float, is_undersized: np.ndarray
) -> None:
    """Set `is_undersized[missing_left, index]` for each split of one column's count histogram.

    The index is a threshold or, for one category against the rest, its distance from the last bin.
    """
    total_count = 0
    for index in range(len(counts)):
        total_count += counts[index, HESSIAN_INDEX]
    missing_count = counts[0, HESSIAN_INDEX]
    prefix_count = -missing_count
    for index in range(len(counts)):
        prefix_count += counts[index, HESSIAN_INDEX]
        count = counts[len(counts) - 1 - index, HESSIAN_INDEX] if is_categorical else prefix_count
        is_undersized[0, index] = has_too_few_rows(count, total_count, min_count)
        is_undersized[1, index] = has_too_few_rows(count + missing_count, total_count, min_count)
