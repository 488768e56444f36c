"""LINE's orders, defaults and input validation."""

import numpy as np
import pytest
from support.datasets import make_community_edges

from hpcembed import InputError, Line
from hpcembed.embedding.estimators import line
from hpcembed.runtime.distributed.mpi import Communicator

EDGES = make_community_edges()


def test_first_order_captures_edges_and_second_order_captures_shared_neighbours(device):
    # Six complete bipartite graphs: edges cross the sides, and one side shares its neighbours.
    edges = [(f"{graph}a{left}", f"{graph}b{right}") for graph, left, right in np.ndindex(6, 8, 8)]
    first, second = (Line(order=order, hops=1, device=device).fit(edges) for order in (1, 2))
    assert first.similarity("0a0", "0b0") > first.similarity("0a0", "1b0") + 0.3
    assert second.similarity("0a0", "0a1") > second.similarity("0a0", "0b0") + 0.3


def test_order_both_normalizes_each_half(device):
    vectors = Line(dim=20, device=device).fit(EDGES)
    half_norms = np.linalg.norm(vectors.vectors.reshape(-1, 10), axis=1)
    np.testing.assert_allclose(half_norms, 1, rtol=1e-5)
    first_order = vectors.vectors[:, :10] * vectors.lengths[:, :1]
    np.testing.assert_allclose(first_order, vectors.partners[:, :10], rtol=1e-5)


def test_local_sample_range_does_not_overflow():
    assert line._compute_local_sample_range(10**11, 2 * 10**9, Communicator()) == range(10**11)


def test_default_hops_and_samples_depend_on_graph():
    ring = [(node, (node + 1) % 900) for node in range(900)]
    clique = [(source, target) for source in range(60) for target in range(source)]
    sparse, dense = (Line(dim=2, device="cpu").fit(edges).params for edges in (ring, clique))
    assert (sparse["hops"], sparse["samples"]) == (5, 1500 * 900)
    assert (dense["hops"], dense["samples"]) == (1, pytest.approx(1500 * (60 * 1770) ** 0.5, abs=5))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([], {}, "no edges"),
        ([(1, 2, 0.0)], {}, "all edge weights are zero"),
        (EDGES, {"order": 3}, "one of 1, 2, both"),
        (EDGES, {"dim": 1}, "dim of at least 2"),
        (EDGES, {"negative": 0}, "negative must be at least 1"),
    ],
)
def test_invalid_input_raises_descriptive_error(data, options, message):
    with pytest.raises(InputError, match=message):
        Line(device="cpu", **options).fit(data)
