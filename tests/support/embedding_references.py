"""Reference implementations of the embedding training kernels, in NumPy and float64."""

from typing import NamedTuple

import numpy as np

CENTERS_PER_TILE = 32


class TrainingPair(NamedTuple):
    """One term of the loss: the mean of `input_rows`, scored against `target_row`."""

    input_rows: list[int]
    target_row: int
    label: int
    weight: float


class ReferenceResult(NamedTuple):
    """The sums over some training pairs."""

    negative_gradient: np.ndarray
    derivative_sums: np.ndarray  # of the sigmoid, for each row
    loss_sum: float
    pair_count: float


def compute_random_bits(rng_key, counter):
    """Return output number `counter` of SplitMix64."""
    bits = (rng_key + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def draw_negative(model, bits):
    row = (bits >> 32) * len(model.alias_table) >> 32
    threshold, alias = model.alias_table[row]
    return row if bits % 2**32 < threshold else alias


def draw_position_negatives(model, rng_key, position):
    """Return the negative samples of a position, as the CPU and warp kernels draw them."""
    start = position * (model.negative_count + 1) + 1
    counters = range(start, start + model.negative_count)
    return [draw_negative(model, compute_random_bits(rng_key, counter)) for counter in counters]


def draw_tile_negatives(model, rng_key, position, halo_size, shared_negative_count):
    """Return the negative samples that all positions in the tile of `position` share."""
    slots_per_tile = 2 * CENTERS_PER_TILE + 2 * halo_size + shared_negative_count
    stop = (position // CENTERS_PER_TILE + 1) * slots_per_tile
    counters = range(stop - shared_negative_count, stop)
    return [draw_negative(model, compute_random_bits(~rng_key, counter)) for counter in counters]


def generate_window_pairs(model, tokens, rng_key, draw_negatives=draw_position_negatives):
    """Yield the training pairs of CBOW or skip-gram."""
    for center in np.flatnonzero(tokens >= 0).tolist():
        bits = compute_random_bits(rng_key, center * (model.negative_count + 1))
        window = 1 + ((bits >> 32) * model.window >> 32)
        contexts = [
            tokens[position]
            for position in range(max(center - window, 0), min(center + window + 1, len(tokens)))
            if position != center
            and (tokens[min(center, position) : max(center, position) + 1] >= 0).all()
        ]
        word = tokens[center]
        if model.negative_count:
            negatives = draw_negatives(model, rng_key, center)
            weight = model.negative_count / len(negatives)
            targets = [(word, 1, 1), *((row, 0, weight) for row in negatives if row != word)]
        else:
            path = model.huffman_paths[word]
            targets = [(branch // 2, 1 - branch % 2, 1) for branch in path if branch >= 0]
        is_averaged = model.architecture == "cbow" and contexts
        for input_rows in [contexts] if is_averaged else [[row] for row in contexts]:
            for row, label, weight in targets:
                yield TrainingPair(input_rows, model.context_offset + row, label, weight)


def generate_edge_pairs(model, edges, rng_key, worker_count, batch_size):
    """Yield the training pairs of LINE."""
    for worker in range(worker_count):
        start = len(edges) * worker // worker_count
        stop = len(edges) * (worker + 1) // worker_count
        for index in range(start, stop):
            source_row, target_row = edges[index] + [0, model.context_offset]
            yield TrainingPair([source_row], target_row, 1, 1)
            batch_start = index - (index - start) % batch_size
            for negative in draw_position_negatives(model, rng_key, batch_start):
                negative_row = model.context_offset + negative
                if negative_row not in (source_row, target_row):
                    yield TrainingPair([source_row], negative_row, 0, 1)


def evaluate_pairs(tables, pairs):
    """Return the logistic loss of `pairs` and its derivatives, at the parameters `tables`."""
    tables = tables.astype(np.float64)
    negative_gradient = np.zeros(tables.shape)
    derivative_sums = np.zeros(len(tables))
    loss_sum = pair_count = 0
    for input_rows, target_row, label, weight in pairs:
        input_vector = tables[input_rows].mean(axis=0)
        score = input_vector @ tables[target_row]
        error = label - 1 / (1 + np.exp(-score))
        loss_sum += weight * np.logaddexp(0, -score if label else score)
        pair_count += weight
        negative_gradient[target_row] += weight * error * input_vector
        np.add.at(negative_gradient, input_rows, weight * error * tables[target_row])
        derivative = abs(error) * (1 - abs(error))
        np.add.at(derivative_sums, [*input_rows, target_row], weight * derivative)
    return ReferenceResult(negative_gradient, derivative_sums, loss_sum, pair_count)
