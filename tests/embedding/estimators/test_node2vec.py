"""Stability of node2vec in the GPU's tile kernel."""

import numpy as np
import pytest

from hpcembed import DivergedError, Node2Vec


def test_tiles_do_not_diverge_on_walks_in_two_node_components(device):
    if device != "cuda":
        pytest.skip("only GPUs train in tiles")
    rng = np.random.default_rng(0)
    community_offsets = 20 * rng.integers(1000, size=(100_000, 1))
    community_edges = community_offsets + rng.integers(20, size=(100_000, 2))
    isolated_edges = np.arange(20_000, 40_000).reshape(-1, 2)
    edges = np.concatenate([community_edges, isolated_edges])
    vectors = Node2Vec(device=device).fit(edges)
    assert vectors.history.loss[-1] < 0.05
    assert all(int(key) < 20 for key, _ in vectors.most_similar("0"))
    with pytest.raises(DivergedError):
        Node2Vec(learning_rate=10, device=device).fit(edges)
