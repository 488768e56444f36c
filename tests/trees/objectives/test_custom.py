"""Objectives that are given as Python functions."""

import numpy as np
import pytest
from support import datasets
from support import tree_references as references

from hpcembed import BoostedTreesRegressor, InputError


@pytest.mark.parametrize("objective", ["regression", "binary", "multiclass"])
def test_custom_function_reproduces_built_in_objective(device, objective):
    def compute_pairs(labels, margins):
        margins_by_output = margins.reshape(len(labels), -1).T
        gradients, hessians, _ = references.compute_gradients(objective, margins_by_output, labels)
        return gradients.T.reshape(margins.shape), hessians.T.reshape(margins.shape)

    features, target = datasets.make_table(objective)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(target))
    estimator = datasets.make_tree_estimator(objective, rounds=4, max_depth=3, device=device)
    expected = datasets.compute_predictions(estimator.fit(features, target, weights), features)
    estimator.set_params(objective=compute_pairs).fit(features, target, weights)
    actual = datasets.compute_predictions(estimator, features)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert estimator.forest_.params["custom_objective"] == "compute_pairs"


def test_intercept_is_root_of_mean_gradient():
    def compute_gamma_pairs(labels, margins):
        return 1 - labels * np.exp(-margins), labels * np.exp(-margins)

    features, log_target = datasets.make_table("regression")
    target = 2000 * np.exp(log_target.clip(-3, 3).astype(float))
    estimator = BoostedTreesRegressor(objective=compute_gamma_pairs, device="cpu")
    estimator.fit(features, target)
    assert estimator.forest_.objective.intercept[0] == pytest.approx(np.log(target.mean()))
    assert estimator.score(features, np.log(target)) > 0.9


def test_reported_loss_does_not_depend_on_objective_of_initial_model():
    def compute_pairs(labels, margins):
        return labels - margins, np.ones(len(labels))

    features, target = datasets.make_table("regression")
    initial = BoostedTreesRegressor(objective="absolute", rounds=2, device="cpu")
    initial.fit(features, target)
    estimator = BoostedTreesRegressor(objective=compute_pairs, init=initial, rounds=1, device="cpu")
    errors = estimator.fit(features, target).predict(features) - target
    assert estimator.history_.loss[-1] == pytest.approx(np.square(errors).mean(), rel=1e-4)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda labels, margins: margins[:1], "gradients and Hessians of shape"),
        (lambda labels, margins: (margins + np.inf, 1), "not finite"),
    ],
)
def test_invalid_return_value_raises_descriptive_error(function, message):
    with pytest.raises(InputError, match=message):
        BoostedTreesRegressor(objective=function, device="cpu").fit([[1], [2]], [0, 1])
