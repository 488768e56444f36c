"""The CUDA implementation of `SubsampleKernels`."""

from hpcembed.embedding.sources.structs import SubsampleInput
from hpcembed.runtime.compilation.cuda_kernel import WARP_SIZE, Kernel
from hpcembed.runtime.devices.base import Array

_THREADS_PER_BLOCK = 128


def count_kept_tokens(blocks: SubsampleInput, kept_counts: Array) -> None:
    _launch_subsample(blocks, kept_counts=kept_counts, offsets=None, output=None)


def copy_kept_tokens(blocks: SubsampleInput, offsets: Array, output: Array) -> None:
    _launch_subsample(blocks, kept_counts=None, offsets=offsets, output=output)


def _launch_subsample(
    blocks: SubsampleInput, kept_counts: Array | None, offsets: Array | None, output: Array | None
) -> None:
    block_count = len(blocks.block_bounds)
    Kernel("embedding/cuda/subsample.cu", "subsample_blocks", _THREADS_PER_BLOCK).launch_threads(
        block_count * WARP_SIZE,
        blocks.tokens,
        blocks.block_bounds,
        block_count,
        blocks.keep_thresholds,
        blocks.rng_key,
        kept_counts,
        offsets,
        output,
    )
