"""Edge sampling for LINE."""

import numpy as np
import pytest
from support.example_sources import (
    NODE_COUNT,
    assert_sampled_by_weight,
    compute_transition_probabilities,
    draw_epoch,
    make_adjacency_matrix,
)

from hpcembed import Line


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("hops", [1, 2])
def test_edges_are_sampled_by_weight_and_extended_by_hops(context, directed, weighted, hops):
    estimator = Line(samples=200_000, epochs=1, directed=directed, weighted=weighted, hops=hops)
    samples = draw_epoch(estimator, context)
    assert len(samples) == 200_000
    matrix = expected = make_adjacency_matrix(directed, weighted)
    if hops == 2:
        transitions = compute_transition_probabilities(matrix)
        extended = matrix @ transitions * (1 - np.eye(NODE_COUNT))
        # The target is unchanged if the step returns to the source.
        unchanged = matrix * transitions.T
        expected = matrix + extended + unchanged
    assert_sampled_by_weight(samples, expected)
