"""Training does not depend on the units of the target or of the sample weights."""

import numpy as np
import pytest
import xgboost
from sklearn.metrics import r2_score
from support import datasets
from support.interrupts import interrupt_after_rounds

import hpcembed
from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor, InputError

_rng = np.random.default_rng(0)
FEATURES = _rng.normal(size=(2000, 3)).astype(np.float32)
TARGET = 2 * FEATURES[:, 0] + np.sin(3 * FEATURES[:, 1]) + 0.1 * _rng.normal(size=2000)
SCALES = [1e-30, 1e-9, 1e-4, 0.03, 1e9, 1e30]


def compute_squared_error_pairs(labels, margins):
    return margins - labels, 1


def fit_regressor(target, device, sample_weight=None, **options):
    estimator = BoostedTreesRegressor(**{"rounds": 25} | options, device=device)
    return estimator.fit(FEATURES, target, sample_weight)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "exact"},
        {"max_leaves": 20},
        {"monotone": {0: 1}},
        {"objective": "absolute"},
        {"quantile": 0.7},
        {"objective": compute_squared_error_pairs},
    ],
    ids=["hist", "exact", "best_first", "monotone", "absolute", "quantile", "custom"],
)
def test_rescaling_target_leaves_r2_and_importances_unchanged(device, options):
    expected = fit_regressor(TARGET, device, **options)
    expected_r2 = expected.score(FEATURES, TARGET)
    assert expected_r2 > 0.99
    for scale in SCALES:
        actual = fit_regressor(scale * TARGET, device, **options)
        assert actual.score(FEATURES, scale * TARGET) == pytest.approx(expected_r2, abs=1e-3), scale
        np.testing.assert_allclose(
            actual.feature_importances_, expected.feature_importances_, atol=0.01
        )


@pytest.mark.parametrize("method", ["hist", "exact"])
@pytest.mark.parametrize("scale", [1e-30, 1e-6, 1e30])
def test_options_and_results_have_units_of_target(device, method, scale, tmp_path):
    def fit_model(unit):
        options = {"l1": 20 * unit, "gamma": 30 * unit**2, "max_step": 3 * unit}
        estimator = fit_regressor(unit * TARGET, device, rounds=2, method=method, **options)
        estimator.save(tmp_path / "model.h5")
        return hpcembed.load(tmp_path / "model.h5").forest_

    expected, actual = fit_model(1), fit_model(scale)
    assert actual.trees.starts.tolist() == expected.trees.starts.tolist()
    for name, unit in (("value", scale), ("gain", scale**2), ("cover", 1)):
        np.testing.assert_allclose(
            actual.trees.nodes[name] / unit, expected.trees.nodes[name], rtol=1e-4, atol=1e-6
        )
    np.testing.assert_allclose(actual.history.loss / scale**2, expected.history.loss, rtol=1e-4)


@pytest.mark.parametrize("scale", [1e-30, 1e-9, 1e30])
def test_rescaled_model_continues_resumes_and_exports(device, scale, tmp_path):
    target = scale * TARGET
    expected = fit_regressor(target, device, rounds=6)
    continued = fit_regressor(
        target, device, rounds=4, init=fit_regressor(target, device, rounds=2)
    )
    datasets.assert_models_bitwise_equal(continued.forest_, expected.forest_)

    with interrupt_after_rounds(3):
        fit_regressor(target, device, rounds=6, checkpoint=tmp_path / "checkpoint.h5")
    resumed = fit_regressor(target, device, rounds=6, checkpoint=tmp_path / "checkpoint.h5")
    datasets.assert_models_bitwise_equal(resumed.forest_, expected.forest_)

    booster = xgboost.Booster({"nthread": 1}, model_file=expected.export(tmp_path / "model.json"))
    predictions = booster.predict(xgboost.DMatrix(FEATURES))
    np.testing.assert_allclose(predictions, expected.predict(FEATURES), atol=1e-5 * scale)


def test_rare_nonzero_labels_in_small_units_are_fitted(device):
    target = 1e-9 * (FEATURES[:, 0] > np.quantile(FEATURES[:, 0], 0.997))
    assert fit_regressor(target, device, method="exact").score(FEATURES, target) > 0.99


