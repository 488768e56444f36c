"""Exact nearest neighbour search."""

import numpy as np
import pytest
from support.datasets import make_random_vectors

from hpcembed.embedding import neighbours


@pytest.mark.parametrize(
    ("row_count", "count"), [(5, 1), (5, 9), (1001, 3), (5003, 10), (5003, 2500)]
)
def test_neighbours_are_exact_across_blocks(device, monkeypatch, row_count, count):
    monkeypatch.setitem(neighbours._ROWS_PER_BLOCK, device, 1000)
    monkeypatch.setitem(neighbours._SCORES_PER_BLOCK, device, 7000)
    vectors = make_random_vectors(row_count)
    vectors.vectors[-1] = 0
    query_rows = np.arange(min(row_count - 1, 20))
    norms = np.linalg.norm(vectors.vectors, axis=1, keepdims=True).clip(min=1e-9)
    normalized = vectors.vectors / norms
    expected = normalized[query_rows] @ normalized.T
    expected[query_rows, query_rows] = -9  # a query is not its own neighbour

    keys, similarities = vectors.neighbours(vectors.keys[query_rows], count, device)
    expected_top = -np.sort(-expected)[:, : min(count, row_count - 1)]
    np.testing.assert_allclose(similarities, expected_top, atol=1e-5)
    for query in query_rows:
        assert len(set(keys[query])) == len(keys[query])
        rows = [vectors.rows[key] for key in keys[query]]
        np.testing.assert_allclose(expected[query, rows], similarities[query], atol=1e-5)
