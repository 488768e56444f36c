"""The ranking objective and its kernel."""

import numpy as np
import pytest
from sklearn.metrics import ndcg_score
from support import datasets
from support import tree_references as references

from hpcembed import BoostedTreesRegressor, InputError
from hpcembed.runtime.devices.base import to_host
from hpcembed.trees.data.query_groups import QueryGroups
from hpcembed.trees.structs import TRUNCATION_LEVEL


def test_lambdas_match_pairwise_reference(context):
    """Group 5 has no relevant row, and all margins of group 6 are equal."""
    rng, device = np.random.default_rng(0), context.device
    group_sizes = [1, 2, 5, 33, 100, 7, 6]
    group_ids = np.repeat(np.arange(len(group_sizes)), group_sizes)
    relevance = rng.integers(4, size=len(group_ids)) * (group_ids != 5)
    margins = (rng.normal(size=len(group_ids)) * (group_ids != 6)).astype(np.float32)
    query_groups = QueryGroups(group_ids, device.to_device(relevance), device)
    device_margins = device.to_device(margins)
    gradients = device.zeros((len(group_ids), 2), np.float32)
    query_groups.compute_lambdas(device_margins, query_groups.sort_rows(device_margins), gradients)
    expected = [
        references.compute_lambdas(margins[mask], relevance[mask], TRUNCATION_LEVEL)
        for mask in (group_ids == group_id for group_id in range(len(group_sizes)))
    ]
    np.testing.assert_allclose(to_host(gradients), np.concatenate(expected), atol=2e-6, rtol=1e-3)


def test_learns_same_ranking_from_group_sizes_and_from_interleaved_ids(device):
    features, relevance = datasets.make_table("ranking", 6000, seed=0)
    test_features, test_relevance = datasets.make_table("ranking", 6000, seed=1)
    estimator = BoostedTreesRegressor(rounds=30, device=device)
    from_sizes = estimator.fit(features, relevance, group=[20] * 300).forest_
    assert from_sizes.objective.name == "ranking"
    scores = estimator.predict(test_features)
    assert ndcg_score(test_relevance.reshape(-1, 20), scores.reshape(-1, 20), k=10) > 0.9

    rows = np.arange(6000).reshape(300, 20).T.ravel()
    group_ids = np.array([f"query {row // 20}" for row in rows])
    from_ids = estimator.fit(features[rows], relevance[rows], group=group_ids).forest_
    datasets.assert_models_bitwise_equal(from_ids, from_sizes)


@pytest.mark.parametrize(
    ("target", "group", "message"),
    [
        ([0, 1], None, "needs the group"),
        ([0, 99], [2], "relevance grades from 0 to 31, not 99"),
        ([0, 1], [3], "groups that sum to 2"),
        ([0, 1], ["a", None], "group is missing"),
    ],
)
def test_invalid_groups_or_relevance_raise_descriptive_error(target, group, message):
    estimator = BoostedTreesRegressor(objective="ranking", device="cpu")
    with pytest.raises(InputError, match=message):
        estimator.fit([[1], [2]], target, group=group)


def test_large_pointwise_weight_predicts_the_centered_grades(device):
    features, grades = datasets.make_table("ranking", 400)
    options = {"rounds": 5, "max_depth": 2, "l2": 0, "device": device}
    ranker = BoostedTreesRegressor(pointwise_weight=1e5, **options)
    ranker.fit(features, grades, group=np.arange(400) // 10)
    regressor = BoostedTreesRegressor(objective="regression", **options).fit(features, grades)
    expected = regressor.predict(features) - grades.mean()
    np.testing.assert_allclose(ranker.predict(features), expected, atol=1e-3)


def test_pointwise_weight_needs_ranking():
    with pytest.raises(InputError, match=r"pointwise_weight=1.0 needs objective='ranking'"):
        BoostedTreesRegressor(pointwise_weight=1.0, rounds=1).fit(
            *datasets.make_table("regression")
        )
