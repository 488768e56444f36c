"""The CUDA implementation of `RankingKernels`."""

from hpcembed.runtime.compilation.cuda_kernel import WARP_SIZE, Kernel
from hpcembed.runtime.devices.base import Array

_BLOCK_SIZE = 128


def compute_lambdas(
    sorted_rows: Array,
    group_starts: Array,
    inverse_ideal_dcgs: Array,
    margins: Array,
    gains: Array,
    gradients: Array,
) -> None:
    group_count = len(inverse_ideal_dcgs)
    Kernel("trees/cuda/ranking.cu", "compute_lambdas", _BLOCK_SIZE).launch_threads(
        group_count * WARP_SIZE,
        sorted_rows,
        group_starts,
        group_count,
        inverse_ideal_dcgs,
        margins,
        gains,
        gradients,
    )
