"""Offsets in training, validation, prediction and export."""

import numpy as np
import pandas
import pytest
import scipy.sparse
import xgboost
from scipy.special import expit
from sklearn import metrics
from support.offset_tables import ROW_COUNT, make_estimator, make_frame, make_rows
from support.processes import run_cli

import hpcembed
from hpcembed import BoostedTreesClassifier, InputError
from hpcembed.storage.results import read_result

OBJECTIVES = ["regression", "absolute", "huber", "poisson", "tweedie", "gamma", "binary"]


def predict_means(estimator, features, **keywords):
    if isinstance(estimator, BoostedTreesClassifier):
        return estimator.predict_proba(features, **keywords)[:, 1]
    return estimator.predict(features, **keywords)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_export_predicts_the_same_with_base_margin(device, objective, tmp_path):
    features, target, offsets = make_rows(objective)
    estimator = make_estimator(objective, device=device).fit(features, target, offset=offsets)
    booster = xgboost.Booster({"nthread": 1}, model_file=estimator.export(tmp_path / "model.json"))
    np.testing.assert_allclose(
        booster.inplace_predict(features, base_margin=offsets),
        predict_means(estimator, features, offset=offsets),
        rtol=1e-5,
        atol=1e-5,
    )


@pytest.mark.parametrize("objective", ["regression", "poisson", "binary"])
def test_intercept_makes_weighted_residuals_sum_to_zero(device, objective):
    features, target, offsets = make_rows(objective)
    weights = features[:, 2] / 3
    estimator = make_estimator(objective, device=device)
    estimator.fit(features, target, weights, offset=offsets)
    inverse_link = {"regression": np.asarray, "poisson": np.exp, "binary": expit}[objective]
    means = inverse_link(offsets + estimator.forest_.objective.intercept)
    assert np.average(target - means, weights=weights) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_init_continues_with_the_same_bits(device, objective):
    frame = make_frame(objective)
    expected = make_estimator(objective, device=device).fit(frame, "y", offset="log_exposure")
    first = make_estimator(objective, rounds=2, device=device)
    first.fit(frame, "y", offset="log_exposure")
    second = make_estimator(objective, rounds=2, device=device, init=first).fit(frame)
    assert np.array_equal(predict_means(second, frame), predict_means(expected, frame))


def test_validation_metric_includes_offsets(device):
    frame = make_frame()
    features, target, offsets = make_rows("poisson")
    valid = [frame, (frame, target), (features, target, None, None, offsets)]
    estimator = make_estimator(device=device).fit(frame, "y", offset="log_exposure", valid=valid)
    expected = metrics.mean_poisson_deviance(target, estimator.predict(frame))
    scores = [values[-1] for values in estimator.history_.metrics.values()]
    assert [*scores, estimator.history_.loss[-1]] == pytest.approx([expected] * 4, rel=1e-5)


@pytest.mark.parametrize(("objective", "power"), [("tweedie", 1.5), ("gamma", 2)])
def test_intercept_minimizes_deviance(device, objective, power):
    features, target, offsets = make_rows(objective)
    estimator = make_estimator(objective, device=device).fit(features, target, offset=offsets)
    margins = offsets + estimator.forest_.objective.intercept
    below, actual, above = (
        metrics.mean_tweedie_deviance(target, np.exp(margins + shift), power=power)
        for shift in (-1e-5, 0, 1e-5)
    )
    assert actual < min(below, above)


@pytest.mark.parametrize("method", ["hist", "exact"])
def test_sparse_training_matches_xgboost(device, method):
    features, target, offsets = make_rows("binary")
    features = scipy.sparse.csr_array(features)
    estimator = make_estimator("binary", max_depth=2, method=method, device=device)
    estimator.fit(features, target, offset=offsets)
    base_margin = offsets + estimator.forest_.objective.intercept
    matrix = xgboost.DMatrix(features, target, base_margin=base_margin)
    params = {"objective": "binary:logistic", "max_depth": 2, "nthread": 1}
    expected = xgboost.train(params, matrix, 4).predict(matrix)
    probabilities = estimator.predict_proba(features, offset=offsets)
    assert probabilities.dtype == np.float32
    np.testing.assert_allclose(probabilities[:, 1], expected, atol=1e-4)
    assert estimator.score(features, target, offset=offsets) == ((expected > 0.5) == target).mean()


