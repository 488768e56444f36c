"""The effect of the tree options: best-first growth, sampling and constraints."""

import numpy as np
import pytest
import xgboost
from support import datasets
from support import tree_references as references

from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor, InputError

parametrize_method = pytest.mark.parametrize("method", ["hist", "exact"])


@parametrize_method
@pytest.mark.parametrize(
    "limits",
    [
        {"max_leaves": 2},
        {"max_leaves": 23},
        {"max_leaves": 14, "max_depth": 4},
        {"max_leaves": 999},
    ],
    ids=str,
)
def test_best_first_growth_matches_splitting_one_leaf_at_a_time(device, method, limits):
    features, target = datasets.make_table(
        "regression", 400, 3, missing_fraction=0.1, level_count=12
    )
    estimator = BoostedTreesRegressor(rounds=1, method=method, device=device, **limits)
    model = estimator.fit(features, target).forest_
    gradients = target.mean() - target.astype(float)
    expected = references.compute_best_first_gains(features, gradients, np.ones(400), estimator)
    gains = model.trees.nodes["gain"][model.trees.nodes["left"] >= 0]
    np.testing.assert_allclose(np.sort(gains), np.sort(expected), rtol=1e-3, atol=1e-4)
    errors = references.compute_margins(model, features)[0] - target
    assert model.history.loss[0] == pytest.approx(np.mean(errors**2), rel=1e-5)


@pytest.mark.parametrize("max_leaves", [255, 1500])
def test_best_first_growth_matches_xgboost(device, max_leaves):
    features, target = datasets.make_table("regression", 60_000, level_count=40)
    common_options = {"max_leaves": max_leaves, "min_child_weight": 8}
    estimator = BoostedTreesRegressor(rounds=2, device=device, **common_options)
    estimator.fit(features, target)
    params = common_options | {"grow_policy": "lossguide", "max_depth": 0, "nthread": 1}
    matrix = xgboost.DMatrix(features, target)
    expected = xgboost.train(params, matrix, 2).predict(matrix)
    assert np.diff(estimator.forest_.trees.starts).tolist() == [2 * max_leaves - 1] * 2
    np.testing.assert_allclose(estimator.predict(features), expected, atol=1e-4)


def test_best_first_tree_can_have_one_leaf_per_level(device):
    features = np.eye(40, dtype=np.float32).repeat(2, axis=0)
    target = features @ (1.3 ** np.arange(40))
    estimator = BoostedTreesRegressor(rounds=1, max_leaves=40, learning_rate=1, l2=0, device=device)
    np.testing.assert_allclose(estimator.fit(features, target).predict(features), target, atol=0.01)


@parametrize_method
def test_subsample_selects_fraction_of_rows_for_each_tree(device, method):
    features, target = datasets.make_table("regression", 10_000)
    estimator = BoostedTreesRegressor(rounds=20, subsample=0.3, method=method, device=device)
    trees = estimator.fit(features, target).forest_.trees
    sampled_row_counts = trees.nodes["cover"][trees.starts[:-1]]
    assert abs(sampled_row_counts - 3000).max() < 200
    assert len(set(sampled_row_counts)) > 10
    assert estimator.score(features, target) > 0.8


def test_empty_subsample_leaves_predictions_unchanged(device):
    estimator = BoostedTreesRegressor(
        rounds=3, subsample=1e-9, l2=0, min_child_weight=0, device=device
    )
    assert estimator.fit([[1], [2]], [1, 3]).predict([[1]]) == [2]


@parametrize_method
def test_column_sampling_limits_features_per_tree_and_per_level(device, method):
    features, target = datasets.make_table("regression", 2000, 12)
    fractions = {"column_sample_by_tree": 0.5, "column_sample_by_level": 0.34}
    estimator = BoostedTreesRegressor(rounds=12, method=method, device=device, **fractions)
    model = estimator.fit(features, target).forest_
    features_by_tree = []
    for tree_index in range(12):
        features_by_level = [set() for _ in range(7)]
        for node_index, depth, _ in references.iter_node_rows(model, tree_index, features):
            features_by_level[depth] |= {model.trees.nodes["feature"][node_index]} - {-1}
        assert max(map(len, features_by_level)) == 2
        features_by_tree.append(set().union(*features_by_level))
    assert 2 < max(map(len, features_by_tree)) <= 6
    assert len(set().union(*features_by_tree)) == 12


@parametrize_method
@pytest.mark.parametrize("objective", ["regression", "binary", "quantile"])
@pytest.mark.parametrize("limits", [{}, {"max_leaves": 30}], ids=str)
def test_predictions_satisfy_monotonic_constraints(device, method, objective, limits):
    features, target = datasets.make_table(objective, missing_fraction=0.05)
    constraints = {3: 1, 0: -1}
    estimator = datasets.make_tree_estimator(
        objective, rounds=15, method=method, monotone=constraints, device=device, **limits
    )
    estimator.fit(features, target)
    for feature, direction in constraints.items():
        grid = features[:50, None].repeat(60, axis=1)
        grid[:, :, feature] = np.linspace(-3, 3, 60)
        predictions = datasets.compute_predictions(estimator, grid.reshape(-1, 6)).reshape(50, 60)
        increments = direction * np.diff(predictions)
        assert increments.min() >= 0 < increments.max()


@pytest.mark.parametrize(
    ("options", "xgboost_params"),
    [
        ({"max_step": 0.4}, {"max_delta_step": 0.4}),
        ({"monotone": "(0,0,0,1,0,-1)"}, {"monotone_constraints": "(0,0,0,1,0,-1)"}),
    ],
)
def test_bounded_leaf_weights_match_xgboost(device, options, xgboost_params):
    features, target = datasets.make_table("regression", level_count=40)
    common_options = {"max_depth": 3, "gamma": 0.5}
    estimator = BoostedTreesRegressor(rounds=5, device=device, **common_options, **options)
    estimator.fit(features, target)
    matrix = xgboost.DMatrix(features, target)
    booster = xgboost.train(common_options | xgboost_params | {"nthread": 1}, matrix, 5)
    np.testing.assert_allclose(estimator.predict(features), booster.predict(matrix), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "fit_arguments", "message"),
    [
        ({"monotone": [1, 1]}, {}, "2 entries, but the table has 1 features"),
        ({"monotone": "x=1"}, {}, "names 'x'"),
        ({"monotone": [2]}, {}, "1, -1 or 0"),
        ({"monotone": "up"}, {}, "numbers by name"),
        ({"monotone": [1]}, {"categorical": [0]}, "cannot be monotone"),
        ({"class_weight": {2: 1}}, {}, "must name classes"),
        ({"class_weight": {1: -1}}, {}, "at least 0"),
        ({"method": "exact", "parallel": "data"}, {}, "requires complete columns"),
    ],
)
def test_invalid_option_raises_descriptive_error(options, fit_arguments, message):
    with pytest.raises(InputError, match=message):
        BoostedTreesClassifier(device="cpu", **options).fit([[1], [2]], [0, 1], **fit_arguments)
