"""AUC and average precision, against those of scikit-learn."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score
from support import datasets

from hpcembed import BoostedTreesClassifier, InputError

REFERENCES = {"auc": roc_auc_score, "average_precision": average_precision_score}


# The larger validation set is scored on the device, and the smaller one on the host.
@pytest.mark.parametrize("row_count", [300, 9000])
@pytest.mark.parametrize("target_type", ["rare", "frequent", "multiclass"])
def test_areas_match_scikit_learn_with_ties_and_weights(device, target_type, row_count):
    features, target = datasets.make_table("multiclass", row_count + 300)
    if target_type != "multiclass":
        target = ((target == 0) == (target_type == "rare")).astype(int)
    rng = np.random.default_rng(0)
    weights = rng.uniform(0, 2, row_count) * (rng.random(row_count) < 0.7)
    valid = [(features[300:], target[300:], set_weights) for set_weights in (None, weights)]
    estimator = BoostedTreesClassifier(
        rounds=2, max_depth=2, metric=list(REFERENCES), device=device
    ).fit(features[:300], target[:300], valid=valid)
    scores = estimator.predict_proba(features[300:]).astype(float)
    assert len(np.unique(scores, axis=0)) < row_count / 2
    classes = estimator.classes_ if target_type == "multiclass" else [1]
    for name, compute_reference in REFERENCES.items():
        for number, (_, labels, set_weights) in enumerate(valid, start=1):
            areas = [
                compute_reference(labels == label, scores[:, label], sample_weight=set_weights)
                for label in classes
            ]
            actual = estimator.history_.metrics[f"{name}_{number}"][-1]
            assert actual == pytest.approx(np.mean(areas), rel=1e-9)


def test_class_without_weight_is_omitted_from_the_mean(device):
    features, target = datasets.make_table("multiclass", 300)
    estimator = BoostedTreesClassifier(rounds=2, metric="average_precision", device=device)
    estimator.fit(features, target, valid=(features, target, target != 1))
    probabilities, labels = estimator.predict_proba(features[target != 1]), target[target != 1]
    areas = [average_precision_score(labels == c, probabilities[:, c]) for c in np.unique(labels)]
    assert estimator.history_.metrics["average_precision"][-1] == pytest.approx(np.mean(areas))


def test_early_stopping_maximizes_average_precision():
    training_set, valid = (datasets.make_table("binary", 300, seed=seed) for seed in (0, 1))
    estimator = BoostedTreesClassifier(
        rounds=99, early_stopping=3, metric="average_precision", device="cpu"
    )
    scores = estimator.fit(*training_set, valid=valid).history_.metrics["average_precision"]
    assert estimator.best_round_ == 1 + scores.argmax() > 1


@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.parametrize("weights", [[1, 0, 0], [0, 1, 1]])
def test_set_whose_weight_is_in_one_class_is_rejected(name, weights):
    features, target = [[1], [2], [3]], [0, 1, 1]
    estimator = BoostedTreesClassifier(rounds=1, metric=name, device="cpu")
    with pytest.raises(InputError, match=f"metric='{name}' needs rows of at least two classes"):
        estimator.fit(features, target, valid=(features, target, weights))
