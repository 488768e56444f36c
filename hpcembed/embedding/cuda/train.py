"""`TrainKernels` on the GPU.

A worker is a warp. With enough workers, CBOW and skip-gram use the tile kernel instead, in which a
block counts as CENTERS_PER_TILE workers.
"""

import cupy

from hpcembed.embedding.training.model import EmbeddingModel
from hpcembed.embedding.training.structs import (
    CENTERS_PER_TILE,
    WARPS_PER_TILE,
    CudaTrainArguments,
    LearningRateRange,
    compute_tile_bytes,
)
from hpcembed.runtime.alignment import round_up
from hpcembed.runtime.compilation.cuda_kernel import WARP_SIZE, Kernel
from hpcembed.runtime.devices.base import Array

MIN_TILE_WORKERS_PER_SM = 20  # with fewer, the warp kernel is faster
_MIN_TILE_COMPUTE_CAPABILITY = 80
_MAX_SHARED_NEGATIVES = 128
_MAX_HALO_SIZE = 24
_SHARED_NEGATIVES_FACTOR = 6  # a tile's negative samples, relative to `negative_count`
_MMA_SIZE = 16  # the numbers of a tile's contexts and targets must be multiples of this
_TILE_WORKER_FACTOR = 2  # tiles clip their updates, so they are stable with more workers
_WARP_KERNEL_BLOCK_SIZE = 128


def compute_max_workers(model: EmbeddingModel) -> int:
    if tile_kernel := _load_tile_kernel(model, model.max_stable_workers):
        resident_workers = tile_kernel.resident_blocks * CENTERS_PER_TILE
        return min(resident_workers, _TILE_WORKER_FACTOR * model.max_stable_workers)
    kernel = _load_warp_kernel(model)
    return min(kernel.resident_blocks * kernel.block_size // WARP_SIZE, model.max_stable_workers)


def train_batch(
    model: EmbeddingModel,
    examples: Array,
    worker_count: int,
    rng_key: int,
    learning_rates: LearningRateRange,
    loss_totals: Array,
) -> None:
    common_arguments = CudaTrainArguments(
        tables=model.tables,
        context_offset=model.context_offset,
        damping_thresholds=model.damping_thresholds,
        work=model.work,
        alias_table=model.alias_table,
        alias_count=0 if model.alias_table is None else len(model.alias_table),
        worker_count=worker_count,
        rng_key=rng_key,
        start_rate=learning_rates.start,
        stop_rate=learning_rates.stop,
        loss_totals=loss_totals,
    )
    arguments = (*common_arguments, examples, len(examples))
    if model.architecture == "edges":
        _load_warp_kernel(model).launch_threads(worker_count * WARP_SIZE, *arguments)
    elif tile_kernel := _load_tile_kernel(model, worker_count):
        tile_kernel.launch_blocks(worker_count // CENTERS_PER_TILE, *arguments, model.window)
    else:
        paths = model.huffman_paths
        max_path_length = 0 if paths is None else paths.shape[1]
        _load_warp_kernel(model).launch_threads(
            worker_count * WARP_SIZE, *arguments, model.window, paths, max_path_length
        )


def _load_warp_kernel(model: EmbeddingModel) -> Kernel:
    name = "train_edges" if model.architecture == "edges" else "train_windows"
    return _load_kernel(name, model, _WARP_KERNEL_BLOCK_SIZE, shared_bytes=0)


def _load_tile_kernel(model: EmbeddingModel, worker_count: int) -> Kernel | None:
    """Return the tile kernel, or None if it does not suit the model, the GPU or `worker_count`."""
    gpu = cupy.cuda.Device()
    min_workers = MIN_TILE_WORKERS_PER_SM * gpu.attributes["MultiProcessorCount"]
    if worker_count < max(min_workers, CENTERS_PER_TILE):
        return None
    factor = _SHARED_NEGATIVES_FACTOR
    if model.architecture == "cbow":
        # A context word needs as many negative samples as without tiles, or accuracy drops.
        factor = max(factor, model.window + 1)
    shared_negative_count = round_up(model.negative_count * factor, _MMA_SIZE)
    halo_size = round_up(model.window, _MMA_SIZE // 2)  # a tile has two halos
    tile_bytes = compute_tile_bytes(model.padded_dim, halo_size, shared_negative_count)
    is_supported = (
        0 < halo_size <= _MAX_HALO_SIZE
        and 0 < shared_negative_count <= _MAX_SHARED_NEGATIVES
        and tile_bytes <= gpu.attributes["MaxSharedMemoryPerBlockOptin"]
        and int(gpu.compute_capability) >= _MIN_TILE_COMPUTE_CAPABILITY
    )
    if not is_supported:
        return None
    return _load_kernel(
        "train_tiles",
        model,
        WARPS_PER_TILE * WARP_SIZE,
        tile_bytes,
        HALO_SIZE=halo_size,
        SHARED_NEGATIVE_COUNT=shared_negative_count,
        TILE_BYTES=tile_bytes,
    )


def _load_kernel(
    name: str, model: EmbeddingModel, block_size: int, shared_bytes: int, **defines: int
) -> Kernel:
    return Kernel(
        f"embedding/cuda/{name}.cu",
        name,
        block_size,
        shared_bytes,
        IS_CBOW=int(model.architecture == "cbow"),
        PADDED_DIM=model.padded_dim,
        NEGATIVE_COUNT=model.negative_count,
        **defines,
    )
