"""The update of target rows against one input vector, which both CPU training kernels share.

A target is encoded as twice its row in the tables, plus one if its label is negative. NO_TARGET
marks an unused slot. Huffman paths use the same encoding, relative to the context table.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from hpcembed.runtime.compilation.jit import (
    Float,
    Int,
    jit_no_alloc,
    jit_serial,
    random_bits,
    split_uint64,
)
from hpcembed.runtime.compilation.simd import LANES, add_scaled, dot, prefetch

NO_TARGET = -1

# Without reference counting, on which threads would contend for the shared arrays.
jit_fast_math = partial(jit_no_alloc, fastmath={"contract", "reassoc", "arcp"})


class TrainParams(NamedTuple):
    """The arguments that all workers of a launch share. `EmbeddingModel` describes the arrays."""

    tables: np.ndarray
    context_offset: int
    damping_thresholds: np.ndarray
    alias_table: np.ndarray  # empty for hierarchical softmax
    negative_count: int
    worker_count: int
    rng_key: int
    start_rate: float
    stop_rate: float


class WorkerBuffers(NamedTuple):
    """The private arrays of one worker."""

    work: np.ndarray  # for each table row; empty unless ranks merge
    input_update: np.ndarray  # the undamped update of the current input vector
    # The target rows as they were before their first input; ../cuda/targets.cuh explains why.
    # It is empty if targets have only one input.
    original_targets: np.ndarray
    coefficients: np.ndarray  # for each target: its score, and then its label minus its prediction


class UpdateResult(NamedTuple):
    """The sums over the pairs of one input vector."""

    loss: float
    pair_count: int
    input_work: np.float32


@jit_serial()
def allocate_buffers(
    work: np.ndarray, padded_dim: int, target_count: int, copies_targets: bool
) -> WorkerBuffers:
    return WorkerBuffers(
        work,
        np.empty(padded_dim, np.float32),
        np.empty((target_count if copies_targets else 0, padded_dim), np.float32),
        np.empty(target_count, np.float32),
    )


@jit_fast_math()
def draw_negative(alias_table: np.ndarray, rng_key: Int, counter: Int) -> int:
    """Return a row that is sampled by the alias method."""
    row_bits, acceptance_bits = split_uint64(random_bits(rng_key, counter))
    row = int(row_bits * len(alias_table) >> 32)
    threshold, alias = alias_table[row, 0], alias_table[row, 1]
    return row if acceptance_bits < threshold else alias


@jit_fast_math()
def prefetch_row(tables: np.ndarray, row: Int) -> None:
    for column in range(0, tables.shape[1], LANES):
        prefetch(tables, row * tables.shape[1] + column)


@jit_fast_math()
def copy_row(tables: np.ndarray, row: int, destination: np.ndarray, slot: int) -> None:
    """Copy a table row to `destination[slot]`. The negative row of NO_TARGET copies row 0."""
    for column in range(tables.shape[1]):
        destination[slot, column] = tables[max(row, 0), column]


@jit_fast_math()
def compute_damping_factor(thresholds: np.ndarray, row: int, worker_count: int) -> np.float32:
    """Return the fraction of its step that `row` takes."""
    return np.float32(min(thresholds[row] / np.float32(worker_count), np.float32(1)))


@jit_fast_math(forceinline=True)  # a call would copy both structs for every input
def update_targets(
    params: TrainParams,
    buffers: WorkerBuffers,
    input_vector: np.ndarray,
    targets: np.ndarray,
    learning_rate: Float,
) -> UpdateResult:
    """Take one step of logistic regression on `targets`, and fill `buffers.input_update`."""
    tables, coefficients, input_update = params.tables, buffers.coefficients, buffers.input_update
    dim = len(input_vector)
    one = np.float32(1)
    for slot in range(len(targets)):
        coefficients[slot] = dot(input_vector, 0, tables, max(targets[slot] >> 1, 0) * dim, dim)

    # The loss is linear_loss + log(loss_product), which needs only one logarithm.
    linear_loss = 0.0
    loss_product = 1.0
    pair_count = 0
    for slot in range(len(targets)):
        sign = -one if targets[slot] & 1 else one
        margin = sign * coefficients[slot]
        exponential = np.exp(-abs(margin))
        coefficients[slot] = sign * (exponential if margin > 0 else one) / (one + exponential)
        if targets[slot] >= 0:
            linear_loss += max(-margin, 0)
            loss_product *= one + exponential
            pair_count += 1

    input_update[:] = 0
    input_work = np.float32(0)
    for slot in range(len(targets)):
        row = targets[slot] >> 1
        if row >= 0:
            damping = compute_damping_factor(params.damping_thresholds, row, params.worker_count)
            step = learning_rate * coefficients[slot]
            if len(buffers.original_targets):
                add_scaled(input_update, 0, step, buffers.original_targets, slot * dim, dim)
            else:
                add_scaled(input_update, 0, step, tables, row * dim, dim)
            add_scaled(tables, row * dim, step * damping, input_vector, 0, dim)
            if len(buffers.work):
                # The learning rate times the sigmoid's derivative.
                pair_work = abs(step) * (one - abs(coefficients[slot]))
                buffers.work[row] += damping * pair_work
                input_work += pair_work
    return UpdateResult(linear_loss + np.log(loss_product), pair_count, input_work)


@jit_fast_math(forceinline=True)
def update_input(params: TrainParams, buffers: WorkerBuffers, row: int, input_work: Float) -> None:
    """Add `buffers.input_update` to `row`, with damping."""
    dim = len(buffers.input_update)
    damping = compute_damping_factor(params.damping_thresholds, row, params.worker_count)
    add_scaled(params.tables, row * dim, damping, buffers.input_update, 0, dim)
    if len(buffers.work):
        buffers.work[row] += damping * input_work
