"""The CPU kernel for training on edges. ../cuda/train_edges.cu describes the algorithm."""

import numpy as np
from numba import prange

from hpcembed.embedding.cpu.targets import (
    NO_TARGET,
    TrainParams,
    WorkerBuffers,
    allocate_buffers,
    copy_row,
    draw_negative,
    jit_fast_math,
    prefetch_row,
    update_input,
    update_targets,
)
from hpcembed.embedding.training.structs import EDGE_BATCH_SIZE, LossTotals
from hpcembed.runtime.compilation.jit import get_chunk_bounds, jit_parallel

_PREFETCH_DISTANCE = 2  # in edges


@jit_parallel()
def train_edges(
    params: TrainParams,
    edges: np.ndarray,
    work: np.ndarray,
    loss_sums: np.ndarray,
    pair_counts: np.ndarray,
) -> None:
    """Train on `edges`. The last three arrays are outputs that are indexed by worker."""
    target_count = params.negative_count + 1
    padded_dim = params.tables.shape[1]
    for worker in prange(params.worker_count):
        start, stop = get_chunk_bounds(len(edges), worker, params.worker_count)
        buffers = allocate_buffers(work[worker], padded_dim, target_count, True)
        negative_rows = np.empty(target_count, np.int64)
        targets = np.empty(target_count, np.int64)
        totals = _train_chunk(params, buffers, edges, start, stop, negative_rows, targets)
        loss_sums[worker] = totals.loss_sum
        pair_counts[worker] = totals.pair_count


@jit_fast_math()
def _train_chunk(
    params: TrainParams,
    buffers: WorkerBuffers,
    edges: np.ndarray,
    start: int,
    stop: int,
    negative_rows: np.ndarray,
    targets: np.ndarray,
) -> LossTotals:
    """Train on `edges[start:stop]`. In the two scratch arrays, slot 0 is the positive target's."""
    tables, context_offset = params.tables, params.context_offset
    target_count = params.negative_count + 1
    rate_change = params.stop_rate - params.start_rate
    loss_sum = 0.0
    pair_count = 0
    for batch_start in range(start, stop, EDGE_BATCH_SIZE):
        rate = np.float32(params.start_rate + rate_change * (batch_start - start) / (stop - start))
        for slot in range(1, target_count):
            counter = batch_start * target_count + slot
            negative = draw_negative(params.alias_table, params.rng_key, counter)
            negative_rows[slot] = context_offset + negative
            prefetch_row(tables, negative_rows[slot])
        for slot in range(1, target_count):
            copy_row(tables, negative_rows[slot], buffers.original_targets, slot)

        for index in range(batch_start, min(batch_start + EDGE_BATCH_SIZE, stop)):
            prefetch_index = min(index + _PREFETCH_DISTANCE, stop - 1)
            prefetch_row(tables, edges[prefetch_index, 0])
            prefetch_row(tables, context_offset + edges[prefetch_index, 1])
            source_row = edges[index, 0]
            target_row = context_offset + edges[index, 1]
            targets[0] = 2 * target_row
            copy_row(tables, target_row, buffers.original_targets, 0)
            for slot in range(1, target_count):
                row = negative_rows[slot]
                is_endpoint = (row == source_row) | (row == target_row)
                targets[slot] = NO_TARGET if is_endpoint else 2 * row + 1
            result = update_targets(params, buffers, tables[source_row], targets, rate)
            update_input(params, buffers, source_row, result.input_work)
            loss_sum += result.loss
            pair_count += result.pair_count
    return LossTotals(loss_sum, pair_count)
