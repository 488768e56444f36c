"""The validation metrics, against those of scikit-learn."""

import numpy as np
import pytest
from sklearn import metrics
from support import datasets

from hpcembed import BoostedTreesRegressor


def compute_multiclass_auc(labels, probabilities, sample_weight):
    areas = [
        metrics.roc_auc_score(labels == class_index, scores, sample_weight=sample_weight)
        for class_index, scores in enumerate(probabilities.T)
    ]
    return np.mean(areas)


def compute_accuracy(labels, probabilities, sample_weight):
    return np.average(probabilities.argmax(axis=1) == labels, weights=sample_weight)


REFERENCE_METRICS = {
    "regression": {"rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error},
    "quantile": {"pinball": metrics.mean_pinball_loss},
    "poisson": {"poisson": metrics.mean_poisson_deviance},
    "binary": {"auc": metrics.roc_auc_score, "log_loss": metrics.log_loss},
    "multiclass": {
        "auc": compute_multiclass_auc,
        "log_loss": metrics.log_loss,
        "accuracy": compute_accuracy,
    },
}


@pytest.mark.parametrize("objective", REFERENCE_METRICS)
def test_metrics_match_scikit_learn(device, objective):
    training_set = datasets.make_table(objective, seed=0)
    features, target = datasets.make_table(objective, seed=1)
    weights = np.random.default_rng(0).uniform(0, 2, len(target))
    validation_sets = [(features, target), (datasets.convert_to_csr(features), target, weights)]
    estimator = datasets.make_tree_estimator(
        objective, rounds=2, metric=",".join(REFERENCE_METRICS[objective]), device=device
    )
    estimator.fit(*training_set, valid=validation_sets)
    predictions = datasets.compute_predictions(estimator, features)
    for name, compute_reference in REFERENCE_METRICS[objective].items():
        for set_number, sample_weight in enumerate([None, weights], start=1):
            expected = compute_reference(target, predictions, sample_weight=sample_weight)
            actual = estimator.history_.metrics[f"{name}_{set_number}"][-1]
            assert actual == pytest.approx(expected, rel=1e-5)


def test_ndcg_matches_scikit_learn(device):
    training_set = datasets.make_table("ranking", seed=0)
    features, relevance = datasets.make_table("ranking", seed=1)
    group_sizes = [30] * 100
    estimator = BoostedTreesRegressor(rounds=40, metric="ndcg@3,ndcg", device=device)
    estimator.fit(*training_set, group=group_sizes, valid=(features, relevance, None, group_sizes))
    gains = 2.0 ** relevance.reshape(-1, 30) - 1
    scores = estimator.predict(features).reshape(-1, 30)
    for name, cutoff in (("ndcg@3", 3), ("ndcg", 10)):
        expected = metrics.ndcg_score(gains, scores, k=cutoff)
        assert estimator.history_.metrics[name][-1] == pytest.approx(expected, abs=1e-3)
