"""CUDA implementation of `HistogramKernels`."""

from hpcembed.runtime.compilation.cuda_kernel import Kernel
from hpcembed.trees.structs import (
    HISTOGRAM_SHARED_COUNTERS,
    BinnedMatrix,
    Histograms,
    TreeState,
    Workspace,
)

_SOURCE = "trees/cuda/histogram.cu"
_SHARED_BYTES = 4 * HISTOGRAM_SHARED_COUNTERS
_MIN_WIDE_COLUMNS = 256
_SUMS_CLEARED_PER_THREAD = 8


def build_histograms(
    workspace: Workspace, tree: TreeState, binned: BinnedMatrix, histograms: Histograms
) -> None:
    column_count, row_count = binned.by_column.shape
    bins_per_slot = histograms.sums.shape[1]
    # A wide table gives many short row ranges. Two blocks per multiprocessor hide their latency.
    block_size = 512 if column_count >= _MIN_WIDE_COLUMNS else 1024
    Kernel(_SOURCE, "prepare_histograms", 256, BLOCK_SIZE=block_size).launch_grid_stride(
        histograms.sums.size // _SUMS_CLEARED_PER_THREAD,
        tree.frontier,
        workspace.smaller_row_counts,
        bins_per_slot,
        histograms.sums,
        histograms.cumulative_costs,
    )
    kernel = Kernel(_SOURCE, "build_histograms", block_size, _SHARED_BYTES, BLOCK_SIZE=block_size)
    kernel.launch_blocks(
        kernel.resident_blocks,
        tree.frontier,
        workspace.sibling_pairs,
        workspace.smaller_row_counts,
        histograms.cumulative_costs,
        binned.by_row,
        row_count,
        column_count,
        binned.bin_offsets,
        workspace.quantized_gradients,
        workspace.row_indices,
        histograms.sums,
    )
