"""Validation metrics that are Python functions or scorers."""

import pickle
from functools import partial, wraps

import numpy as np
import pytest
from sklearn import metrics
from sklearn.base import clone
from support import datasets

import hpcembed
from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor, InputError
from hpcembed.readers.options import TableOptions
from hpcembed.trees.prediction import predict_files

WEIGHTS = np.random.default_rng(0).uniform(0, 2, 300)


def make_tables(objective):
    return [datasets.make_table(objective, 300, seed=seed) for seed in (0, 1)]


def fit_estimator(objective, metric, weights=None, callbacks=None, **options):
    training_set, valid = make_tables(objective)
    options = {"rounds": 3, "device": "cpu"} | options
    estimator = datasets.make_tree_estimator(objective, metric=metric, **options)
    return estimator.fit(*training_set, valid=(*valid, weights), callbacks=callbacks)


def compute_median_error(y, predictions):
    return np.median(abs(y - predictions))


@pytest.mark.parametrize(
    ("objective", "function", "method_name"),
    [
        ("regression", metrics.median_absolute_error, "predict"),
        ("poisson", metrics.mean_poisson_deviance, "predict"),
        ("binary", metrics.roc_auc_score, "predict_proba"),
        ("binary", metrics.mean_squared_error, "predict_proba"),
        ("binary", metrics.matthews_corrcoef, "predict"),
        ("binary", metrics.hinge_loss, "decision_function"),
        ("multiclass", metrics.log_loss, "predict_proba"),
        ("multiclass", partial(metrics.f1_score, average="macro"), "predict"),
    ],
)
def test_function_receives_the_predictions_it_expects(device, objective, function, method_name):
    features, target = make_tables(objective)[1]
    estimator = fit_estimator(objective, function, WEIGHTS, device=device)
    predictions = getattr(estimator, method_name)(features)
    if (objective, method_name) == ("binary", "predict_proba"):
        predictions = predictions[:, 1]
    (scores,) = estimator.history_.metrics.values()
    assert scores[-1] == pytest.approx(function(target, predictions, sample_weight=WEIGHTS))


def test_scorers_give_what_they_give_for_the_fitted_estimator(device):
    features, target = datasets.make_table("binary", 300)
    labels = np.array(["no", "yes"])[target]
    scorers = {
        "f1_score": metrics.make_scorer(metrics.f1_score, pos_label="no"),
        "average_precision_score": metrics.make_scorer(
            metrics.average_precision_score, response_method="decision_function", pos_label="no"
        ),
        "neg_log_loss": metrics.get_scorer("neg_log_loss"),
    }
    estimator = BoostedTreesClassifier(rounds=2, metric=list(scorers.values()), device=device)
    estimator.fit(features, labels, valid=(features, labels, WEIGHTS))
    for name, scorer in scorers.items():
        expected = scorer(estimator, features, labels, sample_weight=WEIGHTS)
        assert estimator.history_.metrics[name][-1] == pytest.approx(expected)


def test_predictions_include_the_offsets(device):
    features, target = datasets.make_table("poisson", 300)
    estimator = BoostedTreesRegressor(
        objective="poisson", rounds=2, metric=compute_median_error, device=device
    )
    estimator.fit(features, target, offset=WEIGHTS, valid=(features, target, None, None, WEIGHTS))
    expected = compute_median_error(target, estimator.predict(features, offset=WEIGHTS))
    assert estimator.history_.metrics["compute_median_error"][-1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("objective", "function", "name"),
    [
        ("binary", metrics.roc_auc_score, "auc"),
        ("binary", metrics.log_loss, "log_loss"),
        ("binary", metrics.get_scorer("neg_log_loss"), "log_loss"),
        ("regression", metrics.r2_score, "rmse"),
        (
            "regression",
            metrics.make_scorer(metrics.mean_squared_error, greater_is_better=False),
            "rmse",
        ),
    ],
)
def test_early_stopping_follows_the_direction_of_the_function(objective, function, name):
    actual, expected = (
        fit_estimator(objective, metric, rounds=99, early_stopping=3) for metric in (function, name)
    )
    assert actual.best_round_ == expected.best_round_ > 1


