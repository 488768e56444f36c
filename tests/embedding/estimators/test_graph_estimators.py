"""Behaviour that LINE and node2vec share."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse
from support.datasets import compute_topic_purity, make_community_edges

from hpcembed import DivergedError, Line, Node2Vec

EDGES = make_community_edges()
ESTIMATORS = {
    "first order": partial(Line, order=1),
    "second order": partial(Line, order=2),
    "both orders": Line,
    "DeepWalk": partial(Node2Vec, walks=4),
    "node2vec": partial(Node2Vec, walks=4, p=2, q=0.5),
}
parametrize_estimators = pytest.mark.parametrize(
    "make_estimator", ESTIMATORS.values(), ids=ESTIMATORS
)


@parametrize_estimators
def test_training_recovers_communities_and_reduces_loss(device, make_estimator):
    vectors = make_estimator(dim=33, device=device).fit(EDGES)
    assert vectors.vectors.shape == vectors.partners.shape == (240, 33)
    assert vectors.counts.sum() == 2 * len(EDGES)
    assert compute_topic_purity(vectors) > 0.9
    assert vectors.history.loss[-1] < vectors.history.loss[0] < np.log(2)


@parametrize_estimators
def test_training_recovers_communities_of_34_nodes(device, make_estimator):
    vectors = make_estimator(device=device).fit(make_community_edges(2, 17, 6))
    assert compute_topic_purity(vectors) > 0.85


@pytest.mark.parametrize(
    "make_estimator", [partial(Line, samples=6_000_000), partial(Node2Vec, walks=1, walk_length=10)]
)
def test_star_with_100_000_leaves_is_separated_from_smaller_star(device, make_estimator):
    leaves = np.arange(2, 110_002)
    edges = np.stack([leaves > 100_001, leaves], axis=1)
    vectors = make_estimator(dim=32, device=device).fit(edges)
    assert np.isfinite(vectors.vectors).all()
    large_star, small_star = leaves[:1000], leaves[-1000:]
    within_star = min(
        vectors.similarity(star, star[::-1]).mean() for star in (large_star, small_star)
    )
    assert within_star > vectors.similarity(large_star, small_star).mean() + 0.15


@pytest.mark.parametrize("estimator_class", [Line, Node2Vec])
def test_sinks_and_isolated_nodes_have_vectors(device, estimator_class):
    matrix = scipy.sparse.coo_array(([1, 2, 3], ([0, 1, 0], [1, 2, 2])), shape=(5, 5))
    vectors = estimator_class(directed=True, device=device).fit(matrix)
    assert sorted(vectors.keys) == ["0", "1", "2", "3", "4"]
    norms = np.linalg.norm(vectors[range(5)], axis=1)
    assert 0 < norms[3:].min() <= norms[3:].max() < norms[:3].min()


@parametrize_estimators
def test_learning_rate_of_10_diverges(device, make_estimator):
    with pytest.raises(DivergedError, match=r"diverged .* in epoch 1"):
        make_estimator(learning_rate=10, device=device).fit(EDGES)
