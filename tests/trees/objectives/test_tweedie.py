"""The Tweedie and gamma objectives."""

import numpy as np
import pytest
from sklearn.metrics import mean_tweedie_deviance

from hpcembed import BoostedTreesRegressor, InputError

OPTIONS_BY_POWER = {
    1.2: {"tweedie_power": 1.2},
    1.5: {"objective": "tweedie"},
    2: {"objective": "gamma"},
}


def make_amounts(power, row_count=1000, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.integers(10, size=(row_count, 3)).astype(np.float32)
    means = np.exp((features[:, 0] - features[:, 1]) / 5)
    return features, 1000 * rng.gamma(2, means) if power == 2 else 1000 * rng.gamma(
        rng.poisson(means)
    )


def make_estimator(power, **options):
    return BoostedTreesRegressor(
        **{"rounds": 5, "device": "cpu"} | OPTIONS_BY_POWER[power] | options
    )


@pytest.mark.parametrize("power", OPTIONS_BY_POWER)
def test_metric_and_loss_equal_scikit_learn_deviance(device, power):
    features, amounts = make_amounts(power)
    rows = (features, amounts, features[:, 2] / 3)
    estimator = make_estimator(power, device=device).fit(*rows, valid=rows)
    expected = mean_tweedie_deviance(
        amounts, estimator.predict(features), sample_weight=rows[2], power=power
    )
    (scores,) = estimator.history_.metrics.values()
    assert scores[-1] == pytest.approx(expected, rel=1e-12)
    assert estimator.history_.loss[-1] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("power", OPTIONS_BY_POWER)
def test_held_out_deviance_matches_lightgbm(device, power):
    lightgbm = pytest.importorskip("lightgbm")
    features, amounts = make_amounts(power, 4000)
    test_features, test_amounts = make_amounts(power, 4000, seed=1)
    estimator = make_estimator(power, rounds=40, learning_rate=0.2, max_depth=2, device=device)
    params = {"objective": "gamma" if power == 2 else "tweedie", "num_threads": 1, "verbose": -1}
    params |= {"learning_rate": 0.2, "max_depth": 2, "tweedie_variance_power": min(power, 1.9)}
    booster = lightgbm.train(params, lightgbm.Dataset(features, amounts), 40)
    actual, expected = (
        mean_tweedie_deviance(test_amounts, model.predict(test_features), power=power)
        for model in (estimator.fit(features, amounts), booster)
    )
    assert actual == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("power", OPTIONS_BY_POWER)
@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_regularized_fit_does_not_depend_on_unit(device, power, unit):
    features, amounts = make_amounts(power)
    estimator = make_estimator(power, max_depth=3, l2=50, min_child_weight=50, device=device)
    expected = estimator.fit(features, amounts).predict(features)
    actual = estimator.fit(features, unit * amounts).predict(features)
    np.testing.assert_allclose(actual / unit, expected, rtol=1e-4)


def test_gamma_converges_on_groups_that_differ_by_orders_of_magnitude(device):
    features = np.arange(300)[:, None] % 3
    amounts = 1000.0 ** features[:, 0]
    estimator = make_estimator(2, rounds=20, learning_rate=1, device=device)
    np.testing.assert_allclose(estimator.fit(features, amounts).predict(features), amounts, 1e-3)


@pytest.mark.parametrize("power", OPTIONS_BY_POWER)
@pytest.mark.parametrize("amount", [1, 7e20])
def test_constant_target_is_predicted(power, amount):
    features, _ = make_amounts(power, 50)
    estimator = make_estimator(power).fit(features, np.full(50, amount))
    np.testing.assert_allclose(estimator.predict(features), amount, rtol=1e-5)


def test_init_keeps_power():
    rows = make_amounts(1.2)
    initial = make_estimator(1.2).fit(*rows)
    continued = BoostedTreesRegressor(rounds=1, init=initial, device="cpu").fit(*rows)
    assert continued.forest_.params["tweedie_power"] == 1.2
    with pytest.raises(InputError, match=r"tweedie_power=1\.2, which cannot change"):
        continued.set_params(tweedie_power=1.6).fit(*rows)


@pytest.mark.parametrize(
    ("options", "target", "message"),
    [
        ({"objective": "gamma"}, [0, 1], "above 0, not 0; .* objective='tweedie'"),
        ({"objective": "tweedie"}, [-1, 1], "at least 0, not -1"),
        ({"objective": "tweedie"}, [0, 0], "some value above 0"),
        ({"tweedie_power": 2}, [1, 2], "tweedie_power must be below 2"),
        ({"objective": "gamma", "tweedie_power": 1.5}, [1, 2], "needs objective='tweedie'"),
    ],
)
def test_invalid_input_is_rejected(options, target, message):
    with pytest.raises(InputError, match=message):
        BoostedTreesRegressor(rounds=1, device="cpu", **options).fit([[0], [1]], target)
