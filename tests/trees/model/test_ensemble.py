"""Prediction with trained trees."""

import numpy as np
import pytest
from support import datasets
from support import tree_references as references

from hpcembed import BoostedTreesRegressor
from hpcembed.runtime.devices.base import to_host


@pytest.mark.parametrize("objective", ["regression", "binary", "multiclass"])
@pytest.mark.parametrize("depth", [3, 13])
def test_margins_and_final_loss_match_the_reference(device, context, objective, depth):
    features, labels = datasets.make_table(objective, 1500, missing_fraction=0.1)
    features[::11, 0] = np.inf
    features[1::11, 0] = -np.inf
    estimator = datasets.make_tree_estimator(objective, rounds=3, max_depth=depth, device=device)
    model = estimator.fit(features, labels).forest_
    reference_margins = references.compute_margins(model, features)
    expected = reference_margins.T - model.objective.intercept + model.objective.initial_margins
    margins = to_host(model.predict_margins(features, context.device))
    np.testing.assert_allclose(margins, expected, atol=1e-5)
    loss_sum = references.compute_gradients(objective, reference_margins, labels).loss
    assert model.history.loss[-1] == pytest.approx(loss_sum / len(labels), rel=1e-4)


def test_sparse_and_dense_matrices_give_equal_predictions():
    features, labels = datasets.make_table("regression", missing_fraction=0.5)
    dense, sparse = np.nan_to_num(features), datasets.convert_to_csr(features)
    estimator = BoostedTreesRegressor(rounds=5, device="cpu")
    for training_features in (dense, sparse):
        estimator.fit(training_features, labels)
        assert np.array_equal(estimator.predict(dense), estimator.predict(sparse))
