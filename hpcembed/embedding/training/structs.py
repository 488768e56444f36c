"""The structs and constants of the training kernels, and the CUDA header generated from them."""

from typing import Annotated, NamedTuple

import numpy as np

from hpcembed.runtime.compilation.codegen import (
    StructRegistry,
    format_argument_struct,
    format_constants,
)
from hpcembed.runtime.devices.base import Array, Device

EDGE_BATCH_SIZE = 16  # consecutive edges that share their negative samples
CENTERS_PER_TILE = 32  # consecutive positions that share their negative samples on tensor cores
WARPS_PER_TILE = 8
# Elements after each matrix row in shared memory, so that eight rows start in different banks.
ROW_PADDING = 8


class LearningRateRange(NamedTuple):
    """The learning rates at the start and the end of a batch. The decay between them is linear."""

    start: float
    stop: float


class LossTotals(NamedTuple):
    """The summed logistic loss of some training pairs, and their number."""

    loss_sum: float
    pair_count: float  # can be fractional, because a tile's negative samples have weights


_registry = StructRegistry()
LOSS_TOTALS = _registry.declare_struct("LossTotals", dict.fromkeys(LossTotals._fields, np.float64))


def allocate_loss_totals(device: Device) -> Array:
    """Return a zeroed LOSS_TOTALS struct on `device`, for kernels to add to."""
    return device.allocate_records(1, LOSS_TOTALS)


def read_loss_totals(loss_totals: Array, device: Device) -> LossTotals:
    """Return the values of a LOSS_TOTALS struct on `device`."""
    return LossTotals(*device.records_to_host(loss_totals, LOSS_TOTALS).item())


class CudaTrainArguments(NamedTuple):
    """The leading arguments of every CUDA training kernel, annotated with their C++ types.

    The macro TRAIN_PARAMETERS declares them. `EmbeddingModel` describes the arrays.
    """

    tables: Annotated[Array, "float*"]
    context_offset: Annotated[int, "int64"]
    damping_thresholds: Annotated[Array, "const float* __restrict__"]
    work: Annotated[Array | None, "float*"]
    alias_table: Annotated[Array | None, "const uint2* __restrict__"]
    alias_count: Annotated[int, "int64"]  # can exceed `row_count` in a view of a sharded table
    worker_count: Annotated[int, "int64"]
    rng_key: Annotated[int, "uint64"]
    start_rate: Annotated[float, "double"]
    stop_rate: Annotated[float, "double"]
    loss_totals: Annotated[Array, "LossTotals*"]


def compute_tile_bytes(padded_dim: int, halo_size: int, shared_negative_count: int) -> int:
    """Return the shared memory for a `Tile` of train_tiles.cu, which asserts that it suffices."""
    context_count = CENTERS_PER_TILE + 2 * halo_size
    target_count = CENTERS_PER_TILE + shared_negative_count
    slot_count = context_count + target_count
    float16_counts = {
        "rows": slot_count * (padded_dim + ROW_PADDING),
        "scratch_rows": context_count * (padded_dim + ROW_PADDING),
        "coefficients": context_count * (target_count + ROW_PADDING),
        "window_matrix": context_count * (CENTERS_PER_TILE + ROW_PADDING),
    }
    int32_counts = {"center_masks": slot_count, "derivative_sums": slot_count}
    return 2 * sum(float16_counts.values()) + 4 * sum(int32_counts.values())


def generate_cuda_header() -> str:
    """Return the CUDA declarations of this module's constants and structs."""
    arguments = format_argument_struct(CudaTrainArguments, "TRAIN")
    return format_constants(globals()) + _registry.format_structs() + arguments
