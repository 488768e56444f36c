"""The Huber objective, and the refitting of its leaves."""

import numpy as np
import pytest
from scipy.special import huber

import hpcembed
from hpcembed import BoostedTreesRegressor, InputError


def make_rows(row_count=1000, seed=0):
    """Return features, a target with heavy-tailed noise, and its signal."""
    rng = np.random.default_rng(seed)
    features = rng.integers(10, size=(row_count, 3)).astype(np.float32)
    signal = (features[:, 0] - features[:, 1]).astype(float) / 4
    return features, signal + 0.3 * rng.standard_t(3, row_count), signal


def make_estimator(**options):
    return BoostedTreesRegressor(**{"objective": "huber", "rounds": 5, "device": "cpu"} | options)


def test_delta_intercept_and_metric_match_their_definitions(device, tmp_path):
    features, target, _ = make_rows(1001)
    target = np.exp(target)
    estimator = make_estimator(device=device).fit(features, target, valid=(features, target))
    estimator.save(tmp_path / "model.h5")
    objective = hpcembed.load(tmp_path / "model.h5").forest_.objective
    delta = objective.huber_delta
    assert delta == pytest.approx(2 * np.median(abs(target - np.median(target))))
    assert (target - objective.intercept).clip(-delta, delta).mean() == pytest.approx(0, abs=1e-9)
    expected = huber(delta, target - estimator.predict(features)).mean()
    scores = [estimator.history_.metrics["huber"][-1], estimator.history_.loss[-1]]
    assert scores == pytest.approx([expected] * 2, rel=1e-6)


@pytest.mark.parametrize("options", [{"l1": 3, "l2": 20}, {"max_step": 0.5, "subsample": 0.7}])
def test_large_delta_gives_least_squares(device, options):
    features, target, _ = make_rows()
    weights, options = features[:, 2] / 3, options | {"max_depth": 1, "device": device}
    actual, expected = (
        estimator.fit(features, target, weights).predict(features)
        for estimator in (
            make_estimator(huber_delta=1e6, **options),
            make_estimator(objective="regression", **options),
        )
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_held_out_loss_matches_lightgbm(device):
    lightgbm = pytest.importorskip("lightgbm")
    features, target, _ = make_rows(4000)
    test_features, test_target, _ = make_rows(4000, seed=1)
    estimator = make_estimator(
        huber_delta=1, rounds=40, learning_rate=0.2, max_depth=2, device=device
    )
    params = {"objective": "huber", "alpha": 1, "learning_rate": 0.2, "max_depth": 2}
    params |= {"num_threads": 1, "verbose": -1}
    booster = lightgbm.train(params, lightgbm.Dataset(features, target), 40)
    actual, expected = (
        huber(1, test_target - model.predict(test_features)).mean()
        for model in (estimator.fit(features, target), booster)
    )
    assert actual == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(("unit", "origin"), [(1e-25, 0), (1e25, 0), (1, 1e9)])
def test_fit_does_not_depend_on_unit_or_origin(device, unit, origin):
    features, target, _ = make_rows()
    estimator = make_estimator(max_depth=3, device=device)
    expected = estimator.fit(features, target).predict(features)
    actual = estimator.fit(features, origin + unit * target).predict(features)
    np.testing.assert_allclose((actual - origin) / unit, expected, atol=1e-4)


def test_scattered_outliers_are_not_fitted(device):
    features, target, signal = make_rows()
    target[::50] = 1e12
    predictions = make_estimator(rounds=30, device=device).fit(features, target).predict(features)
    assert abs(predictions - signal).mean() < 0.6


def test_distant_cluster_is_reached(device):
    features, target, _ = make_rows()
    target = target / 100 + 1e5 * (features[:, 2] > 7)
    estimator = make_estimator(rounds=40, max_depth=1, device=device).fit(features, target)
    assert abs(estimator.predict(features) - target).max() < 100


def test_init_keeps_delta():
    features, target, _ = make_rows()
    initial = make_estimator().fit(features, target)
    continued = make_estimator(init=initial).fit(features, 10 * target)
    assert continued.forest_.objective.huber_delta == initial.forest_.objective.huber_delta
    with pytest.raises(InputError, match=r"huber_delta=.*, which cannot change"):
        continued.set_params(huber_delta=9).fit(features, target)


def test_constant_target_is_predicted():
    assert make_estimator().fit([[0], [1]], [3, 3]).predict([[0]]).tolist() == [3]


def test_metric_needs_huber_objective():
    rows = make_rows()[:2]
    with pytest.raises(InputError, match="metric='huber' does not apply"):
        make_estimator(objective="regression", metric="huber").fit(*rows, valid=rows)


def test_delta_is_estimated_for_each_target(device, tmp_path):
    features, target, _ = make_rows()
    targets = np.column_stack([target, 1000 * np.exp(target)])
    make_estimator(device=device).fit(features, targets).save(tmp_path / "model.h5")
    continued = make_estimator(init=tmp_path / "model.h5", device=device).fit(features, targets)
    for column, actual in zip(targets.T, continued.predict(features).T, strict=True):
        expected = make_estimator(rounds=10, device=device).fit(features, column).predict(features)
        np.testing.assert_allclose(actual, expected, atol=1e-4 * column.std())
