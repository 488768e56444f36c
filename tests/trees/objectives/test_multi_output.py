"""Models with several quantiles or several targets, compared with one model per output."""

import json

import h5py
import numpy as np
import pandas
import pytest
import xgboost
from sklearn.base import clone
from sklearn.metrics import (
    mean_absolute_error,
    mean_pinball_loss,
    r2_score,
    root_mean_squared_error,
)
from support import datasets
from support.edited_files import DELETE, edit_file
from support.interrupts import interrupt_after_rounds

import hpcembed
from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor, InputError
from hpcembed.readers.options import TableOptions
from hpcembed.trees.objectives.registry import OBJECTIVE_CLASSES
from hpcembed.trees.prediction import predict_files

FEATURES, TARGET = datasets.make_table("regression", 600, missing_fraction=0.1)
_SIGNALS = np.nan_to_num(FEATURES[:, :3]).astype(float).clip(-2, 2)
# Positive, in three very different units.
TARGETS = np.exp(_SIGNALS + np.random.default_rng(1).normal(0, 0.3, (600, 3))) * [1e-6, 1, 1e9]
TARGET_NAMES = ["small", "medium", "large"]
FRAME = pandas.DataFrame(np.column_stack([FEATURES, TARGETS]), columns=[*"abcdef", *TARGET_NAMES])
QUANTILES = [0.45, 0.5, 0.55]  # so close that separate models cross
NUMERIC_OBJECTIVES = [
    name
    for name, cls in OBJECTIVE_CLASSES.items()
    if not (cls.is_classification or cls.requires_query_groups)
]
MODEL_TYPES = {
    "quantiles": ({"quantile": QUANTILES}, TARGET),
    "targets": ({}, TARGETS),
    "huber_targets": ({"objective": "huber"}, TARGETS),
}
parametrize_model_type = pytest.mark.parametrize(
    ("options", "target"), MODEL_TYPES.values(), ids=MODEL_TYPES
)


def make_regressor(device="cpu", **options):
    return BoostedTreesRegressor(**{"rounds": 5, "max_depth": 4, "device": device} | options)


def compute_squared_error_gradients(labels, margins):
    assert labels.ndim == margins.ndim == 1
    return margins - labels, 1


def predict_with_xgboost(estimator, path):
    booster = xgboost.Booster({"nthread": 1}, model_file=estimator.export(path))
    return booster.inplace_predict(FEATURES)


@pytest.mark.parametrize(
    "options",
    [
        *({"objective": name} for name in NUMERIC_OBJECTIVES),
        {"method": "exact", "gamma": 0.5, "l1": 1e-6},
        {"max_leaves": 7, "monotone": {0: 1}, "max_step": 2},
        {"subsample": 0.7, "column_sample_by_tree": 0.5, "valid_fraction": 0.2},
        {"objective": compute_squared_error_gradients},
    ],
    ids=[*NUMERIC_OBJECTIVES, "exact", "best_first", "sampled", "custom"],
)
def test_each_target_gets_the_fit_of_a_separate_model(device, options, tmp_path):
    model = make_regressor(device, **options)
    separate_models = [clone(model).fit(FEATURES, column) for column in TARGETS.T]
    expected = np.column_stack([separate.predict(FEATURES) for separate in separate_models])
    model.fit(FEATURES, TARGETS)
    np.testing.assert_array_equal(model.predict(FEATURES), expected)
    losses = [separate.history_.loss for separate in separate_models]
    np.testing.assert_allclose(model.history_.loss, np.mean(losses, axis=0))
    for index, separate in enumerate(separate_models):
        gains = model.forest_.trees.slice_trees(index, index + 1).nodes["gain"]
        expected_gains = separate.forest_.trees.slice_trees(0, 1).nodes["gain"]
        np.testing.assert_allclose(gains, expected_gains, rtol=1e-6)
    exported = predict_with_xgboost(model, tmp_path / "model.json")
    scales = expected.max(axis=0)
    np.testing.assert_allclose(exported / scales, expected / scales, atol=1e-5)


@pytest.mark.parametrize(("objective", "method"), [("regression", "hist"), ("poisson", "exact")])
def test_weights_offsets_and_sparse_features_apply_to_every_target(device, objective, method):
    rng = np.random.default_rng(0)
    features, offsets = datasets.convert_to_csr(FEATURES), rng.normal(0, 0.1, 600)
    weights = rng.integers(4, size=600)

    def fit_and_predict(target):
        model = make_regressor(device, objective=objective, method=method)
        return model.fit(features, target, weights, offset=offsets).predict(
            features, offset=offsets
        )

    expected = np.column_stack([fit_and_predict(column) for column in TARGETS.T])
    np.testing.assert_array_equal(fit_and_predict(TARGETS), expected)