@pytest.mark.parametrize(
    "objective",
    ["regression", "huber", lambda labels, margins: (margins - labels, 1)],
    ids=["regression", "huber", "custom"],
)
def test_large_offsets_keep_their_precision(device, objective):
    features, target, offsets = make_rows("regression")
    shifts = 1e11 * np.arange(ROW_COUNT) / ROW_COUNT
    estimator = make_estimator(objective, max_depth=2, metric="rmse", device=device)
    expected = estimator.fit(features, target - offsets).predict(features) + offsets
    valid = (features, target + shifts, None, None, offsets + shifts)
    estimator.fit(*valid[:2], offset=offsets + shifts, valid=valid)
    predictions = estimator.predict(features, offset=offsets + shifts)
    np.testing.assert_allclose(predictions - shifts, expected, atol=1e-3)
    expected_error = metrics.root_mean_squared_error(target, expected)
    assert estimator.history_.metrics["rmse"][-1] == pytest.approx(expected_error, rel=1e-3)


def test_export_keeps_large_intercept_beside_base_margin(tmp_path):
    features, target, offsets = make_rows("regression")
    estimator = make_estimator("regression").fit(features, target + 1e4, offset=offsets)
    booster = xgboost.Booster({"nthread": 1}, model_file=estimator.export(tmp_path / "model.json"))
    expected = estimator.predict(features, offset=offsets)
    np.testing.assert_allclose(
        booster.inplace_predict(features, base_margin=offsets), expected, 1e-6
    )


def test_export_without_base_margin_has_offset_zero(tmp_path):
    features, target, offsets = make_rows("tweedie")
    estimator = make_estimator("tweedie").fit(features, target, offset=offsets)
    booster = xgboost.Booster({"nthread": 1}, model_file=estimator.export(tmp_path / "model.json"))
    expected = estimator.predict(features, offset=0)
    np.testing.assert_allclose(booster.inplace_predict(features), expected, 1e-5)


def test_loaded_model_reads_its_column_or_requires_offset(tmp_path):
    frame, path = make_frame(), tmp_path / "model.h5"
    make_estimator().fit(frame, "y", offset="log_exposure").save(path)
    assert read_result(path).format_version == 2
    estimator, features = hpcembed.load(path), frame[list("abc")]
    expected = estimator.predict(frame, offset=0) * np.exp(frame["log_exposure"])
    renamed = frame.rename(columns={"log_exposure": "other"})
    for predictions in (
        estimator.predict(frame),
        estimator.predict(renamed, offset="other"),
        estimator.predict(features.to_numpy(), offset=frame["log_exposure"].tolist()),
    ):
        np.testing.assert_allclose(predictions, expected, rtol=1e-6)
    for table in (features, features.to_numpy()):
        with pytest.raises(InputError, match="no column 'log_exposure'; pass offset"):
            estimator.predict(table)


def test_offsets_are_required_exactly_if_training_had_them(tmp_path):
    features, target, offsets = make_rows("poisson")
    make_estimator().fit(features, target, offset=offsets).save(tmp_path / "model.h5")
    with pytest.raises(InputError, match="has an offset, but none is given"):
        hpcembed.load(tmp_path / "model.h5").predict(features)
    with pytest.raises(InputError, match="has an offset, but none is given"):
        make_estimator(init=tmp_path / "model.h5").fit(features, target)
    with pytest.raises(InputError, match=r"validation set 1: .* has an offset"):
        make_estimator().fit(features, target, offset=offsets, valid=(features, target))
    with pytest.raises(InputError, match="has no offset"):
        make_estimator().fit(features, target).predict(features, offset=offsets)


def test_integer_in_validation_tuple_is_constant_unless_training_used_that_index():
    frame = make_frame()
    valid = [(frame, "y", None, None, offset) for offset in (0, 4)]
    estimator = make_estimator().fit(frame, "y", offset=4, valid=valid)
    expected = [
        metrics.mean_poisson_deviance(frame["y"], estimator.predict(frame, offset=offset))
        for offset in (0, "log_exposure")
    ]
    assert [values[-1] for values in estimator.history_.metrics.values()] == pytest.approx(expected)


@pytest.mark.parametrize("objective", ["quantile", "huber", "tweedie"])
def test_offset_applies_to_each_output(device, objective, tmp_path):
    features, target, offsets = make_rows("poisson")
    estimator = make_estimator(objective, device=device)
    if objective == "quantile":
        estimator.set_params(quantile=[0.2, 0.8])
    else:
        target = np.column_stack([target, target[::-1]])
    estimator.fit(features, target, offset=offsets, valid=(features, target, None, None, offsets))
    actual, unshifted = (estimator.predict(features, offset=value) for value in (offsets, 0))
    link = np.log if objective == "tweedie" else np.asarray
    base_margin = np.column_stack([offsets, offsets])
    np.testing.assert_allclose(link(actual) - link(unshifted), base_margin, atol=1e-5)
    booster = xgboost.Booster({"nthread": 1}, model_file=estimator.export(tmp_path / "model.json"))
    expected = booster.predict(xgboost.DMatrix(features, base_margin=base_margin))
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_valid_fraction_holds_out_offsets_with_their_rows():
    features, _, offsets = make_rows("poisson")
    estimator = make_estimator(valid_fraction=0.3).fit(features, np.exp(offsets), offset=offsets)
    assert estimator.history_.metrics["poisson"][-1] == pytest.approx(0, abs=1e-9)


