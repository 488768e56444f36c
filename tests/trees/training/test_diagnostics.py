"""The divergence check, and the causes that are reported for trees without splits."""

import numpy as np
import pytest
from support import datasets
from support.interrupts import interrupt_after_rounds

from hpcembed import BoostedTreesRegressor, DivergedError, InputError

FEATURES, TARGET = datasets.make_table("absolute", 500)


@pytest.mark.parametrize("scale", [1e-30, 1e-9, 1e9])
def test_divergence_is_detected_at_every_scale(device, scale):
    estimator = BoostedTreesRegressor(learning_rate=2.5, rounds=8, device=device)
    with pytest.raises(DivergedError):
        estimator.fit(FEATURES, scale * TARGET)


def test_divergence_of_target_in_small_unit_is_detected(device):
    # `max_step` has the unit of the target, so it prevents only the divergence of the first.
    estimator = BoostedTreesRegressor(learning_rate=2.5, max_step=0.01, rounds=8, device=device)
    estimator.fit(FEATURES, TARGET)
    with pytest.raises(DivergedError, match="the loss of target 'target_1' rose"):
        estimator.fit(FEATURES, np.stack([TARGET, 1e-6 * TARGET], axis=1))


@pytest.mark.parametrize("objective", ["regression", "absolute", "poisson"])
@pytest.mark.parametrize("constant", [1e-9, 0.1, 7, 2e9 + 0.1])
def test_constant_target_does_not_diverge(device, objective, constant):
    estimator = BoostedTreesRegressor(objective=objective, rounds=5, device=device)
    estimator.fit(FEATURES, np.full(len(FEATURES), constant))
    np.testing.assert_allclose(estimator.predict(FEATURES), constant, rtol=1e-5)


def test_improving_on_unsuitable_initial_model_is_not_divergence(device, tmp_path):
    initial = BoostedTreesRegressor(rounds=10, device=device).fit(FEATURES, -TARGET)
    continued = BoostedTreesRegressor(
        init=initial, rounds=3, learning_rate=0.05, checkpoint=tmp_path / "run.h5", device=device
    )
    with interrupt_after_rounds(1):
        continued.fit(FEATURES, TARGET)
    losses = continued.fit(FEATURES, TARGET).history_.loss
    assert 2 * TARGET.var() < losses[-1] < losses[0]


def test_divergence_before_checkpoint_is_detected(device, tmp_path):
    estimator = BoostedTreesRegressor(
        learning_rate=2.2, rounds=20, checkpoint=tmp_path / "run.h5", device=device
    )
    with interrupt_after_rounds(19):
        estimator.fit(FEATURES, TARGET)
    with pytest.raises(DivergedError, match=f"from {TARGET.var():.3g} to"):
        estimator.fit(FEATURES, TARGET)


@pytest.mark.parametrize(
    ("target", "options", "cause"),
    [
        (
            TARGET,
            {"min_child_weight": 300},
            "sum to 500, which is less than twice min_child_weight",
        ),
        (TARGET, {"gamma": 1e6}, "with gamma=1000000.0"),
        (1e-6 * TARGET, {"l1": 0.5}, "with l1=0.5"),
        (0 * TARGET, {}, "not constant"),
    ],
    ids=["min_child_weight", "gamma", "l1", "constant"],
)
def test_warning_names_cause_of_trees_without_splits(caplog, target, options, cause):
    BoostedTreesRegressor(rounds=2, device="cpu", **options).fit(FEATURES, target)
    assert cause in caplog.text
    assert ("min_child_weight" in caplog.text) == ("min_child_weight" in options)


def test_warning_does_not_name_automatic_settings_as_the_cause(caplog):
    BoostedTreesRegressor(device="cpu").fit(FEATURES[:50], 0 * TARGET[:50])
    assert "not constant" in caplog.text


def test_weights_that_are_small_for_regularization_are_reported(caplog):
    estimator = BoostedTreesRegressor(rounds=2, device="cpu")
    with pytest.raises(InputError, match="no tree has a split: the sample weights have a mean of"):
        estimator.fit(FEATURES, TARGET, np.full(len(TARGET), 1e-9))
    estimator.fit(FEATURES, TARGET, np.full(len(TARGET), 0.01))
    assert "may underfit: the sample weights have a mean of 0.01" in caplog.text