@pytest.mark.parametrize("by", ["gain", "splits"])
def test_importances_are_the_mean_over_the_targets(by):
    model = make_regressor()
    separate = pandas.DataFrame(model.fit(FEATURES, column).importances(by) for column in TARGETS.T)
    assert model.fit(FEATURES, TARGETS).importances(by) == pytest.approx(dict(separate.mean()))


def test_category_statistics_serve_every_target(device):
    rng = np.random.default_rng(0)
    codes = rng.integers(60, size=3000)
    frame = pandas.DataFrame({"code": pandas.Categorical(codes)})
    targets = (rng.normal(size=(60, 2))[codes] + rng.normal(0, 0.1, (3000, 2))) * [1e-6, 1e9]
    model = make_regressor(device, rounds=20).fit(frame, targets)
    errors = np.median(abs(model.predict(frame) - targets), axis=0)
    assert (errors < 0.25 * targets.std(axis=0)).all()


@parametrize_model_type
def test_metric_function_receives_all_outputs(device, options, target):
    def compute_last_output_error(labels, predictions):
        return abs(labels.reshape(600, -1) - predictions)[:, -1].mean()

    model = make_regressor(device, metric=compute_last_output_error, **options)
    (scores,) = model.fit(FEATURES, target, valid=(FEATURES, target)).history_.metrics.values()
    assert scores[-1] == pytest.approx(compute_last_output_error(target, model.predict(FEATURES)))


def test_export_keeps_precision_of_a_target_far_from_zero(tmp_path):
    targets = np.column_stack([TARGET + 1e5, TARGET * 1e5])
    model = make_regressor().fit(FEATURES, targets)
    exported = predict_with_xgboost(model, tmp_path / "model.json")
    np.testing.assert_allclose(exported, model.predict(FEATURES), rtol=1e-6, atol=0.1)
    parameters = json.loads((tmp_path / "model.json").read_text())["learner"]["learner_model_param"]
    assert json.loads(parameters["base_score"]) == pytest.approx([targets[:, 0].mean(), 0])


def test_quantiles_are_the_sorted_predictions_of_separate_models(device, tmp_path):
    unsorted = np.column_stack(
        [
            make_regressor(device, objective="quantile", quantile=quantile)
            .fit(FEATURES, TARGET)
            .predict(FEATURES)
            for quantile in QUANTILES
        ]
    )
    assert (np.diff(unsorted) < 0).any()
    expected = np.sort(unsorted)
    model = make_regressor(device, quantile=QUANTILES)
    model.fit(FEATURES, TARGET, valid=(FEATURES, TARGET))
    np.testing.assert_array_equal(model.predict(FEATURES), expected)
    losses = [
        mean_pinball_loss(TARGET, column, alpha=quantile)
        for quantile, column in zip(QUANTILES, expected.T, strict=True)
    ]
    assert model.history_.metrics["pinball"][-1] == pytest.approx(np.mean(losses), rel=1e-9)
    exported = predict_with_xgboost(model, tmp_path / "model.json")
    np.testing.assert_allclose(exported, expected, atol=1e-5)


@parametrize_model_type
def test_stages_metrics_and_score_use_the_final_predictions(device, options, target):
    labels = np.broadcast_to(target.T, (3, 600)).T
    model = make_regressor(device, metric="mae", **options)
    model.fit(FEATURES, target, valid=(FEATURES, target))
    stages = list(model.staged_predict(FEATURES))
    shorter_model = clone(model).set_params(rounds=3).fit(FEATURES, target)
    np.testing.assert_array_equal(stages[2], shorter_model.predict(FEATURES))
    scores = model.history_.metrics["mae"]
    np.testing.assert_allclose(scores, [mean_absolute_error(labels, stage) for stage in stages])
    assert model.score(FEATURES, target) == pytest.approx(r2_score(labels, stages[-1]))
    assert model.apply(FEATURES).shape == (600, 5, 3)


def test_relative_metric_is_the_mean_ratio_to_the_intercept(device):
    model = make_regressor(device, metric="mae,rmse")
    model.fit(FEATURES[:400], TARGETS[:400], valid=(FEATURES[400:], TARGETS[400:]))
    labels, predictions = TARGETS[400:], model.predict(FEATURES[400:])
    errors = mean_absolute_error(labels, predictions, multioutput="raw_values")
    baselines = abs(labels - TARGETS[:400].mean(axis=0)).mean(axis=0)
    scores = {name: values[-1] for name, values in model.history_.metrics.items()}
    assert scores == pytest.approx(
        {
            "relative_mae": (errors / baselines).mean(),
            "mae": errors.mean(),
            "rmse": root_mean_squared_error(labels, predictions),
        }
    )


