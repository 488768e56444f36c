"""Automatic settings: when they apply, what they choose, and how they are stored and resumed."""

import h5py
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss, mean_squared_error
from support.category_tables import make_category_table
from support.datasets import (
    assert_models_bitwise_equal,
    convert_to_csr,
    make_table,
    make_tree_estimator,
)
from support.interrupts import interrupt_after_rounds

import hpcembed
from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor, InputError
from hpcembed.trees.training import automatic, pilot

XGBOOST_DEFAULTS = {
    "rounds": 100,
    "learning_rate": 0.3,
    "max_depth": 6,
    "l2": 1,
    "min_child_weight": 1,
    "subsample": 1,
    "column_sample_by_level": 1,
}


def make_noisy_table(row_count, seed=0):
    """Return features and binary labels that depend weakly on one feature."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(row_count, 5))
    return features, features[:, 0] + 3 * rng.normal(size=row_count) > 0


def get_total_shrinkage(model):
    return model.automatic_settings_["rounds"] * model.automatic_settings_["learning_rate"]


def test_noisy_table_beats_a_constant_where_fixed_settings_overfit(device):
    training_table, (features, labels) = make_noisy_table(3000), make_noisy_table(20_000, seed=1)
    automatic_loss, fixed_loss = (
        log_loss(labels, model.fit(*training_table).predict_proba(features))
        for model in (BoostedTreesClassifier(device=device, rounds=n) for n in (None, 100))
    )
    assert automatic_loss < 0.98 * np.log(2) < fixed_loss


def test_clean_table_gets_more_shrinkage_than_noise(device):
    features, noise = np.random.default_rng(0).normal(size=(2, 1000, 3))
    clean_model, noise_model = (
        BoostedTreesRegressor(device=device).fit(features, target)
        for target in (features[:, 0] * features[:, 1], noise[:, 0])
    )
    assert get_total_shrinkage(clean_model) > 10 * get_total_shrinkage(noise_model)


def test_choice_is_logged_and_stored_and_repeats_the_fit(device, tmp_path, caplog):
    table = make_category_table("binary", 600)
    with caplog.at_level("INFO", "hpcembed"):
        model = BoostedTreesClassifier(device=device).fit(*table)
    settings = model.automatic_settings_
    assert settings.keys() == XGBOOST_DEFAULTS.keys()
    assert ", ".join(f"{name}={value:g}" for name, value in settings.items()) in caplog.text
    assert len(model.history_.loss) == settings["rounds"]
    assert model.best_round_ is None

    model.save(tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5") as file:
        assert {name: file["params"].attrs[name] for name in settings} == settings
    loaded = hpcembed.load(tmp_path / "model.h5")
    assert loaded.automatic_settings_ == settings
    assert clone(loaded).has_automatic_settings

    repeated = BoostedTreesClassifier(device=device, **settings).fit(*table)
    assert_models_bitwise_equal(repeated.forest_, model.forest_)
    assert repeated.automatic_settings_ == {}


@pytest.mark.parametrize("name", ["rounds", "learning_rate"])
def test_either_option_selects_the_defaults_of_xgboost(name):
    table = make_table("regression", 200)
    model = BoostedTreesRegressor(**{name: XGBOOST_DEFAULTS[name]}).fit(*table)
    expected = BoostedTreesRegressor(**XGBOOST_DEFAULTS).fit(*table)
    assert_models_bitwise_equal(model.forest_, expected.forest_)


@pytest.mark.parametrize(
    "options", [{"l2": 1.0, "subsample": 1.0, "max_depth": 2}, {"max_leaves": 3}]
)
def test_given_options_are_kept(options):
    model = BoostedTreesRegressor(**options).fit(*make_noisy_table(300))
    assert {name: model.forest_.params[name] for name in options} == options
    assert not model.automatic_settings_.keys() & {*options, "max_depth"}
    assert np.diff(model.forest_.trees.starts).max() <= 7


def test_custom_objective_and_init_use_fixed_settings():
    features, target = make_table("regression", 200)
    scales = np.linspace(1, 2, len(target))  # a pilot run would pass fewer rows

    def compute_gradients(y, margins):
        return scales * (margins - y), scales

    model = BoostedTreesRegressor(objective=compute_gradients).fit(features, target)
    assert (model.automatic_settings_, len(model.history_.loss)) == ({}, 100)

    model = BoostedTreesRegressor().fit(features, target)
    continued = BoostedTreesRegressor(init=model).fit(features, target)
    assert (continued.automatic_settings_, len(continued.history_.loss)) == ({}, 100)
    for name in XGBOOST_DEFAULTS.keys() - {"rounds"}:
        assert continued.forest_.params[name] == model.automatic_settings_[name]


def test_validation_rows_do_not_affect_the_choice_and_early_stopping_has_extra_rounds():
    features, labels = make_noisy_table(600)
    expected = BoostedTreesClassifier().fit(features, labels).automatic_settings_
    model = BoostedTreesClassifier(early_stopping=5)
    model.fit(features, labels, valid=make_noisy_table(300, seed=1))
    assert model.automatic_settings_ == expected | {"rounds": 3 * expected["rounds"]}
    assert len(model.forest_.trees) == model.best_round_ < 3 * expected["rounds"]


@pytest.mark.parametrize("row_count", [2, 6, 40])
def test_tiny_table_is_fitted(device, row_count):
    features = np.arange(row_count)[:, None]
    labels = features[:, 0] >= row_count // 2
    classifier = BoostedTreesClassifier(device=device).fit(features, labels)
    assert classifier.predict(features).tolist() == labels.tolist()
    regressor = BoostedTreesRegressor(device=device).fit(features, 2.5 * features[:, 0])
    assert regressor.score(features, 2.5 * features[:, 0]) > 0.9


@pytest.mark.parametrize("row_count", [50, 500])
@pytest.mark.parametrize("objective", ["regression", "binary", "poisson"])
def test_weights_that_sum_to_1_fit_like_weights_of_mean_1(device, objective, row_count, caplog):
    features, target = make_table(objective, row_count)
    weights = np.random.default_rng(0).uniform(0.5, 1.5, row_count)
    expected_loss, loss = (
        make_tree_estimator(objective, device=device)
        .fit(features, target, weights / divisor)
        .history_.loss[-1]
        for divisor in (weights.mean(), weights.sum())
    )
    assert loss == pytest.approx(expected_loss, rel=0.1)
    assert "warning" not in caplog.text


def test_pilot_holds_out_entire_groups():
    # The rows of a group are similar, so a split by rows would reward memorising the noise.
    rng = np.random.default_rng(0)
    rows = np.arange(150).repeat(6)
    features, target = rng.normal(size=(150, 4))[rows], rng.normal(size=150)[rows]
    features += 1e-3 * rng.normal(size=features.shape)
    by_group, by_row = (
        BoostedTreesRegressor(objective="regression").fit(features, target, group=group)
        for group in (rows, None)
    )
    assert get_total_shrinkage(by_group) < get_total_shrinkage(by_row) / 10


@pytest.mark.parametrize("is_sparse", [False, True])
def test_copied_rows_do_not_make_noise_look_like_signal(device, is_sparse):
    features, labels = make_noisy_table(200)
    rows = np.random.default_rng(0).permutation(200 * 4) // 4
    table = convert_to_csr(features[rows]) if is_sparse else features[rows]
    model = BoostedTreesClassifier(device=device).fit(table, labels[rows])
    test_features, test_labels = make_noisy_table(3000, seed=1)
    assert log_loss(test_labels, model.predict_proba(test_features)) < 1.01 * np.log(2)


def test_repeated_keys_of_a_lookup_table_are_memorised():
    keys = np.arange(600) % 50
    target = np.random.default_rng(0).normal(size=50)[keys]
    model = BoostedTreesRegressor().fit(keys[:, None], target)
    assert model.score(keys[:, None], target) > 0.99


@pytest.mark.parametrize("event_count", [1, 3])
def test_rare_events_are_not_predicted_as_impossible(event_count):
    features, counts = np.random.default_rng(0).normal(size=(2000, 4)), np.zeros(1000)
    counts[:event_count] = 1
    model = BoostedTreesRegressor(objective="poisson").fit(features[:1000], counts)
    assert model.predict(features[1000:]).mean() > counts.mean() / 2


def test_dominant_group_is_split_by_rows():
    features, labels = make_noisy_table(400)
    expected, model = (
        BoostedTreesClassifier().fit(features, labels, group=group)
        for group in (None, np.arange(400).clip(max=11))
    )
    assert model.automatic_settings_ == expected.automatic_settings_


def test_init_converts_the_penalties_to_the_new_weights():
    features, labels = make_noisy_table(200)
    model = BoostedTreesClassifier().fit(features, labels, np.full(200, 1e6))
    continued = BoostedTreesClassifier(init=model, rounds=5).fit(features, labels)
    assert continued.forest_.params["l2"] == pytest.approx(model.automatic_settings_["l2"] / 1e6)
    assert continued.history_.loss[-1] < 0.999 * continued.history_.loss[0]
    specified = BoostedTreesClassifier(init=model, rounds=1, l2=7).fit(features, labels)
    assert specified.forest_.params["l2"] == 7


def test_small_table_of_noise_is_not_memorised():
    features, noise = np.random.default_rng(0).normal(size=(2, 2060, 5))
    model = BoostedTreesRegressor().fit(features[:60], noise[:60, 0])
    assert model.score(features[60:], noise[60:, 0]) > -0.08


def test_pilot_scales_min_child_samples_to_its_rows():
    features = np.arange(120.0)[:, None]
    target = 2.5 * (features[:, 0] >= 60)
    model = BoostedTreesRegressor(min_child_samples=50, subsample=1).fit(features, target)
    assert model.score(features, target) > 0.99


@pytest.mark.parametrize("method", ["hist", "exact"])
def test_sparse_table_gets_the_model_of_the_dense_one(device, method):
    features, target = make_table("binary", 150, missing_fraction=0.3)
    dense_model, sparse_model = (
        BoostedTreesClassifier(device=device, method=method).fit(table, target)
        for table in (features, convert_to_csr(features))
    )
    assert_models_bitwise_equal(sparse_model.forest_, dense_model.forest_)


def test_wide_sparse_table_grows_best_first_unless_a_depth_is_given(device, monkeypatch):
    monkeypatch.setattr(automatic, "_MIN_BEST_FIRST_COLUMNS", 5)
    features, labels = make_noisy_table(150)
    best_first, depth_wise = (
        BoostedTreesClassifier(device=device, max_depth=depth).fit(convert_to_csr(features), labels)
        for depth in (None, 2)
    )
    assert best_first.automatic_settings_.keys() & {"max_depth", "max_leaves"} == {"max_leaves"}
    assert not depth_wise.automatic_settings_.keys() & {"max_depth", "max_leaves"}


def test_large_table_is_sampled_for_the_pilot(device, monkeypatch):
    monkeypatch.setattr(pilot, "_MAX_ROWS", 500)
    frame, target = make_category_table("regression", 2000)
    test_frame, test_target = make_category_table("regression", seed=1)
    automatic_error, fixed_error = (
        mean_squared_error(test_target, model.fit(frame, target).predict(test_frame))
        for model in (BoostedTreesRegressor(device=device, rounds=n) for n in (None, 100))
    )
    assert automatic_error < fixed_error


def test_ranking_and_several_outputs(device):
    features, grades = make_table("ranking", 400)
    ranker = BoostedTreesRegressor(device=device).fit(features, grades, group=np.arange(400) // 10)
    assert ranker.history_.loss[-1] < ranker.history_.loss[0] / 2
    assert ranker.automatic_settings_["pointwise_weight"] == 0.25
    targets = features[:, :2] * [1, 1e6]
    regressor = BoostedTreesRegressor(device=device).fit(features, targets)
    assert regressor.score(features, targets) > 0.99


def test_random_ids_change_nothing(device):
    frame, labels = make_category_table("binary", 900)
    ids = np.random.default_rng(0).permutation(len(frame)) // 3
    expected = BoostedTreesClassifier(device=device).fit(frame, labels).predict_proba(frame)
    frame.insert(1, "id", np.char.add("id", ids.astype(str)))
    model = BoostedTreesClassifier(device=device).fit(frame, labels)
    np.testing.assert_array_equal(model.predict_proba(frame), expected)


def test_resumed_run_keeps_its_settings_and_bits(device, tmp_path, caplog):
    table, path = make_category_table("binary", 400), tmp_path / "run.checkpoint.h5"
    expected = BoostedTreesClassifier(device=device).fit(*table)
    with interrupt_after_rounds(7):
        BoostedTreesClassifier(device=device, checkpoint=path).fit(*table)
    with pytest.raises(InputError, match=r"checkpoint of another run.*l2 was"):
        BoostedTreesClassifier(device=device, checkpoint=path, l2=77).fit(*table)
    caplog.clear()
    with caplog.at_level("INFO", "hpcembed"):
        resumed = BoostedTreesClassifier(device=device, checkpoint=path).fit(*table)
    assert "after round 7" in caplog.text
    assert "pilot" not in caplog.text
    assert resumed.automatic_settings_ == expected.automatic_settings_
    assert_models_bitwise_equal(resumed.forest_, expected.forest_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"early_stopping": 5}, "needs a validation set"),
        ({"metric": "rmse", "valid_fraction": 0.2}, "does not apply"),
    ],
)
def test_invalid_validation_options_fail_before_the_pilot_runs(caplog, options, message):
    with caplog.at_level("INFO", "hpcembed"), pytest.raises(InputError, match=message):
        BoostedTreesClassifier(device="cpu", **options).fit(*make_noisy_table(200))
    assert "table: 200 rows" in caplog.text
    assert "pilot" not in caplog.text
