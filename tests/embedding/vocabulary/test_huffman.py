"""The Huffman tree of hierarchical softmax."""

import heapq

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hpcembed.embedding.vocabulary.huffman import build_huffman_paths


def compute_optimal_code_length(weights):
    """Return the minimum weighted path length, by the textbook algorithm."""
    heap = sorted(weights)
    total_length = 0
    while len(heap) > 1:
        parent_weight = heapq.heappop(heap) + heapq.heappop(heap)
        total_length += parent_weight
        heapq.heappush(heap, parent_weight)
    return total_length


@given(st.lists(st.sampled_from([0, 1, 1, 2, 5]) | st.integers(1, 2**40), min_size=2))
def test_huffman_paths_form_optimal_prefix_code(counts):
    paths = build_huffman_paths(np.array(counts))
    weights = [max(count, 1) for count in counts]
    assert (paths >= 0).sum(axis=1) @ weights == compute_optimal_code_length(weights)
    # Each branch has exactly one child, which is an inner node or a word.
    tree_edges = {
        (branch, "word", word) if next_branch < 0 else (branch, "node", next_branch // 2)
        for word, path in enumerate(paths.tolist())
        for branch, next_branch in zip(path, [*path[1:], -1], strict=True)
        if branch >= 0
    }
    assert sorted(branch for branch, *_ in tree_edges) == list(range(2 * len(counts) - 2))
    assert set(paths[:, 0]) == {0, 1}