@pytest.mark.parametrize("objective", ["regression", compute_squared_error_gradients])
def test_early_stopping_does_not_depend_on_the_units_of_the_targets(device, objective):
    noise = np.random.default_rng(0).normal(size=600)
    model = make_regressor(
        device, objective=objective, rounds=30, valid_fraction=0.3, early_stopping=3
    )
    best_rounds = [
        model.fit(FEATURES, np.column_stack([TARGET, noise * unit, np.ones(600)])).best_round_
        for unit in (2.0**-20, 2.0**20)
    ]
    assert best_rounds[0] == best_rounds[1] > model.fit(FEATURES, noise).best_round_


@parametrize_model_type
def test_saved_model_is_version_2_and_continues(device, options, target, tmp_path):
    path = tmp_path / "model.h5"
    model = make_regressor(device, rounds=2, subsample=0.8, **options).fit(FEATURES, target)
    model.save(path)
    with h5py.File(path) as file:
        assert file.attrs["format_version"] == 2
    np.testing.assert_array_equal(hpcembed.load(path).predict(FEATURES), model.predict(FEATURES))
    continued = make_regressor(device, rounds=3, init=path).fit(FEATURES, target)
    expected = model.set_params(rounds=5).fit(FEATURES, target)
    datasets.assert_models_bitwise_equal(continued.forest_, expected.forest_)


@parametrize_model_type
def test_resumed_run_equals_uninterrupted_run(device, options, target, tmp_path):
    model = make_regressor(device, valid_fraction=0.2, **options)
    expected = clone(model).fit(FEATURES, target)
    model.checkpoint = tmp_path / "checkpoint.h5"
    with interrupt_after_rounds(2):
        model.fit(FEATURES, target)
    model.fit(FEATURES, target)
    datasets.assert_models_bitwise_equal(model.forest_, expected.forest_)
    np.testing.assert_equal(model.history_.metrics, expected.history_.metrics)


@pytest.mark.parametrize("quantile", [0.9, [0.9], "0.9"])
def test_single_quantile_is_stored_as_a_number_in_version_1(quantile):
    model = make_regressor(quantile=quantile).fit(FEATURES, TARGET)
    result = model.forest_.to_result()
    assert (result.params["quantile"], result.format_version) == (0.9, 1)
    assert model.predict(FEATURES).shape == (600,)


def test_all_forms_of_several_targets_give_the_same_model(tmp_path):
    polars = pytest.importorskip("polars")
    FRAME.to_parquet(tmp_path / "table.parquet")
    FRAME.to_csv(tmp_path / "table.csv", index=False)
    features = FRAME.drop(columns=TARGET_NAMES)
    expected = make_regressor().fit(features, TARGETS, valid=(features, TARGETS))
    for table, target, valid in [
        (FRAME, TARGET_NAMES, FRAME[FRAME.columns[::-1]]),
        (polars.from_pandas(FRAME), tuple(TARGET_NAMES), (FRAME, TARGET_NAMES)),
        (FRAME, FRAME.columns[-3:], FRAME),
        (features, FRAME[TARGET_NAMES], (features, TARGETS.tolist())),
        (features, polars.from_pandas(FRAME[TARGET_NAMES]), (FRAME, TARGET_NAMES)),
        (tmp_path / "table.csv", [6, "medium", -1], FRAME[FRAME.columns[::-1]]),
        (tmp_path / "table.parquet", TARGET_NAMES, tmp_path / "table.csv"),
    ]:
        model = make_regressor().fit(table, target, valid=valid)
        assert model.forest_.objective.target_names == TARGET_NAMES
        datasets.assert_models_bitwise_equal(model.forest_, expected.forest_)
        np.testing.assert_equal(model.history_.metrics, expected.history_.metrics)


def test_list_of_one_name_is_a_single_target():
    assert make_regressor().fit(FRAME, ["small"]).predict(FRAME).shape == (600,)


def test_class_labels_may_equal_column_names():
    labels = ["a", "b"] * 300
    assert BoostedTreesClassifier(rounds=1).fit(FRAME, labels).classes_.tolist() == ["a", "b"]


def test_init_supplies_the_target_columns():
    initial = make_regressor(rounds=2).fit(FRAME, TARGET_NAMES)
    continued = make_regressor(rounds=3, init=initial).fit(FRAME, valid=FRAME)
    expected = make_regressor().fit(FRAME, TARGET_NAMES)
    datasets.assert_models_bitwise_equal(continued.forest_, expected.forest_)


