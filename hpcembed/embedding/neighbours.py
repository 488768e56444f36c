"""Cosine similarity, and exact nearest neighbour search over blocks of rows and of queries."""

from types import ModuleType

import numpy as np

from hpcembed.runtime.devices.base import Array, Device, to_host

_ROWS_PER_BLOCK = {"cpu": 1 << 13, "cuda": 1 << 17}
_SCORES_PER_BLOCK = {"cpu": 1 << 22, "cuda": 1 << 28}
_COLUMNS_PER_GROUP = 32
_MIN_NORM = 1e-30


def normalize_vectors(vectors: Array) -> Array:
    """Return `vectors` scaled to unit length along the last axis. Zero vectors stay zero."""
    return vectors / ((vectors * vectors).sum(axis=-1, keepdims=True) ** 0.5).clip(min=_MIN_NORM)


def compute_pair_similarities(vectors: np.ndarray, row_pairs: np.ndarray) -> np.ndarray:
    """Return the cosine similarity of each pair of rows of `vectors`."""
    return normalize_vectors(vectors[row_pairs]).prod(axis=1).sum(axis=1)


def compute_analogy_queries(vectors: np.ndarray, row_triples: np.ndarray) -> np.ndarray:
    """Return b - a + c for each triple (a, b, c) of rows, from their normalized vectors."""
    a, b, c = (normalize_vectors(vectors[rows]) for rows in row_triples.T)
    return b - a + c


def find_nearest_neighbours(
    vectors: np.ndarray, queries: np.ndarray, excluded_rows: np.ndarray, count: int, device: Device
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `count` most similar rows for each query, and their cosine similarities.

    Both are in descending order of similarity. `excluded_rows` lists for each query a few rows to
    omit. If fewer than `count` rows remain, the surplus entries have a similarity of -inf.
    """
    arrays = device.arrays
    top_count = min(count + excluded_rows.shape[1], len(vectors))
    queries = normalize_vectors(device.to_device(queries))
    top_rows = arrays.zeros((len(queries), top_count), np.int64)
    top_scores = arrays.full(top_rows.shape, -np.inf, np.float32)
    rows_per_block = min(max(_ROWS_PER_BLOCK[device.kind], top_count), len(vectors))
    queries_per_batch = max(1, _SCORES_PER_BLOCK[device.kind] // rows_per_block)
    for row_start in range(0, len(vectors), rows_per_block):
        block = normalize_vectors(device.to_device(vectors[row_start : row_start + rows_per_block]))
        for query_start in range(0, len(queries), queries_per_batch):
            batch = slice(query_start, query_start + queries_per_batch)
            rows, scores = _select_candidates(queries[batch] @ block.T, top_count, arrays)
            rows = arrays.hstack([top_rows[batch], row_start + rows])
            scores = arrays.hstack([top_scores[batch], scores])
            top_columns = _select_top_indices(scores, top_count, arrays)
            top_rows[batch] = arrays.take_along_axis(rows, top_columns, 1)
            top_scores[batch] = arrays.take_along_axis(scores, top_columns, 1)
    is_excluded = (top_rows[:, :, None] == device.to_device(excluded_rows)[:, None]).any(axis=2)
    top_scores[is_excluded] = -np.inf
    rows, scores = to_host(top_rows), to_host(top_scores)
    order = np.lexsort((rows, -scores))[:, :count]
    return np.take_along_axis(rows, order, 1), np.take_along_axis(scores, order, 1)


def _select_candidates(scores: Array, count: int, arrays: ModuleType) -> tuple[Array, Array]:
    """Return a superset of the `count` highest-scoring columns of each row, and their scores.

    The highest scores are in the groups of columns with the highest maxima, and computing maxima
    is much faster than partitioning.
    """
    query_count, column_count = scores.shape
    group_count = column_count // _COLUMNS_PER_GROUP
    if group_count <= 2 * count:
        return arrays.broadcast_to(arrays.arange(column_count), scores.shape), scores
    grouped_count = group_count * _COLUMNS_PER_GROUP
    grouped = scores[:, :grouped_count].reshape(query_count, _COLUMNS_PER_GROUP, group_count)
    top_groups = _select_top_indices(grouped.max(axis=1), count, arrays)
    group_columns = top_groups[:, :, None] + group_count * arrays.arange(_COLUMNS_PER_GROUP)
    remainder = arrays.arange(grouped_count, column_count)
    remainder = arrays.broadcast_to(remainder, (query_count, len(remainder)))
    columns = arrays.hstack([group_columns.reshape(query_count, -1), remainder])
    return columns, arrays.take_along_axis(scores, columns, 1)


def _select_top_indices(scores: Array, count: int, arrays: ModuleType) -> Array:
    """Return the `count` highest-scoring columns of each row, in arbitrary order."""
    return arrays.argpartition(-scores, count - 1, axis=1)[:, :count]
