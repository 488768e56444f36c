"""Export in XGBoost's JSON format."""

import numpy as np
import pytest
import xgboost
from support import datasets

from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor


def export_to_booster(estimator, directory):
    return xgboost.Booster({"nthread": 1}, model_file=estimator.export(directory / "model.json"))


@pytest.mark.parametrize(
    "objective",
    ["regression", "binary", "multiclass", "absolute", "quantile", "poisson", "ranking"],
)
@pytest.mark.parametrize("options", [{"max_leaves": 20}, {"method": "exact"}], ids=str)
def test_xgboost_reproduces_predictions_and_computes_shap_values(tmp_path, objective, options):
    frame, target = datasets.make_mixed_table(objective)
    group = [30] * 100 if objective == "ranking" else None
    estimator = datasets.make_tree_estimator(objective, rounds=8, **options)
    estimator.fit(frame, target, group=group)
    booster = export_to_booster(estimator, tmp_path)
    matrix = xgboost.DMatrix(frame, enable_categorical=True)
    expected = datasets.compute_predictions(estimator, frame)
    np.testing.assert_allclose(booster.predict(matrix), expected, atol=1e-5, rtol=1e-5)
    shap_sums = booster.predict(matrix, pred_contribs=True).sum(axis=-1)
    np.testing.assert_allclose(shap_sums, booster.predict(matrix, output_margin=True), atol=1e-4)


def test_category_labels_of_array_are_exported_as_codes(tmp_path):
    features, target = datasets.make_table("regression", level_count=12, missing_fraction=0.1)
    features[:, 3] = np.rint(features[:, 3] * 3) ** 2
    estimator = BoostedTreesRegressor(rounds=5).fit(features, target, categorical=[3])
    actual = export_to_booster(estimator, tmp_path).inplace_predict(features)
    np.testing.assert_allclose(actual, estimator.predict(features), atol=1e-5)


def test_treelite_reproduces_predictions(tmp_path):
    treelite = pytest.importorskip("treelite")
    features, target = datasets.make_table("multiclass", missing_fraction=0.2)
    estimator = BoostedTreesClassifier(rounds=5).fit(features, target)
    treelite_model = treelite.frontend.from_xgboost(export_to_booster(estimator, tmp_path))
    actual = treelite.gtil.predict(treelite_model, features)[:, 0]
    np.testing.assert_allclose(actual, estimator.predict_proba(features), atol=1e-5)


@pytest.mark.parametrize("objective", ["regression", "absolute", "quantile"])
def test_large_target_offset_does_not_change_shap_values(tmp_path, objective):
    features, signal = datasets.make_table("absolute", 500)
    estimator = BoostedTreesRegressor(objective=objective, rounds=3, device="cpu")
    booster = export_to_booster(estimator.fit(features, 2e9 + signal), tmp_path)
    matrix = xgboost.DMatrix(features)
    predictions = estimator.predict(features)
    np.testing.assert_allclose(booster.predict(matrix), predictions, rtol=1e-7)
    contributions = booster.predict(matrix, pred_contribs=True)[:, :-1]
    np.testing.assert_allclose(
        contributions.sum(axis=1), predictions - predictions.mean(), atol=1e-3
    )
