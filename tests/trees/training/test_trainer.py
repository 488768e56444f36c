"""Training runs: determinism, divergence and continued training."""

import numpy as np
import pytest
from support import datasets

from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor, DivergedError, InputError


def test_model_is_bitwise_equal_across_runs_and_thread_counts(device):
    features, target = datasets.make_table("multiclass", 20_000, 40, missing_fraction=0.1)
    single_threaded, multithreaded = (
        BoostedTreesClassifier(rounds=3, threads=threads, device=device).fit(features, target)
        for threads in (1, 5)
    )
    datasets.assert_models_bitwise_equal(single_threaded.forest_, multithreaded.forest_)


@pytest.mark.parametrize(
    "options",
    [{"max_depth": 4}, {"max_depth": 13}, {"max_leaves": 9}, {"max_leaves": 300}],
    ids=str,
)
def test_asynchronous_and_synchronous_growth_give_same_model(context, monkeypatch, options):
    """A GPU grows static levels, and is one round ahead when early stopping ends the run."""
    features, target = datasets.make_table("multiclass", 6000, missing_fraction=0.1)
    options = options | {"rounds": 30, "early_stopping": 1, "valid_fraction": 0.1}
    options |= {"learning_rate": 0.7, "column_sample_by_level": 0.8, "min_child_weight": 0.1}
    models = []
    for is_asynchronous in (True, False):
        monkeypatch.setattr(type(context.device), "is_asynchronous", is_asynchronous)
        estimator = BoostedTreesClassifier(device=context.device.kind, **options)
        models.append(estimator.fit(features, target).forest_)
    datasets.assert_models_bitwise_equal(*models)
    assert models[0].history.loss == pytest.approx(models[1].history.loss)
    assert 1 < len(models[0].history.loss) < 30


@pytest.mark.parametrize("objective", ["regression", "binary", "multiclass"])
def test_excessive_learning_rate_raises_diverged_error(device, objective):
    estimator = datasets.make_tree_estimator(objective, learning_rate=10, rounds=10, device=device)
    with pytest.raises(DivergedError):
        estimator.fit(*datasets.make_table(objective))


@pytest.mark.parametrize("objective", ["multiclass", "quantile"])
def test_continued_training_equals_one_long_run(device, objective, tmp_path):
    frame, target = datasets.make_mixed_table(objective)
    common_options = {"subsample": 0.7, "column_sample_by_level": 0.5, "device": device}

    def fit_estimator(**options):
        estimator = datasets.make_tree_estimator(objective, **options, **common_options)
        return estimator.fit(frame, target)

    expected = fit_estimator(rounds=6).forest_
    initial = fit_estimator(rounds=2)
    initial.save(tmp_path / "initial.h5")
    for init in (initial, tmp_path / "initial.h5"):
        datasets.assert_models_bitwise_equal(fit_estimator(rounds=4, init=init).forest_, expected)


def test_continued_training_learns_new_categories(device):
    frame, target = datasets.make_mixed_table("regression")
    initial = BoostedTreesRegressor(rounds=20, device=device).fit(frame, target)
    is_new_category = np.arange(len(frame)) % 9 == 0
    frame = frame.astype({"town": object})
    frame.loc[is_new_category, "town"] = "Newtown"
    new_target = target + 9 * is_new_category
    continued = BoostedTreesRegressor(rounds=20, init=initial, device=device)
    errors = continued.fit(frame, new_target).predict(frame) - new_target
    assert abs(errors[is_new_category].mean()) < 0.1
    assert abs(errors[~is_new_category].mean()) < 0.1
    assert "Newtown" not in initial.forest_.schema.categories[3]


def test_continued_training_inherits_monotone_and_tolerates_higher_loss():
    features, target = datasets.make_table("regression")
    initial = BoostedTreesRegressor(rounds=100, monotone={3: -1}, device="cpu")
    initial.fit(features, target)
    continued = BoostedTreesRegressor(init=initial, subsample=0.1, device="cpu")
    continued.fit(features, target)
    assert continued.history_.loss[-1] > 1.1 * initial.history_.loss[-1]
    assert (continued.predict(features + np.eye(6)[3]) <= continued.predict(features)).all()


@pytest.mark.parametrize(
    ("init", "message"), [("missing.h5", "no such file"), (BoostedTreesClassifier(), "not fitted")]
)
def test_invalid_init_raises_descriptive_error(init, message):
    with pytest.raises(InputError, match=message):
        BoostedTreesClassifier(init=init, device="cpu").fit([[1], [2]], [0, 1])
