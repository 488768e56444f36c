"""The CPU kernel for CBOW and skip-gram. ../cuda/train_windows.cu describes the algorithm."""

from typing import NamedTuple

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
from hpcembed.embedding.training.structs import LossTotals
from hpcembed.runtime.compilation.jit import (
    get_chunk_bounds,
    jit_parallel,
    random_bits,
    split_uint64,
)
from hpcembed.runtime.compilation.simd import add_scaled

_PREFETCH_DISTANCE = 2  # in positions


class WindowParams(NamedTuple):
    """The arguments that are specific to CBOW and skip-gram."""

    is_cbow: bool
    max_window: int
    huffman_paths: np.ndarray  # empty for negative sampling


@jit_parallel()
def train_windows(
    params: TrainParams,
    window_params: WindowParams,
    tokens: np.ndarray,
    work: np.ndarray,
    loss_sums: np.ndarray,
    pair_counts: np.ndarray,
) -> None:
    """Train on `tokens`. The last three arrays are outputs that are indexed by worker."""
    max_path_length = window_params.huffman_paths.shape[1]
    target_count = params.negative_count + 1 if params.negative_count else max_path_length
    padded_dim = params.tables.shape[1]
    copies_targets = not window_params.is_cbow
    for worker in prange(params.worker_count):
        start, stop = get_chunk_bounds(len(tokens), worker, params.worker_count)
        buffers = allocate_buffers(work[worker], padded_dim, target_count, copies_targets)
        context_mean = np.empty(padded_dim, np.float32)
        target_ring = np.empty((_PREFETCH_DISTANCE + 1, target_count), np.int64)
        totals = _train_chunk(
            params, window_params, buffers, tokens, start, stop, context_mean, target_ring
        )
        loss_sums[worker] = totals.loss_sum
        pair_counts[worker] = totals.pair_count


@jit_fast_math()
def _train_chunk(
    params: TrainParams,
    window_params: WindowParams,
    buffers: WorkerBuffers,
    tokens: np.ndarray,
    start: int,
    stop: int,
    context_mean: np.ndarray,
    target_ring: np.ndarray,
) -> LossTotals:
    """Train on the windows that are centered on `tokens[start:stop]`.

    `target_ring` is a ring buffer of the targets of the current and the prefetched positions.
    """
    tables, is_cbow, max_window = params.tables, window_params.is_cbow, window_params.max_window
    dim = tables.shape[1]
    rate_change = params.stop_rate - params.start_rate
    loss_sum = 0.0
    pair_count = 0
    for center in range(start - _PREFETCH_DISTANCE, stop):
        prefetch_center = center + _PREFETCH_DISTANCE
        if prefetch_center < stop and tokens[prefetch_center] >= 0:
            next_targets = target_ring[prefetch_center % len(target_ring)]
            _select_targets(
                params, window_params.huffman_paths, tokens, prefetch_center, next_targets
            )
            for target in next_targets:
                if target >= 0:
                    prefetch_row(tables, target >> 1)
            newest_context = min(prefetch_center + max_window, len(tokens) - 1)
            prefetch_row(tables, max(tokens[newest_context], 0))
        if center < start or tokens[center] < 0:
            continue
        bits = random_bits(params.rng_key, center * (params.negative_count + 1))
        left, right = _find_window_bounds(tokens, center, max_window, bits)
        context_count = right - left
        if context_count == 0:
            continue
        rate = np.float32(params.start_rate + rate_change * (center - start) / (stop - start))
        targets = target_ring[center % len(target_ring)]
        while targets[-1] < 0 and len(targets) > 1:  # most Huffman paths end in padding
            targets = targets[:-1]

        if is_cbow:
            context_mean[:] = 0
            for context in range(left, right + 1):
                if context != center:
                    offset = tokens[context] * dim
                    add_scaled(context_mean, 0, 1 / context_count, tables, offset, dim)
        else:
            for slot in range(len(targets)):
                copy_row(tables, targets[slot] >> 1, buffers.original_targets, slot)

        # CBOW scores the mean once, and applies the same update to every context word.
        needs_scoring = True
        input_work = np.float32(0)
        for context in range(left, right + 1):
            if context != center:
                row = tokens[context]
                if needs_scoring:
                    input_vector = context_mean if is_cbow else tables[row]
                    result = update_targets(params, buffers, input_vector, targets, rate)
                    loss_sum += result.loss
                    pair_count += result.pair_count
                    input_work = result.input_work
                    needs_scoring = not is_cbow
                update_input(params, buffers, row, input_work)
    return LossTotals(loss_sum, pair_count)


@jit_fast_math()
def _find_window_bounds(
    tokens: np.ndarray, center: int, max_window: int, bits: np.uint64
) -> tuple[int, int]:
    """Return the inclusive bounds of a window of random size, which ends at line ends."""
    size_bits, _ = split_uint64(bits)
    effective_window = 1 + int(size_bits * max_window >> 32)
    left = right = center
    while left > max(center - effective_window, 0) and tokens[left - 1] >= 0:
        left -= 1
    while right < min(center + effective_window, len(tokens) - 1) and tokens[right + 1] >= 0:
        right += 1
    return left, right


@jit_fast_math()
def _select_targets(
    params: TrainParams,
    huffman_paths: np.ndarray,
    tokens: np.ndarray,
    center: int,
    targets: np.ndarray,
) -> None:
    """Fill `targets` with the word's Huffman path, or with the word and its negative samples."""
    word = tokens[center]
    for slot in range(len(targets)):
        if len(huffman_paths):
            target = huffman_paths[word, slot]
        elif slot == 0:
            target = 2 * word
        else:
            row = draw_negative(params.alias_table, params.rng_key, center * len(targets) + slot)
            target = NO_TARGET if row == word else 2 * row + 1
        targets[slot] = target if target < 0 else 2 * params.context_offset + target
