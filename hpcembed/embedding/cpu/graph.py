"""The CPU implementation of `GraphKernels`.

`rng_state` holds the key and the counter of the random numbers of one edge sample or walk.
"""

import numpy as np
from numba import prange

from hpcembed.embedding.sources.structs import Adjacency
from hpcembed.runtime.compilation.jit import (
    get_chunk_bounds,
    jit_no_alloc,
    jit_parallel,
    random_bits,
    split_uint64,
)

_CHUNK_COUNT = 256
_RNG_KEY, _RNG_COUNTER = 0, 1  # indices into `rng_state`
_NO_NODE = -1


@jit_parallel()
def sample_edges(
    endpoints: np.ndarray,
    alias_table: np.ndarray,
    directed: bool,
    adjacency: Adjacency,
    hops: int,
    rng_key: int,
    samples: np.ndarray,
) -> None:
    for chunk_index in prange(_CHUNK_COUNT):
        rng_state = np.empty(2, np.uint64)
        for index in range(*get_chunk_bounds(len(samples), chunk_index, _CHUNK_COUNT)):
            _seed_rng(rng_state, rng_key, index)
            edge = int(_draw_uniform(rng_state) * len(endpoints))
            alias_bits, direction_bits = split_uint64(_draw_bits(rng_state))
            if len(alias_table) and alias_bits >= alias_table[edge, 0]:
                edge = alias_table[edge, 1]
            source_column = 0 if directed else direction_bits & 1
            source, target = endpoints[edge, source_column], endpoints[edge, 1 - source_column]
            node = target
            for _ in range(int(_draw_uniform(rng_state) * hops)):
                if _is_sink(adjacency, node):
                    break
                node = _sample_neighbour(adjacency, node, rng_state)
                target = target if node == source else node
            samples[index, 0], samples[index, 1] = source, target


@jit_parallel()
def generate_walks(
    adjacency: Adjacency,
    start_nodes: np.ndarray,
    p: float,
    q: float,
    keep_thresholds: np.ndarray,
    rng_key: int,
    walks: np.ndarray,
) -> None:
    walk_length = walks.shape[1] - 1
    for chunk_index in prange(_CHUNK_COUNT):
        rng_state = np.empty(2, np.uint64)
        for index in range(*get_chunk_bounds(len(walks), chunk_index, _CHUNK_COUNT)):
            _seed_rng(rng_state, rng_key, index)
            previous, node = _NO_NODE, start_nodes[index]
            kept_count = 0
            for visit_count in range(1, walk_length + 1):
                if (
                    not len(keep_thresholds)
                    or split_uint64(_draw_bits(rng_state))[0] <= keep_thresholds[node]
                ):
                    walks[index, kept_count] = node
                    kept_count += 1
                if visit_count == walk_length or _is_sink(adjacency, node):
                    break
                if previous == _NO_NODE or p == q == 1:
                    next_node = _sample_neighbour(adjacency, node, rng_state)
                else:
                    next_node = _sample_biased_neighbour(adjacency, previous, node, p, q, rng_state)
                previous, node = node, next_node


@jit_no_alloc()
def _seed_rng(rng_state: np.ndarray, rng_key: int, index: int) -> None:
    rng_state[_RNG_KEY] = random_bits(rng_key, index)
    rng_state[_RNG_COUNTER] = 0


@jit_no_alloc()
def _draw_bits(rng_state: np.ndarray) -> np.uint64:
    rng_state[_RNG_COUNTER] += np.uint64(1)
    return random_bits(rng_state[_RNG_KEY], np.int64(rng_state[_RNG_COUNTER]) - 1)


@jit_no_alloc()
def _draw_uniform(rng_state: np.ndarray) -> float:
    """Return a number in [0, 1) with 53 random bits."""
    return float(_draw_bits(rng_state) >> np.uint64(11)) * 2.0**-53


@jit_no_alloc()
def _find_last_at_most(values: np.ndarray, start: int, stop: int, limit: float) -> int:
    """Return the last index in a sorted range whose value is at most `limit`, or else `start`."""
    while stop - start > 1:
        middle = (start + stop) // 2
        start, stop = (middle, stop) if values[middle] <= limit else (start, middle)
    return start


@jit_no_alloc()
def _is_sink(adjacency: Adjacency, node: int) -> bool:
    return adjacency.offsets[node] == adjacency.offsets[node + 1]


@jit_no_alloc()
def _has_arc(adjacency: Adjacency, source: int, target: int) -> bool:
    """Return whether an arc leads from `source`, which must not be a sink, to `target`."""
    start, stop = adjacency.offsets[source], adjacency.offsets[source + 1]
    arc = _find_last_at_most(adjacency.neighbours, start, stop, target)
    return adjacency.neighbours[arc] == target


@jit_no_alloc()
def _sample_neighbour(adjacency: Adjacency, node: int, rng_state: np.ndarray) -> int:
    """Return a neighbour of `node`, with probability proportional to the weight of its arc."""
    start, stop = adjacency.offsets[node], adjacency.offsets[node + 1]
    cumulative = adjacency.cumulative_weights
    if not len(cumulative):
        return adjacency.neighbours[start + int(_draw_uniform(rng_state) * (stop - start))]
    point = cumulative[start] + _draw_uniform(rng_state) * (cumulative[stop] - cumulative[start])
    return adjacency.neighbours[_find_last_at_most(cumulative, start, stop, point)]


@jit_no_alloc()
def _compute_bias(adjacency: Adjacency, previous: int, candidate: int, p: float, q: float) -> float:
    """Return node2vec's search bias for a step to `candidate`."""
    if candidate == previous:
        return 1 / p
    return 1 if q == 1 or _has_arc(adjacency, previous, candidate) else 1 / q


@jit_no_alloc()
def _sample_biased_neighbour(
    adjacency: Adjacency, previous: int, node: int, p: float, q: float, rng_state: np.ndarray
) -> int:
    """Return the next node of a node2vec walk, by rejection sampling.

    After as many rejections as `node` has arcs, a scan is cheaper, so it falls back to weighted
    reservoir sampling.
    """
    max_bias = max(1 / p, 1 / q, 1.0)
    arcs = range(adjacency.offsets[node], adjacency.offsets[node + 1])
    for _ in arcs:
        candidate = _sample_neighbour(adjacency, node, rng_state)
        threshold = _draw_uniform(rng_state) * max_bias
        # Most thresholds give the same outcome for the biases 1 and 1 / q, which saves the search.
        if candidate != previous and (threshold < 1) == (threshold < 1 / q):
            bias = 1.0
        else:
            bias = _compute_bias(adjacency, previous, candidate, p, q)
        if threshold < bias:
            return candidate

    cumulative = adjacency.cumulative_weights
    selected = previous
    total_weight = 0.0
    for arc in arcs:
        candidate = adjacency.neighbours[arc]
        weight = cumulative[arc + 1] - cumulative[arc] if len(cumulative) else 1.0
        biased_weight = weight * _compute_bias(adjacency, previous, candidate, p, q)
        total_weight += biased_weight
        if _draw_uniform(rng_state) * total_weight <= biased_weight:
            selected = candidate
    return selected
