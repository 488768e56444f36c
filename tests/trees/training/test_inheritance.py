"""The options and columns that continued boosting takes from `init`."""

import logging

import numpy as np
import pandas
import pytest
from sklearn.base import clone
from support import datasets
from support.interrupts import interrupt_after_rounds

from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor, InputError
from hpcembed.storage.results import read_result, write_result

FEATURES, TARGET = datasets.make_table("regression", row_count=300)


def fit_regressor(rounds=2, device="cpu", **options):
    return BoostedTreesRegressor(rounds=rounds, device=device, **options).fit(FEATURES, TARGET)


def compute_gradients(labels, margins):
    return np.tanh(margins - labels), np.ones_like(margins)


@pytest.mark.parametrize(
    "options",
    [
        {"learning_rate": 0.02, "max_depth": 2},
        {"max_leaves": 5, "l1": 0.5, "l2": 9, "gamma": 0.1, "min_child_weight": 7, "max_step": 0.4},
        {"seed": 7, "subsample": 0.6, "column_sample_by_tree": 0.8, "column_sample_by_level": 0.5},
        {"max_bins": 9, "monotone": {3: -1}, "quantile": 0.9},
        {"method": "exact"},
    ],
)
def test_continuing_on_defaults_equals_one_long_run(options, device, tmp_path):
    expected = fit_regressor(6, device, **options)
    fit_regressor(2, device, **options).save(tmp_path / "initial.h5")
    second = fit_regressor(2, device, init=tmp_path / "initial.h5")
    third = fit_regressor(2, device, init=second)
    datasets.assert_models_bitwise_equal(third.forest_, expected.forest_)


def test_class_weight_is_inherited_until_an_empty_value_removes_it():
    def fit_classifier(**options):
        return BoostedTreesClassifier(device="cpu", **options).fit(FEATURES, TARGET > 0)

    initial = fit_classifier(rounds=2, class_weight={True: 9})
    expected = fit_classifier(rounds=4, class_weight={True: 9})
    continued = fit_classifier(rounds=2, init=initial)
    datasets.assert_models_bitwise_equal(continued.forest_, expected.forest_)
    unweighted = fit_classifier(rounds=2, init=initial, class_weight={})
    assert unweighted.forest_.params["class_weight"] is None


def test_explicit_default_overrides_model_and_survives_clone(caplog):
    initial = fit_regressor(learning_rate=0.02, max_depth=2, l2=5)
    estimator = BoostedTreesRegressor(init=initial, rounds=1, learning_rate=0.3, device="cpu")
    estimator = clone(estimator.set_params(l2=1.0))
    with caplog.at_level(logging.INFO, "hpcembed"):
        params = estimator.fit(FEATURES, TARGET).forest_.params
    assert (params["learning_rate"], params["l2"], params["max_depth"]) == (0.3, 1, 2)
    assert "inherited from init: max_depth=2" in caplog.messages
    assert estimator.get_params()["max_depth"] is None


@pytest.mark.parametrize(
    ("initial_options", "options", "expected"),
    [
        ({"max_depth": 2}, {"max_leaves": 31}, (None, 31)),
        ({"max_leaves": 4}, {"max_depth": 5}, (5, None)),
        ({"max_depth": 3, "max_leaves": 6}, {"max_leaves": 6}, (3, 6)),
    ],
)
def test_changed_size_limit_replaces_both_limits(initial_options, options, expected):
    params = fit_regressor(init=fit_regressor(**initial_options), **options).forest_.params
    assert (params["max_depth"], params["max_leaves"]) == expected


def test_options_of_one_run_are_not_inherited():
    initial = fit_regressor(valid_fraction=0.2, early_stopping=1, metric="mae", parallel="feature")
    params = fit_regressor(init=initial).forest_.params
    names = ("valid_fraction", "early_stopping", "metric", "parallel")
    assert [params[name] for name in names] == [0, None, None, "data"]


def test_quantile_is_inherited_and_cannot_change():
    initial = fit_regressor(quantile=0.9)
    assert fit_regressor(init=initial, objective="quantile").forest_.params["quantile"] == 0.9
    with pytest.raises(InputError, match=r"quantile=0\.9, which cannot change to 0\.5"):
        fit_regressor(init=initial, quantile=0.5)


def test_custom_objective_is_inherited_from_an_estimator_but_required_for_a_file(tmp_path):
    initial = fit_regressor(objective=compute_gradients)
    continued = fit_regressor(init=fit_regressor(init=initial))
    expected = fit_regressor(6, objective=compute_gradients)
    datasets.assert_models_bitwise_equal(continued.forest_, expected.forest_)
    initial.save(tmp_path / "initial.h5")
    with pytest.raises(InputError, match="custom objective compute_gradients"):
        fit_regressor(init=tmp_path / "initial.h5")


@pytest.mark.parametrize("is_file", [False, True])
def test_target_and_weight_columns_are_inherited_where_they_exist(is_file, tmp_path):
    frame = pandas.DataFrame(FEATURES).add_prefix("x").assign(y=TARGET, w=np.arange(300) % 7)
    frame.to_csv(tmp_path / "table.csv", index=False)
    table = tmp_path / "table.csv" if is_file else frame

    def make_estimator(**options):
        return BoostedTreesRegressor(**{"rounds": 2, "device": "cpu"} | options)

    initial = make_estimator().fit(table, "y", "w")
    expected = make_estimator(rounds=4).fit(table, "y", "w", valid=table)
    continued = make_estimator(init=initial).fit(table, valid=table)
    datasets.assert_models_bitwise_equal(continued.forest_, expected.forest_)
    np.testing.assert_allclose(
        continued.history_.metrics["rmse"], expected.history_.metrics["rmse"][2:], rtol=1e-6
    )
    assert "weight" not in make_estimator(init=initial).fit(table, ignore="w").forest_.params
    assert "weight" not in make_estimator(init=initial).fit(frame.drop(columns="w")).forest_.params


def test_checkpoint_resumes_with_inherited_options_and_rejects_others(tmp_path):
    initial = fit_regressor(learning_rate=0.02)
    options = {"init": initial, "checkpoint": tmp_path / "checkpoint.h5"}
    with interrupt_after_rounds(2):
        fit_regressor(4, **options)
    with pytest.raises(InputError, match=r"learning_rate was 0\.02 and is now 0\.3"):
        fit_regressor(4, learning_rate=0.3, **options)
    expected = fit_regressor(6, learning_rate=0.02)
    datasets.assert_models_bitwise_equal(fit_regressor(4, **options).forest_, expected.forest_)


def test_checkpoint_of_a_run_that_inherited_nothing_resumes_with_its_options(tmp_path):
    initial, path = fit_regressor(learning_rate=0.02), tmp_path / "checkpoint.h5"
    with interrupt_after_rounds(2):
        fit_regressor(4, init=initial, learning_rate=0.3, checkpoint=path)
    checkpoint = read_result(path)
    del checkpoint.params["inherited"]
    write_result(path, checkpoint)
    resumed = fit_regressor(4, init=initial, checkpoint=path)
    expected = fit_regressor(4, init=initial, learning_rate=0.3)
    datasets.assert_models_bitwise_equal(resumed.forest_, expected.forest_)
