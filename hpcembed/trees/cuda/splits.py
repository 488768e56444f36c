"""CUDA implementation of `SplitKernels`."""

from hpcembed.runtime.compilation.cuda_kernel import WARP_SIZE, Kernel
from hpcembed.runtime.devices.base import Array
from hpcembed.trees.structs import SCAN_WARPS_PER_BLOCK, HistogramView, Level, TreeState, Workspace


def find_candidates(
    workspace: Workspace, tree: TreeState, level: Level, view: HistogramView, candidates: Array
) -> None:
    # Warps are assigned to nodes in pairs, so the root needs two warps per column too.
    warp_count = max(level.node_count, 2) * view.column_count
    bins_per_slot = view.sums.shape[1]
    stores_difference = int(not level.is_last)
    _load_kernel("find_candidates", SCAN_WARPS_PER_BLOCK, workspace).launch_threads(
        warp_count * WARP_SIZE,
        tree.frontier,
        workspace.sibling_pairs,
        tree.nodes,
        workspace.train_params,
        workspace.column_types,
        level.column_mask,
        view.sums,
        bins_per_slot,
        view.bin_offsets,
        view.column_count,
        view.column_offset,
        view.elected_columns,
        view.row_fraction,
        stores_difference,
        view.row_counts,
        workspace.column_groups,
        workspace.group_word_count,
        candidates,
    )


def select_best_splits(
    workspace: Workspace, tree: TreeState, level: Level, candidates: Array, column_count: int
) -> None:
    _load_kernel("select_best_splits", warps_per_block=2, workspace=workspace).launch_threads(
        level.node_count * WARP_SIZE, tree.frontier, candidates, column_count, workspace.best_splits
    )


def _load_kernel(name: str, warps_per_block: int, workspace: Workspace) -> Kernel:
    return Kernel(
        "trees/cuda/splits.cu",
        name,
        warps_per_block * WARP_SIZE,
        HAS_CATEGORIES=int(workspace.has_categories),
        HAS_CONSTRAINTS=int(workspace.has_constraints),
    )
