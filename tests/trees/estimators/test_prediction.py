"""Staged predictions, decision values and leaf indices."""

import numpy as np
import pandas
import pytest
import scipy.special
import xgboost
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor
from sklearn.exceptions import NotFittedError
from support import datasets

import hpcembed
from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor, InputError
from hpcembed.runtime.devices.base import Device

OBJECTIVES = ["regression", "poisson", "binary", "multiclass"]


def get_method_names(estimator):
    return ["predict", "predict_proba"] if hasattr(estimator, "classes_") else ["predict"]


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_each_stage_equals_a_model_with_that_many_rounds(device, objective):
    frame, target = datasets.make_mixed_table(objective, 600)
    estimators = [
        datasets.make_tree_estimator(objective, rounds=rounds, device=device).fit(frame, target)
        for rounds in (1, 2, 3)
    ]
    for name in get_method_names(estimators[-1]):
        stages = list(getattr(estimators[-1], f"staged_{name}")(frame))
        for stage, estimator in zip(stages, estimators, strict=True):
            np.testing.assert_array_equal(stage, getattr(estimator, name)(frame), strict=True)


@pytest.mark.parametrize("objective", ["regression", "poisson", "binary"])
def test_offsets_apply_to_stages_but_not_to_leaves(device, objective):
    features, target = datasets.make_table(objective, 300)
    offsets = np.random.default_rng(0).normal(size=300)
    frame = pandas.DataFrame(features).rename(columns=str).assign(shift=offsets)
    estimator = datasets.make_tree_estimator(objective, rounds=3, device=device)
    estimator.fit(frame, target, offset="shift")
    for name in get_method_names(estimator):
        for offset in (None, offsets[::-1], 0):
            *_, last_stage = getattr(estimator, f"staged_{name}")(frame, offset=offset)
            assert np.array_equal(last_stage, getattr(estimator, name)(frame, offset=offset))
    assert np.array_equal(estimator.apply(frame), estimator.apply(frame.drop(columns="shift")))
    if objective == "binary":
        shifts = estimator.decision_function(frame) - estimator.decision_function(frame, offset=0)
        np.testing.assert_allclose(shifts, offsets, atol=1e-6)


def test_stages_read_the_table_once_and_include_the_rounds_of_init(tmp_path):
    features, target = datasets.make_table("binary", 300)
    path = datasets.write_csv_table(tmp_path / "table.csv", features, np.array(["a", "b"])[target])
    initial = BoostedTreesClassifier(rounds=2, device="cpu").fit(path, "y")
    estimator = BoostedTreesClassifier(rounds=3, init=initial, device="cpu").fit(path, "y")
    estimator.save(tmp_path / "model.h5")
    stage_iterator = hpcembed.load(tmp_path / "model.h5").staged_predict(path)
    path.unlink()
    stages = list(stage_iterator)
    assert len(stages) == 5
    assert stages[1].tolist() == initial.predict(features).tolist()
    assert stages[4].tolist() == estimator.predict(features).tolist()


@pytest.mark.parametrize("objective", ["binary", "multiclass"])
def test_decision_values_are_the_logits_of_the_probabilities(device, objective):
    features, target = datasets.make_table(objective, 300)
    estimator = BoostedTreesClassifier(rounds=3, device=device).fit(features, target)
    values, probabilities = estimator.decision_function(features), estimator.predict_proba(features)
    if objective == "binary":
        np.testing.assert_allclose(scipy.special.expit(values), probabilities[:, 1], rtol=1e-5)
    else:
        np.testing.assert_allclose(scipy.special.softmax(values, axis=1), probabilities, rtol=1e-5)


@pytest.mark.parametrize(
    ("objective", "options"),
    [("regression", {"max_leaves": 9}), ("binary", {"method": "exact"}), ("multiclass", {})],
)
def test_leaf_indices_equal_those_of_xgboost(device, objective, options, tmp_path):
    frame, target = datasets.make_mixed_table(objective, 600)
    estimator = datasets.make_tree_estimator(objective, rounds=4, device=device, **options)
    booster = xgboost.Booster(model_file=estimator.fit(frame, target).export(tmp_path / "m.json"))
    expected = booster.predict(xgboost.DMatrix(frame, enable_categorical=True), pred_leaf=True)
    leaf_indices = estimator.apply(frame)
    assert leaf_indices.dtype == np.int32
    # The export exchanges the children of some splits on the statistics of `town`.
    assert np.array_equal((leaf_indices.reshape(len(frame), -1) + 1) // 2, (expected + 1) // 2)

    frame = frame.drop(columns="town")
    booster = xgboost.Booster(model_file=estimator.fit(frame, target).export(tmp_path / "m.json"))
    expected = booster.predict(xgboost.DMatrix(frame, enable_categorical=True), pred_leaf=True)
    assert np.array_equal(estimator.apply(frame).reshape(len(frame), -1), expected)


@pytest.mark.parametrize("objective", ["regression", "binary", "multiclass"])
def test_leaf_indices_have_the_shape_of_scikit_learn(device, objective):
    features, target = datasets.make_table(objective, 50)
    is_regression = objective == "regression"
    reference_class = GradientBoostingRegressor if is_regression else GradientBoostingClassifier
    expected_shape = reference_class(n_estimators=3).fit(features, target).apply(features).shape
    estimator = datasets.make_tree_estimator(objective, rounds=3, device=device)
    assert estimator.fit(features, target).apply(features).shape == expected_shape
    assert estimator.apply(features[:0]).shape == (0, *expected_shape[1:])
    assert [len(stage) for stage in estimator.staged_predict(features[:0])] == [0, 0, 0]


@pytest.mark.parametrize("is_sparse", [False, True])
def test_results_do_not_depend_on_batching_or_sparsity(device, is_sparse, monkeypatch):
    features, target = datasets.make_table("regression", 300, missing_fraction=0.5)
    table = datasets.convert_to_csr(features) if is_sparse else features
    estimator = BoostedTreesRegressor(rounds=4, device=device).fit(table, target)
    expected_leaves = estimator.apply(features)
    expected_stages = list(estimator.staged_predict(features))
    monkeypatch.setattr(Device, "max_transfer_elements", 500)
    assert np.array_equal(estimator.apply(table), expected_leaves)
    assert np.array_equal(list(estimator.staged_predict(table)), expected_stages)


@pytest.mark.parametrize(
    "name", ["apply", "decision_function", "staged_predict", "staged_predict_proba"]
)
def test_errors_are_raised_by_the_call(name):
    estimator = BoostedTreesClassifier(rounds=1, device="cpu")
    with pytest.raises(NotFittedError):
        getattr(estimator, name)([[1]])
    with pytest.raises(InputError, match="has 2 features"):
        getattr(estimator.fit([[1], [2]], [0, 1]), name)([[1, 2]])
