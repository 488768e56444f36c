"""CUDA implementation of `PartitionKernels`."""

from typing import Any

from hpcembed.runtime.compilation.cuda_kernel import Kernel
from hpcembed.trees.structs import (
    PARTITION_BLOCK_SIZE,
    PARTITION_ROWS_PER_THREAD,
    BinnedMatrix,
    TreeState,
    Workspace,
)


def route_rows(workspace: Workspace, tree: TreeState) -> None:
    _launch_over_rows(
        "route_rows",
        workspace,
        tree,
        workspace.sibling_pairs,
        workspace.smaller_row_counts,
        workspace.row_indices,
    )


def add_leaf_values(workspace: Workspace, tree: TreeState) -> None:
    _launch_over_rows("add_leaf_values", workspace, tree, tree.margins)


def mark_non_default_rows(workspace: Workspace, tree: TreeState, binned: BinnedMatrix) -> None:
    row_count = len(workspace.row_nodes)
    _load_kernel("mark_non_default_rows", workspace).launch_threads(
        row_count,
        row_count,
        tree.nodes,
        workspace.row_nodes,
        binned.by_column,
        binned.column_offset,
        len(binned.by_column),
        workspace.non_default_bits,
    )


def _launch_over_rows(name: str, workspace: Workspace, tree: TreeState, *arguments: Any) -> None:
    """Launch a kernel that uses RowBatch, with its common parameters followed by `arguments`."""
    row_count = len(workspace.row_nodes)
    _load_kernel(name, workspace).launch_threads(
        -(-row_count // PARTITION_ROWS_PER_THREAD),
        row_count,
        tree.nodes,
        workspace.row_nodes,
        workspace.routing_data,
        tree.frontier,
        *arguments,
    )


def _load_kernel(name: str, workspace: Workspace) -> Kernel:
    return Kernel(
        "trees/cuda/partition.cu",
        name,
        PARTITION_BLOCK_SIZE,
        NODE_INDEX=f"uint{8 * workspace.row_nodes.itemsize}",
        HAS_CATEGORIES=int(workspace.has_categories),
        ROUTES_BY_BITS=int(workspace.non_default_bits is not None),
    )
