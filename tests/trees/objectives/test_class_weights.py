"""The `class_weight` option."""

import numpy as np
import pytest
from support import datasets

from hpcembed import BoostedTreesClassifier


@pytest.mark.parametrize("class_weight", ["balanced", {"no": 0.5, "yes": 4}, "no=0.5, yes=4"])
def test_class_weights_are_equivalent_to_sample_weights(device, class_weight):
    features, target = datasets.make_table("binary")
    labels = np.array(["no", "yes"])[target]
    balanced_weights = len(target) / 2 / np.bincount(target)
    weights = balanced_weights if class_weight == "balanced" else np.array([0.5, 4])
    estimator = BoostedTreesClassifier(rounds=3, device=device)
    expected = estimator.fit(features, labels, weights[target]).predict_proba(features)
    estimator.set_params(class_weight=class_weight).fit(features, labels)
    np.testing.assert_allclose(estimator.predict_proba(features), expected, atol=1e-6)


@pytest.mark.parametrize(("labels", "key"), [([0.0, 1.0], 1.0), ([False, True], 1), ([0, 1], 1)])
def test_class_weight_key_matches_numeric_class_by_value(labels, key):
    estimator = BoostedTreesClassifier(rounds=1, class_weight={key: 3}, device="cpu")
    assert estimator.fit([[0], [0]], labels).predict_proba([[0]])[0, 1] == pytest.approx(0.75)


def test_class_weight_key_distinguishes_labels_that_float64_merges():
    estimator = BoostedTreesClassifier(rounds=1, class_weight={2**53: 3}, device="cpu")
    estimator.fit([[0], [0]], [2**53, 2**53 + 1])
    assert estimator.predict_proba([[0]])[0, 0] == pytest.approx(0.75)
