"""Sample weights, which scale the gradients."""

import numpy as np
import pytest
import xgboost
from support import datasets

from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor, InputError


@pytest.mark.parametrize("objective", ["regression", "multiclass", "absolute", "poisson"])
def test_integer_weights_are_equivalent_to_repeated_rows(device, objective):
    features, target = datasets.make_table(objective, 600, level_count=30, missing_fraction=0.1)
    weights = np.random.default_rng(0).integers(5, size=600)
    estimator = datasets.make_tree_estimator(objective, rounds=10, device=device)
    expected = estimator.fit(features.repeat(weights, axis=0), target.repeat(weights)).forest_
    actual = estimator.fit(features, target, weights).forest_
    datasets.assert_models_bitwise_equal(actual, expected)
    np.testing.assert_allclose(actual.history.loss, expected.history.loss, rtol=1e-6)


@pytest.mark.parametrize("min_weight", [0.37, 1e-12])
def test_error_with_wide_weight_range_is_close_to_xgboost(device, min_weight):
    features, target = datasets.make_table("regression", level_count=40)
    weights = np.where(features[:, 1] > 1.8, 1e6, np.where(features[:, 1] > 0, 1, min_weight))
    estimator = BoostedTreesRegressor(rounds=100, device=device).fit(features, target, weights)
    errors = estimator.predict(features) - target
    matrix = xgboost.DMatrix(features, target, weight=weights)
    xgboost_errors = xgboost.train({"nthread": 1}, matrix, 100).predict(matrix) - target
    for mask in (weights == 1e6, weights == 1):
        assert np.std(errors[mask]) < 1.15 * np.std(xgboost_errors[mask]) + 1e-4


@pytest.mark.parametrize(
    ("sample_weight", "message"),
    [
        ([1, -1], "row 1 has -1"),
        ([1, np.nan], "row 1 has nan"),
        ([0, 0], "weight is zero"),
        ([1], "but the table has 2 rows"),
    ],
)
def test_invalid_sample_weights_raise_descriptive_error(sample_weight, message):
    with pytest.raises(InputError, match=message):
        BoostedTreesClassifier(device="cpu").fit([[1], [2]], [0, 1], sample_weight)
