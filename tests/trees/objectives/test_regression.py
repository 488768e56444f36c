"""The objectives for numeric targets."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance
from support import datasets
from threadpoolctl import threadpool_limits

from hpcembed import BoostedTreesRegressor, InputError


def test_target_with_large_offset_keeps_its_precision(device):
    features, target = datasets.make_table("regression")
    timestamps = target.astype(np.float64) + 1.7e9
    estimator = BoostedTreesRegressor(rounds=100, device=device).fit(features, timestamps)
    assert estimator.score(features, timestamps) > 0.9


def test_constant_target_is_predicted_exactly(device):
    estimator = BoostedTreesRegressor(rounds=2, device=device).fit([[1], [2], [3]], [0.1] * 3)
    assert estimator.predict([[2]]) == pytest.approx([0.1], rel=1e-15)


@pytest.mark.parametrize(
    ("objective", "sklearn_loss", "quantile"),
    [
        ("absolute", "absolute_error", 0.5),
        ("quantile", "quantile", 0.9),
        ("poisson", "poisson", 0.5),
    ],
)
def test_held_out_loss_is_close_to_scikit_learn(device, objective, sklearn_loss, quantile):
    training_set, test_set = (datasets.make_table(objective, 10_000, seed=seed) for seed in (0, 1))
    common_options = {"learning_rate": 0.1, "quantile": quantile}
    estimator = datasets.make_tree_estimator(
        objective, max_leaves=31, min_child_weight=20, device=device, **common_options
    )
    reference = HistGradientBoostingRegressor(sklearn_loss, early_stopping=False, **common_options)

    def compute_loss(fitted_estimator, features, target):
        if objective == "poisson":
            return mean_poisson_deviance(target, fitted_estimator.predict(features))
        return mean_pinball_loss(target, fitted_estimator.predict(features), alpha=quantile)

    with threadpool_limits(1):  # its threads busy-wait, which is slow if other tests use the cores
        reference_loss = compute_loss(reference.fit(*training_set), *test_set)
    assert compute_loss(estimator.fit(*training_set), *test_set) < 1.04 * reference_loss
    loss_scale = 2 if objective == "absolute" else 1
    expected_training_loss = loss_scale * compute_loss(estimator, *training_set)
    assert estimator.history_.loss[-1] == pytest.approx(expected_training_loss, rel=1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"max_leaves": 9}, {"method": "exact", "gamma": 3}], ids=str
)
def test_each_leaf_predicts_quantile_of_its_rows(device, options):
    features, target = datasets.make_table("quantile", 1000)
    estimator = datasets.make_tree_estimator(
        "quantile", quantile=0.75, rounds=1, learning_rate=1, device=device, **options
    )
    predictions = estimator.fit(features, target).predict(features)
    assert len(set(predictions)) > 4
    for leaf_prediction in set(predictions):
        expected = np.quantile(target[predictions == leaf_prediction], 0.75, method="inverted_cdf")
        assert leaf_prediction == pytest.approx(expected, abs=1e-6)


def test_absolute_error_separates_rows_whose_errors_have_same_sign(device):
    target = np.repeat([0.0, 1, 5], [60, 30, 10])
    features = target[:, None]
    estimator = datasets.make_tree_estimator("absolute", rounds=40, device=device)
    np.testing.assert_allclose(estimator.fit(features, target).predict(features), target, atol=1e-3)


@pytest.mark.parametrize(
    ("target", "message"), [([1, -1], "counts, not -1"), ([0, 0], "some count above 0")]
)
def test_poisson_rejects_invalid_target(target, message):
    with pytest.raises(InputError, match=message):
        BoostedTreesRegressor(objective="poisson", device="cpu").fit([[1], [2]], target)
