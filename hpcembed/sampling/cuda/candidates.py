"""The CUDA implementation of `CandidateKernels`."""

from hpcembed.runtime.compilation.cuda_kernel import WARP_SIZE, Kernel
from hpcembed.runtime.devices.base import Array
from hpcembed.sampling.bernoulli import BernoulliProcess, CandidateSelection

_WARPS_PER_BLOCK = 4


def count_candidates(process: BernoulliProcess, first_subrange: int, counts: Array) -> None:
    subrange_count = len(counts)
    _load_kernel("count_candidates", index_bits=64).launch_threads(
        subrange_count * WARP_SIZE, *process, first_subrange, subrange_count, counts
    )


def write_indices(
    process: BernoulliProcess, first_subrange: int, selection: CandidateSelection, indices: Array
) -> None:
    subrange_count = len(selection.candidate_offsets) - 1
    _load_kernel("write_indices", index_bits=8 * indices.itemsize).launch_threads(
        subrange_count * WARP_SIZE,
        *process,
        first_subrange,
        subrange_count,
        selection.candidate_offsets,
        selection.removed_ordinals,
        selection.removed_offsets,
        indices,
    )


def _load_kernel(name: str, index_bits: int) -> Kernel:
    return Kernel(
        "sampling/cuda/candidates.cu",
        name,
        _WARPS_PER_BLOCK * WARP_SIZE,
        INDEX_TYPE=f"uint{index_bits}",
        WARPS_PER_BLOCK=_WARPS_PER_BLOCK,
    )
