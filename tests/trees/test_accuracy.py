"""The accuracy of trained models, against XGBoost and on numerically difficult input."""

import numpy as np
import pytest
import xgboost
from sklearn.metrics import log_loss
from support import datasets
from support import tree_references as references

from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor

XGBOOST_OBJECTIVES = {
    "regression": {"objective": "reg:squarederror"},
    "binary": {"objective": "binary:logistic"},
    "multiclass": {"objective": "multi:softprob", "num_class": 4},
}


def predict_with_xgboost(objective, features, target, rounds, test_features=None, **params):
    """Train XGBoost, and return its predictions for `test_features` or for the training rows."""

    def compute_softmax_gradients(margins, _):
        gradients, hessians, _ = references.compute_gradients(objective, margins.T, target)
        return gradients.T, hessians.T

    params |= XGBOOST_OBJECTIVES[objective] | {"nthread": 1}
    custom_function = None
    if objective == "multiclass":  # XGBoost's softmax has a different Hessian
        log_priors = np.log(np.bincount(target))
        params["base_score"] = str((log_priors - log_priors.mean()).tolist())
        custom_function = compute_softmax_gradients
    booster = xgboost.train(params, xgboost.DMatrix(features, target), rounds, obj=custom_function)
    return booster.predict(xgboost.DMatrix(features if test_features is None else test_features))


@pytest.mark.parametrize("objective", XGBOOST_OBJECTIVES)
@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_predictions_equal_xgboost_if_every_value_has_a_bin(device, objective, missing_fraction):
    features, target = datasets.make_table(
        objective, missing_fraction=missing_fraction, level_count=40
    )
    common_options = {"max_depth": 4, "gamma": 0.5, "min_child_weight": 3}
    estimator = datasets.make_tree_estimator(
        objective, rounds=8, l1=0.2, l2=2, max_step=1e9, device=device, **common_options
    )
    actual = datasets.compute_predictions(estimator.fit(features, target), features)
    expected = predict_with_xgboost(
        objective, features, target, 8, alpha=0.2, reg_lambda=2, **common_options
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_held_out_error_with_default_options_is_close_to_xgboost(device):
    (features, target), (test_features, test_target) = (
        datasets.make_table("regression", 20_000, missing_fraction=0.05, seed=seed)
        for seed in (0, 1)
    )
    predictions = BoostedTreesRegressor(device=device).fit(features, target).predict(test_features)
    xgboost_predictions = predict_with_xgboost("regression", features, target, 100, test_features)
    assert np.std(predictions - test_target) < 1.03 * np.std(xgboost_predictions - test_target)


def test_outlier_target_does_not_quantize_other_gradients_to_zero(device):
    features, target = datasets.make_table("regression", level_count=40)
    features[0] = 9
    target[0] = 1e6
    estimator = BoostedTreesRegressor(rounds=100, l2=0, device=device)
    predictions = estimator.fit(features, target).predict(features)
    xgboost_predictions = predict_with_xgboost("regression", features, target, 100, reg_lambda=0)
    assert np.std((predictions - target)[1:]) < 1.1 * np.std((xgboost_predictions - target)[1:])


def test_fits_separable_classes_without_regularization(device):
    features, _ = datasets.make_table("binary", level_count=40)
    target = features[:, 0] > 0
    estimator = BoostedTreesClassifier(l2=0, min_child_weight=0, rounds=300, device=device)
    assert np.array_equal(estimator.fit(features, target).predict(features), target)
    assert estimator.history_.loss[-1] < 1e-6


@pytest.mark.parametrize("options", [{"max_bins": 2}, {"max_bins": 7}, {"max_depth": 1}], ids=str)
def test_learns_with_few_bins_or_with_stumps(device, options):
    features, target = datasets.make_table("regression")
    estimator = BoostedTreesRegressor(rounds=20, device=device, **options).fit(features, target)
    assert estimator.score(features, target) > 0.2
    nodes = estimator.forest_.trees.nodes
    assert len(set(nodes["threshold"][nodes["feature"] == 3])) < estimator.max_bins


@pytest.mark.parametrize("max_depth", [15, 20])
def test_deep_tree_fits_every_point_of_binary_grid(device, max_depth):
    """The widest level has thousands of sibling pairs."""
    target = np.arange(2**13)
    features = (target[:, None] >> np.arange(13) & 1).astype(np.float32)
    estimator = BoostedTreesRegressor(
        rounds=1, max_depth=max_depth, learning_rate=1, l2=0, device=device
    )
    np.testing.assert_allclose(estimator.fit(features, target).predict(features), target, atol=0.01)


def test_infinities_are_ordered_and_distinct_from_missing_values(device):
    column = np.tile([-np.inf, -1, 1, np.inf, np.nan], 20)
    features = np.stack([np.full(100, np.nan), np.ones(100), column], axis=1)
    target = np.tile(np.arange(5.0), 20)
    estimator = BoostedTreesRegressor(rounds=100, device=device).fit(features, target)
    np.testing.assert_allclose(estimator.predict(features), target, atol=0.01)


def test_splits_on_value_that_is_too_rare_for_binning_sample(device):
    features = np.zeros((1_000_000, 4), np.float32)
    features[np.arange(4), np.arange(4)] = 1
    estimator = BoostedTreesRegressor(rounds=1, learning_rate=1, l2=0, device=device)
    estimator.fit(features, features @ [1, 2, 3, 4])
    np.testing.assert_allclose(estimator.predict(features[:5]), [1, 2, 3, 4, 0], atol=1e-3)


def make_rare_class_table():
    """Return features, a target, and the target's true probability in each row."""
    features, _ = datasets.make_table("binary", 50_000, 2)
    is_in_tail = features[:, 0] > 2.4
    return features, is_in_tail & (np.arange(50_000) % 4 == 0), is_in_tail / 4


def test_learns_rare_class_with_fixed_settings(device):
    features, target, _ = make_rare_class_table()
    losses = BoostedTreesClassifier(rounds=100, device=device).fit(features, target).history_.loss
    baseline_loss = log_loss(target, np.full(len(target), target.mean()))
    assert losses.max() < baseline_loss
    assert losses[-1] < baseline_loss / 4


def test_learns_rare_class_with_default_options(device):
    features, target, probabilities = make_rare_class_table()
    losses = BoostedTreesClassifier(device=device).fit(features, target).history_.loss
    assert losses.max() < log_loss(target, np.full(len(target), target.mean()))
    assert losses[-1] < log_loss(target, probabilities)