def test_checkpoint_rejects_other_offsets(tmp_path):
    features, target, offsets = make_rows("poisson")
    estimator = make_estimator(checkpoint=tmp_path / "checkpoint.h5", checkpoint_every=0)
    expected = estimator.fit(features, target, offset=offsets).predict(features, offset=0)
    actual = estimator.fit(features, target, offset=offsets).predict(features, offset=0)
    assert np.array_equal(actual, expected)
    with pytest.raises(InputError, match="change in the offsets of the table"):
        estimator.fit(features, target, offset=offsets + 1)


@pytest.mark.parametrize(
    ("objective", "offsets", "message"),
    [
        ("poisson", [0, -np.inf, 0], "row 1 has -inf; .* exposure of 0"),
        ("regression", [0, 0, None], "row 2 has nan"),
        ("regression", ["a", "b", "c"], "offsets must be numbers"),
        ("regression", [0, 0], r"the offset has shape \(2,\)"),
        ("tweedie", [1, 365, 30], "not 365; .* pass its logarithm"),
    ],
)
def test_invalid_offsets_are_rejected(objective, offsets, message):
    with pytest.raises(InputError, match=message):
        make_estimator(objective).fit([[0], [1], [2]], [0, 1, 2], offset=offsets)


def test_multiclass_rejects_offsets():
    with pytest.raises(InputError, match=r"'multiclass' does not support offset.*'poisson'"):
        BoostedTreesClassifier(rounds=1, device="cpu").fit([[0]] * 3, [0, 1, 2], offset=[0, 1, 2])


@pytest.mark.parametrize("text", ["-inf", "x", ""])
def test_invalid_offset_in_file_is_located(tmp_path, text):
    (tmp_path / "table.csv").write_text(f"a,y,log_exposure\n1,0,0.5\n2,1,{text}\n3,1,0.5\n")
    with pytest.raises(InputError, match=r"line 3: the offset .* is not a finite number"):
        make_estimator().fit(tmp_path / "table.csv", "y", offset="log_exposure")


def test_offset_column_may_differ_in_case(tmp_path):
    frame = make_frame()
    estimator = make_estimator().fit(frame, "y", offset="log_exposure")
    renamed = frame.rename(columns=str.upper)
    renamed.to_csv(tmp_path / "new.csv", index=False)
    for table in (renamed, tmp_path / "new.csv"):
        np.testing.assert_allclose(estimator.predict(table), estimator.predict(frame))


def test_target_cannot_be_the_offset():
    with pytest.raises(InputError, match="'y' cannot be both the target and the offset"):
        make_estimator().fit(make_frame(), "y", offset="y")


def test_table_without_header_is_matched_by_position(tmp_path):
    frame = make_frame().assign(weight=1)
    frame.to_csv(tmp_path / "train.csv", header=False, index=False)
    frame.drop(columns=["y", "weight"]).to_csv(tmp_path / "new.csv", header=False, index=False)
    estimator = make_estimator().fit(tmp_path / "train.csv", 3, 5, offset=4)
    expected = estimator.predict(frame[list("abc")].to_numpy(), offset=frame["log_exposure"])
    assert np.array_equal(estimator.predict(tmp_path / "new.csv"), expected)


def test_commands_train_score_and_take_constant_offset(tmp_path):
    frame, table, model = make_frame(), tmp_path / "table.csv", tmp_path / "model.h5"
    frame.to_csv(table, index=False)
    flags = ["--target", "y", "--offset", "log_exposure", "--tweedie-power", 1.3, "--rounds", 3]
    run_cli("boost", table, *flags, "--valid", table, "--device", "cpu", "-o", model)
    estimator = hpcembed.load(model)
    deviance = metrics.mean_tweedie_deviance(frame["y"], estimator.predict(frame), power=1.3)
    assert estimator.history_.metrics["tweedie"][-1] == pytest.approx(deviance)
    command = ["predict", model, table, "--device", "cpu", "-o", tmp_path / "out.parquet"]
    assert run_cli(*command, "--score").stdout == f"tweedie {deviance:.5g}\n"
    run_cli(*command, "--offset", 0)
    predictions = pandas.read_parquet(tmp_path / "out.parquet")["prediction"]
    np.testing.assert_allclose(predictions, estimator.predict(frame, offset=0))
