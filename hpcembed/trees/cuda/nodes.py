"""CUDA implementation of `NodeKernels`. Each kernel runs as a single block."""

from hpcembed.runtime.compilation.cuda_kernel import Kernel
from hpcembed.trees.structs import TreeState, Workspace

_SOURCE = "trees/cuda/nodes.cu"


def make_root(workspace: Workspace, tree: TreeState) -> None:
    Kernel(_SOURCE, "make_root", 1).launch_blocks(
        1,
        workspace.train_params,
        workspace.root_sums,
        len(workspace.quantized_gradients),
        tree.frontier,
        tree.nodes,
        workspace.sibling_pairs,
        workspace.smaller_row_counts,
    )


def apply_leaf_limit(workspace: Workspace, tree: TreeState) -> None:
    Kernel(_SOURCE, "apply_leaf_limit", 1024).launch_blocks(
        1,
        tree.frontier,
        workspace.sibling_pairs,
        len(workspace.split_queue),
        tree.nodes,
        workspace.best_splits,
        workspace.split_queue,
        workspace.queue_insertions,
    )


def apply_splits(workspace: Workspace, tree: TreeState) -> None:
    Kernel(_SOURCE, "apply_splits", 256).launch_blocks(
        1,
        workspace.train_params,
        workspace.column_types,
        workspace.best_splits,
        tree.frontier,
        tree.nodes,
        workspace.sibling_pairs,
        workspace.smaller_row_counts,
    )
