"""The CUDA implementation of `GradientKernels`."""

from hpcembed.runtime.compilation.cuda_kernel import WARP_SIZE, Kernel
from hpcembed.runtime.devices.base import Array
from hpcembed.trees.kernels import GradientInputs
from hpcembed.trees.structs import TreeState, Workspace

_GRADIENTS_FILE = "trees/cuda/gradients.cu"
_QUANTIZATION_FILE = "trees/cuda/quantization.cu"
_BLOCK_SIZE = 512


def compute_gradients(
    inputs: GradientInputs,
    margins: Array,
    gradients: Array,
    exponent_counts: Array,
    loss_sum: Array,
) -> None:
    output_count, row_count = margins.shape
    kernel = Kernel(
        _GRADIENTS_FILE, "compute_gradients", _BLOCK_SIZE, LOSS_KERNEL=inputs.loss_kernel
    )
    kernel.launch_grid_stride(
        row_count,
        inputs.parameters,
        inputs.labels,
        inputs.float_weights,
        inputs.integer_weights,
        1 / inputs.gradient_scale,
        margins,
        output_count,
        row_count,
        gradients,
        exponent_counts,
        loss_sum,
    )


def quantize_gradients(workspace: Workspace, tree: TreeState) -> None:
    row_count = len(workspace.quantized_gradients)
    Kernel(_QUANTIZATION_FILE, "compute_units", 2 * WARP_SIZE).launch_blocks(
        1, tree.exponent_counts, workspace.train_params, workspace.root_sums
    )
    Kernel(_QUANTIZATION_FILE, "quantize_gradients", _BLOCK_SIZE).launch_grid_stride(
        row_count,
        tree.gradients,
        workspace.integer_weights,
        row_count,
        workspace.train_params,
        workspace.rng_key,
        tree.output_index,
        workspace.row_offset,
        workspace.quantized_gradients,
        workspace.root_sums,
    )
