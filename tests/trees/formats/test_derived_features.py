"""The export of splits on the statistics of categories, evaluated by XGBoost and Treelite."""

from dataclasses import replace

import numpy as np
import pandas
import pytest
import treelite
import xgboost
from support import datasets
from support.category_tables import convert_to_categoricals, make_category_table

from hpcembed import BoostedTreesRegressor
from hpcembed.trees.formats import derived_features


def make_test_frame():
    frame, _ = make_category_table("regression", 600, seed=1)
    frame.loc[::7, "user"] = "unseen"
    frame.loc[::11, "shop"] = None
    return frame


def predict_with_xgboost(estimator, frame, training_frame, tmp_path):
    booster = xgboost.Booster(model_file=estimator.export(tmp_path / "model.json"))
    columns = estimator.compute_export_columns(frame)
    frame = convert_to_categoricals(frame, training_frame).assign(**columns)
    return booster.predict(xgboost.DMatrix(frame, enable_categorical=True))


@pytest.mark.parametrize("uses_pairs", [False, True])
@pytest.mark.parametrize("objective", ["regression", "multiclass"])
def test_xgboost_predicts_the_same(device, objective, uses_pairs, tmp_path):
    training_frame, target = make_category_table(objective)
    estimator = datasets.make_tree_estimator(objective, rounds=4, category_pairs=uses_pairs)
    estimator.set_params(device=device).fit(training_frame, target)
    frame = make_test_frame()
    columns = estimator.compute_export_columns(frame)
    assert bool(columns) == uses_pairs
    assert all("," in name for name in columns)
    predictions = predict_with_xgboost(estimator, frame, training_frame, tmp_path)
    np.testing.assert_allclose(
        predictions, datasets.compute_predictions(estimator, frame), atol=1e-5
    )


def test_array_with_unseen_labels_predicts_the_same_in_xgboost_and_treelite(device, tmp_path):
    frame, target = make_category_table("regression")
    features = np.stack([frame["x"], frame["user"].str[1:].astype(float) * 2], axis=1)
    estimator = BoostedTreesRegressor(rounds=8, device=device).fit(
        features, target, categorical=[1]
    )
    features[::5, 1] += 1
    path = estimator.export(tmp_path / "model.json")
    expected = estimator.predict(features)
    matrix = xgboost.DMatrix(features, feature_types=["float", "c"])
    booster = xgboost.Booster(model_file=path)
    np.testing.assert_allclose(booster.predict(matrix), expected, atol=1e-5)
    contributions = booster.predict(matrix, pred_contribs=True)
    np.testing.assert_allclose(contributions.sum(axis=1), expected, atol=1e-4)
    model = treelite.frontend.load_xgboost_model(path)
    predictions = treelite.gtil.predict(model, features.astype(np.float32))
    np.testing.assert_allclose(predictions.ravel(), expected, atol=1e-5)


def test_sets_that_are_too_large_become_extra_columns(device, tmp_path, monkeypatch, caplog):
    """The continued model has two encoders of each column, and categories that the first lacks."""
    first_frame, first_target = make_category_table("regression", 500, seed=2)
    second_frame, second_target = make_category_table("regression")
    initial = BoostedTreesRegressor(rounds=3, device=device).fit(first_frame, first_target)
    estimator = BoostedTreesRegressor(rounds=3, init=initial, device=device)
    estimator.fit(second_frame, second_target)
    frame, training_frame = make_test_frame(), pandas.concat([first_frame, second_frame])
    column_counts = []
    for limit in (10**9, 2000, 0):
        monkeypatch.setattr(derived_features, "MAX_EXPORTED_CODES", limit)
        predictions = predict_with_xgboost(estimator, frame, training_frame, tmp_path)
        np.testing.assert_allclose(predictions, estimator.predict(frame), atol=1e-5)
        column_counts.append(len(estimator.compute_export_columns(frame)))
    assert 0 == column_counts[0] < column_counts[1] < column_counts[2]
    assert "mean(user)#2" in estimator.compute_export_columns(frame)
    assert "compute_export_columns" in caplog.text


@pytest.mark.parametrize("threshold", [-100, 100])
def test_split_that_sends_all_categories_to_one_side(device, threshold, tmp_path):
    """Cross-fitted means can be more extreme than any stored one, and so can a threshold."""
    training_frame, target = make_category_table("regression")
    estimator = BoostedTreesRegressor(rounds=1, device=device).fit(training_frame, target)
    trees = estimator.forest_.trees
    thresholds = trees.nodes["threshold"].copy()
    thresholds[np.flatnonzero(trees.nodes["feature"] >= 4)[0]] = threshold
    estimator.forest_.trees = replace(trees, nodes=trees.nodes | {"threshold": thresholds})
    frame = make_test_frame()
    predictions = predict_with_xgboost(estimator, frame, training_frame, tmp_path)
    np.testing.assert_allclose(predictions, estimator.predict(frame), atol=1e-5)