@pytest.mark.parametrize("objective", ["regression", "absolute", compute_squared_error_pairs])
def test_small_signal_on_large_offset_is_fitted(device, objective):
    estimator = fit_regressor(2e9 + 1e-4 * TARGET, device, objective=objective)
    assert r2_score(TARGET, 1e4 * (estimator.predict(FEATURES) - 2e9)) > 0.99


def test_custom_intercept_has_relative_precision():
    def compute_cubic_pairs(labels, margins):
        return (margins - labels) ** 3, 1

    estimator = BoostedTreesRegressor(objective=compute_cubic_pairs, rounds=1, device="cpu")
    estimator.fit([[1], [2]], [1e-15, 5e-15])
    assert estimator.forest_.objective.intercept[0] == pytest.approx(3e-15, rel=1e-6, abs=0)


@pytest.mark.parametrize(
    ("objective", "outlier"), [("regression", 1e10), ("regression", -1e10), ("absolute", 1e30)]
)
def test_outlier_does_not_erase_other_labels(device, objective, outlier):
    target = np.concatenate([[outlier], TARGET[1:]])
    estimator = fit_regressor(target, device, rounds=100, objective=objective)
    assert np.median(abs(estimator.predict(FEATURES) - target)) < 0.15


@pytest.mark.parametrize("scale", [1e-9, 1e-4, 1e-2, 1e9, 1e30])
def test_rescaling_poisson_rates_leaves_r2_unchanged(device, scale):
    rates = np.exp(TARGET / 4)
    expected = fit_regressor(rates, device, rounds=40, objective="poisson").score(FEATURES, rates)
    estimator = fit_regressor(scale * rates, device, rounds=40, objective="poisson")
    assert estimator.score(FEATURES, scale * rates) == pytest.approx(expected, abs=1e-3)


def test_poisson_hessians_count_events_if_weights_are_exposures(device):
    counts = np.random.default_rng(0).poisson(0.05, len(FEATURES))
    estimator = fit_regressor(counts / 1e6, device, np.full(2000, 1e6), objective="poisson")
    assert estimator.forest_.trees.nodes["cover"][0] == pytest.approx(counts.sum(), rel=1e-4)


@pytest.mark.parametrize("weight", [1e-29, 1e-9, 1e30])
@pytest.mark.parametrize(
    ("estimator_class", "target"),
    [(BoostedTreesRegressor, 1e9 * TARGET), (BoostedTreesClassifier, TARGET > 0)],
    ids=["regressor", "classifier"],
)
def test_unregularized_fit_does_not_depend_on_weight_scale(device, estimator_class, target, weight):
    estimator = estimator_class(rounds=9, max_leaves=12, l2=0, min_child_weight=0, device=device)
    expected = estimator.fit(FEATURES, target).history_.loss
    actual = estimator.fit(FEATURES, target, np.full(len(target), weight)).history_.loss
    np.testing.assert_allclose(actual, expected, rtol=0.02)


@pytest.mark.parametrize(
    ("objective", "target", "weight", "message"),
    [
        ("regression", 1e-40 * TARGET, 1, "multiply the target"),
        ("absolute", 3e38 * np.sign(TARGET), 1, "multiply the target"),
        ("regression", np.append(TARGET[1:], -1e30), 1, r"contains -1e\+30, but 98%"),
        ("poisson", np.append(abs(TARGET[1:]), 1e30), 1, r"contains 1e\+30, but 98%"),
        ("poisson", 1e-20 * abs(TARGET), 1, "a mean of at least 1e-12"),
        ("poisson", 1e36 * abs(TARGET), 1, r"a weighted sum of at most 1e\+36"),
        ("regression", TARGET, 1e-40, "weights sum to 2e-37"),
        ("regression", TARGET, 1e38, r"weights sum to 2e\+41"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unrepresentable_scale_raises_descriptive_error(objective, target, weight, message):
    with pytest.raises(InputError, match=message):
        fit_regressor(target, "cpu", np.full(len(target), weight), objective=objective)