def test_direction_of_another_function_is_never_guessed():
    @wraps(metrics.r2_score)
    def negate_score(y, predictions):
        return -metrics.r2_score(y, predictions)

    assert fit_estimator("regression", negate_score).best_round_ is None
    assert fit_estimator("regression", ["rmse", negate_score], early_stopping=1).best_round_ == 3
    with pytest.raises(InputError, match=r"direction of the metric function r2_score.*scorer"):
        fit_estimator("regression", negate_score, early_stopping=1)


@pytest.mark.parametrize(
    ("values", "expected_round"), [([np.nan, 1, np.nan, 0], 2), ([np.nan] * 4, 1)]
)
def test_nan_is_never_an_improvement(values, expected_round, caplog):
    scores = iter(values)
    scorer = metrics.make_scorer(lambda y, predictions: next(scores))
    estimator = fit_estimator("regression", scorer, rounds=4, early_stopping=9)
    assert len(estimator.forest_.trees) == expected_round
    assert ("NaN in every round" in caplog.text) == (expected_round == 1)


def test_functions_with_the_same_name_keep_separate_scores():
    functions = [lambda y, predictions: 1, "rmse,mae", lambda y, predictions: np.float32(2)]
    scores = fit_estimator("regression", functions).history_.metrics
    assert list(scores) == ["lambda", "rmse", "mae", "lambda#2"]
    assert (scores["lambda"][0], scores["lambda#2"][0]) == (1, 2)


def test_estimator_can_be_cloned_pickled_saved_and_scored(tmp_path):
    path = datasets.write_csv_table(tmp_path / "table.csv", *make_tables("binary")[0])
    estimator = BoostedTreesClassifier(
        rounds=2, metric=[metrics.get_scorer("f1"), "average_precision"], valid_fraction=0.3
    )
    expected = estimator.fit(path, "y").history_.metrics["f1_score"].tolist()
    estimator.save(tmp_path / "model.h5")
    loaded = hpcembed.load(tmp_path / "model.h5")
    copies = [clone(estimator), pickle.loads(pickle.dumps(estimator))]
    for restored in (loaded, *(copy.fit(path, "y") for copy in copies)):
        assert restored.history_.metrics["f1_score"].tolist() == expected
    scores = predict_files(
        tmp_path / "model.h5", [path], tmp_path / "out.csv", True, TableOptions(), None
    )
    assert list(scores) == ["accuracy", "log loss", "average precision"]
    with pytest.raises(InputError, match=r"function f1_score\(\), which a model file does not"):
        loaded.fit(path, "y")


def test_resumed_run_has_the_same_scores_and_best_round(tmp_path):
    def interrupt_run(report):
        if report.round == 4:
            raise KeyboardInterrupt

    fit = partial(fit_estimator, "binary", rounds=99, early_stopping=3)
    options = {"checkpoint": tmp_path / "run.h5", "checkpoint_every": 0}
    with pytest.raises(KeyboardInterrupt):
        fit(metrics.roc_auc_score, callbacks=interrupt_run, **options)
    with pytest.raises(InputError, match=r"metric was roc_auc_score\(\) and is now f1_score"):
        fit(metrics.f1_score, **options)
    resumed, expected = fit(metrics.roc_auc_score, **options), fit(metrics.roc_auc_score)
    np.testing.assert_equal(resumed.history_.metrics, expected.history_.metrics)
    datasets.assert_models_bitwise_equal(resumed.forest_, expected.forest_)


@pytest.mark.parametrize(
    ("metric", "weights", "message"),
    [
        (compute_median_error, WEIGHTS, "compute_median_error has no sample_weight parameter"),
        (lambda y, predictions: ("name", 1.0, False), None, "must return one number"),
        (lambda y, predictions: y - predictions, None, "must return one number"),
        (lambda y, predictions: None, None, "must return one number, not None"),
        ([compute_median_error, 3], None, "must list names and functions, not 3"),
        ([compute_median_error, "auc"], None, "does not apply"),
    ],
)
def test_unusable_function_raises_descriptive_error(metric, weights, message):
    with pytest.raises(InputError, match=message):
        fit_estimator("regression", metric, weights)
