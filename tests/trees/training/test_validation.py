"""Validation sets and early stopping."""

import numpy as np
import pytest
from sklearn.metrics import mean_absolute_error
from support import datasets

import hpcembed
from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor, InputError
from hpcembed.trees.training.validation import _MAX_HOST_MARGINS


def compute_squared_error_pairs(target, margins):
    return margins - target, np.ones_like(margins)


# The kind of target, and the options.
METRIC_CASES = {
    "binary": ("binary", {"metric": "log_loss,accuracy,auc,average_precision"}),
    "multiclass": ("multiclass", {"metric": "auc,average_precision"}),
    "huber": ("positive", {"objective": "huber", "metric": "huber,rmse,mae"}),
    "tweedie": ("positive", {"objective": "tweedie", "metric": "tweedie,gamma,poisson"}),
    "quantiles": ("positive", {"quantile": [0.2, 0.8], "metric": "pinball"}),
    "targets": ("two", {"metric": ["rmse", mean_absolute_error]}),
    "custom": ("two", {"objective": compute_squared_error_pairs}),
}


@pytest.mark.parametrize("metric", ["log_loss", "auc"])
def test_early_stopping_keeps_trees_up_to_best_round(device, metric, tmp_path):
    training_set, validation_set = (
        datasets.make_table("binary", 600, seed=seed) for seed in (0, 1)
    )
    estimator = BoostedTreesClassifier(rounds=999, early_stopping=7, metric=metric, device=device)
    stopped_model = estimator.fit(*training_set, valid=validation_set).forest_
    scores = stopped_model.history.metrics[metric]
    best_round = 1 + (scores.argmax() if metric == "auc" else scores.argmin())
    assert estimator.best_round_ == best_round
    assert len(scores) == len(stopped_model.history.loss) == best_round + 7
    estimator.save(tmp_path / "model.h5")
    assert np.array_equal(hpcembed.load(tmp_path / "model.h5").history_.metrics[metric], scores)
    estimator.set_params(rounds=best_round, early_stopping=None)
    datasets.assert_models_bitwise_equal(estimator.fit(*training_set).forest_, stopped_model)


def test_early_stopping_keeps_initial_model_if_no_round_improves_it():
    training_set, validation_set = (datasets.make_table("regression", seed=seed) for seed in (0, 1))
    initial = BoostedTreesRegressor(rounds=100, device="cpu").fit(*validation_set)
    continued = BoostedTreesRegressor(init=initial, early_stopping=2, device="cpu")
    continued.fit(*training_set, valid=validation_set)
    datasets.assert_models_bitwise_equal(continued.forest_, initial.forest_)


@pytest.mark.parametrize("group_sizes", [None, [10] * 100], ids=["rows", "groups"])
def test_valid_fraction_is_held_out_of_training(device, group_sizes):
    features, target = datasets.make_table("ranking", 1000)
    estimator = BoostedTreesRegressor(
        objective="regression", rounds=2, metric="rmse", valid_fraction=0.25, device=device
    )
    model = estimator.fit(features, target, group=group_sizes).forest_
    assert model.trees.nodes["cover"][0] == 750
    squared_error = 750 * model.history.loss[-1] + 250 * model.history.metrics["rmse"][-1] ** 2
    assert squared_error == pytest.approx(np.sum((estimator.predict(features) - target) ** 2))


@pytest.mark.parametrize("case", METRIC_CASES)
def test_repeating_the_rows_of_a_validation_set_keeps_its_scores(device, case):
    """The small set is scored on the host, and the large one on the device."""
    target_kind, options = METRIC_CASES[case]
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 3))
    signals = features + rng.normal(size=features.shape)
    target = {
        "binary": signals[:, 0] > 0,
        "multiclass": signals.argmax(axis=1),
        "positive": np.exp(signals[:, 0]),
        "two": signals[:, :2] * [1, 100],
    }[target_kind]
    weights = rng.uniform(0.5, 2, len(target))
    offsets = None if case == "multiclass" else rng.normal(0, 0.3, len(target))
    small_set = (features, target, weights, None, offsets)
    repeat_count = _MAX_HOST_MARGINS // len(target) + 1
    large_set = tuple(
        None if array is None else array.repeat(repeat_count, axis=0) for array in small_set
    )
    is_classification = target_kind in ("binary", "multiclass")
    estimator_class = BoostedTreesClassifier if is_classification else BoostedTreesRegressor
    estimator = estimator_class(rounds=2, max_depth=3, device=device, **options)
    estimator.fit(features, target, offset=offsets, valid=[small_set, large_set])
    scores = estimator.history_.metrics
    for name in {name.rpartition("_")[0] for name in scores}:
        np.testing.assert_allclose(scores[f"{name}_2"], scores[f"{name}_1"], rtol=1e-5)


def test_blank_row_is_skipped_in_training_and_validation_files(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("a,y\n1,2\n2,3\n3,4\n,\n")
    estimator = BoostedTreesRegressor(rounds=2, metric=["mae", "rmse"], device="cpu")
    history = estimator.fit(path, "y", valid=((path, "y"), (path, "y"))).history_
    assert history.metrics["rmse_2"] ** 2 == pytest.approx(history.loss)


@pytest.mark.parametrize(
    ("options", "valid", "message"),
    [
        ({"early_stopping": 3}, None, "needs a validation set"),
        ({"valid_fraction": 0.1}, None, "hold out 0 of 2 rows"),
        ({"valid_fraction": 0.5}, None, "every row of the class"),
        ({"metric": "f1"}, None, "not 'f1'"),
        ({"metric": "rmse"}, None, "does not apply to objective='binary'"),
        ({"metric": "auc"}, ([[1]], [1]), "two classes"),
        ({"metric": "ndcg"}, ([[1]], [1]), "needs the group"),
        ({}, ([[1]], [7]), "contains 7, which is not a class"),
        ({}, ([[1, 2]], [1]), "has 2 features"),
    ],
)
def test_invalid_validation_setup_raises_descriptive_error(options, valid, message):
    with pytest.raises(InputError, match=message):
        BoostedTreesClassifier(device="cpu", **options).fit([[1], [2]], [0, 1], valid=valid)
