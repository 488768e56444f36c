"""The feature importances of a model, and loading it."""

import numpy as np
import pytest
import xgboost
from support import datasets

from hpcembed import BoostedTreesRegressor, InputError
from hpcembed.trees.model.boosted_model import BoostedModel

XGBOOST_IMPORTANCE_TYPES = {"gain": "total_gain", "cover": "total_cover", "splits": "weight"}


def test_importances_match_xgboost(tmp_path):
    frame, target = datasets.make_mixed_table("regression")
    estimator = BoostedTreesRegressor(rounds=9).fit(frame, target)
    booster = xgboost.Booster({"nthread": 1}, model_file=estimator.export(tmp_path / "model.json"))
    for by, importance_type in XGBOOST_IMPORTANCE_TYPES.items():
        totals = booster.get_score(importance_type=importance_type)
        expected = {name: totals.get(name, 0) / sum(totals.values()) for name in frame}
        assert estimator.importances(by) == pytest.approx(expected, rel=1e-4)
    top_feature = estimator.feature_names_in_[estimator.feature_importances_.argmax()]
    assert top_feature == next(iter(estimator.importances()))


def test_importances_are_finite_if_gains_overflow_float32():
    features = np.random.default_rng(0).normal(size=(400, 3))
    estimator = BoostedTreesRegressor(rounds=2, max_depth=1, device="cpu")
    estimator.fit(features, 2e18 * np.sign(features[:, 0]))
    assert estimator.feature_importances_.tolist() == [1, 0, 0]


def test_loading_rejects_unknown_objective():
    estimator = BoostedTreesRegressor(rounds=1, device="cpu").fit([[1], [2]], [1, 2])
    result = estimator.forest_.to_result()
    result.params["objective"] = "unknown"
    with pytest.raises(InputError, match="objective='unknown', which this version"):
        BoostedModel.from_result(result)