def test_prediction_files_name_each_output(device, tmp_path):
    table, path = tmp_path / "table.parquet", tmp_path / "model.h5"
    FRAME.to_parquet(table)
    options = TableOptions(device=device)
    model = make_regressor(device, quantile=[0.1, 0.9]).fit(table, "medium")
    model.save(path)
    predict_files(path, [table], tmp_path / "out.csv", False, options, None)
    output = pandas.read_csv(tmp_path / "out.csv")
    assert list(output) == ["quantile_0.1", "quantile_0.9"]
    np.testing.assert_allclose(output, model.predict(table))

    model = make_regressor(device).fit(table, TARGET_NAMES)
    model.save(path)
    scores = predict_files(path, [table], tmp_path / "out.h5", True, options, None)
    with h5py.File(tmp_path / "out.h5") as file:
        assert file["outputs"].asstr()[:].tolist() == TARGET_NAMES
        np.testing.assert_array_equal(file["predictions"], model.predict(table))
    errors = root_mean_squared_error(TARGETS, model.predict(table), multioutput="raw_values")
    assert list(scores) == [f"rmse of {name}" for name in TARGET_NAMES]
    np.testing.assert_allclose(list(scores.values()), errors)


@pytest.mark.parametrize(
    ("quantile", "message"),
    [
        ([0.9, 0.1], r"ascending order without repeats, not \[0.9, 0.1\]"),
        ("0.5,0.5", "ascending order without repeats"),
        ([0.5, 1], "must be below 1, not 1"),
        ("0.1;0.9", "must be a finite number"),
        ([], "must be a finite number"),
        ({0.1, 0.9}, "must be a finite number"),
    ],
)
def test_invalid_quantiles_are_rejected(quantile, message):
    with pytest.raises(InputError, match=message):
        make_regressor(quantile=quantile).fit(FEATURES, TARGET)


@pytest.mark.parametrize(
    ("options", "frame", "message"),
    [
        ({"quantile": QUANTILES}, FRAME, "quantile=0.45,0.5,0.55 takes one target, not 3"),
        ({"objective": "ranking"}, FRAME, "objective='ranking' takes one target, not 3"),
        ({"metric": "ndcg", "valid_fraction": 0.2}, FRAME, "metric='ndcg' does not apply"),
        ({"objective": "poisson"}, FRAME.assign(large=-1), "target 'large': .* counts"),
        ({"objective": "poisson"}, FRAME.assign(large=0), "target 'large': .* above 0"),
        ({}, FRAME.assign(medium=FRAME["medium"].shift()), "target '?medium'?.* missing"),
        ({}, FRAME.assign(medium="yes"), "must all be numbers, but 'medium' has 'yes'"),
        ({}, FRAME.assign(medium=pandas.Timestamp(0)), "must all be numbers, but 'medium'"),
        ({}, FRAME.drop(columns=TARGET_NAMES), "no column 'small'"),
    ],
)
def test_unsupported_targets_are_rejected(options, frame, message, tmp_path):
    frame.to_csv(tmp_path / "table.csv", index=False)
    for table in (frame, tmp_path / "table.csv"):
        with pytest.raises(InputError, match=message):
            make_regressor(**options).fit(table, TARGET_NAMES)


@pytest.mark.parametrize("target", [["a", "b"], (TARGETS > 1).astype(int)], ids=["names", "array"])
def test_classifier_rejects_several_targets(target):
    with pytest.raises(InputError, match="a classifier takes one target"):
        BoostedTreesClassifier(rounds=1).fit(FRAME.fillna(0), target)


def test_targets_must_be_distinct_and_match_the_model():
    with pytest.raises(InputError, match="'small' occurs 2 times"):
        make_regressor().fit(FRAME, ["small", "small"])
    with pytest.raises(
        InputError, match=r"set 1: the table has 1 target\(s\), but the model has 3"
    ):
        make_regressor().fit(FEATURES, TARGETS, valid=(FEATURES, TARGET))
    initial = make_regressor().fit(FRAME, TARGET_NAMES)
    with pytest.raises(InputError, match="'large' has index 0, but index 2 in the model"):
        make_regressor(init=initial).fit(FRAME, TARGET_NAMES[::-1])
    initial = make_regressor(quantile=QUANTILES).fit(FEATURES, TARGET)
    with pytest.raises(InputError, match=r"quantile=0\.45,0\.5,0\.55, which cannot change"):
        make_regressor(init=initial, quantile=[0.1, 0.5, 0.9]).fit(FEATURES, TARGET)


@pytest.mark.parametrize(
    ("model_type", "edits", "message"),
    [
        ("targets", {"targets": DELETE}, "/intercept has 3 values, but there are 1 outputs"),
        ("targets", {"intercept": np.zeros(2)}, "/intercept has 2 values"),
        ("quantiles", {"params/quantile": "0.5,0.1,0.9"}, "ascending order"),
    ],
)
def test_damaged_model_is_rejected(model_type, edits, message, tmp_path):
    options, target = MODEL_TYPES[model_type]
    make_regressor(**options).fit(FEATURES, target).save(tmp_path / "model.h5")
    with pytest.raises(InputError, match=f"is damaged: .*{message}"):
        hpcembed.load(edit_file(tmp_path / "model.h5", edits))
