"""Training on categorical columns: what is learned, what is ignored, and how runs continue."""

import logging

import numpy as np
import pandas
import pytest
from sklearn.metrics import log_loss, mean_pinball_loss, r2_score
from support import datasets
from support.category_tables import make_category_table
from support.interrupts import interrupt_after_rounds

import hpcembed
from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor, InputError
from hpcembed.runtime.devices.memory import MemoryBudget

SAMPLING = {"subsample": 0.8, "column_sample_by_level": 0.5}


def get_statistics(estimator):
    """Return the names of the statistics of each column or pair that has any."""
    names = estimator.feature_names_in_
    return {
        ",".join(names[list(encoder.source_features)]): encoder.statistic_names
        for encoder in estimator.forest_.encoders
    }


def make_labels(codes):
    return np.char.add("c", codes.astype(str))


@pytest.mark.parametrize("options", [{}, SAMPLING, {"method": "exact"}, {"category_pairs": True}])
def test_random_ids_do_not_change_the_model(device, options, caplog):
    frame, target = make_category_table("binary")
    ids = make_labels(np.random.default_rng(1).permutation(len(frame)) // 3)
    with_ids = pandas.concat([pandas.DataFrame({"id": ids}), frame], axis=1)
    estimator = BoostedTreesClassifier(rounds=5, device=device, **options)
    expected = estimator.fit(frame, target).predict_proba(frame)
    with caplog.at_level(logging.INFO, "hpcembed"):
        estimator.fit(with_ids, target)
    assert np.array_equal(estimator.predict_proba(with_ids), expected)
    assert "show no effect: id" in caplog.text


def test_table_of_only_ids_predicts_the_mean(device):
    frame = pandas.DataFrame({"id": make_labels(np.arange(90) // 3)})
    target = np.random.default_rng(0).normal(size=90)
    estimator = BoostedTreesRegressor(rounds=2, device=device).fit(frame, target)
    np.testing.assert_allclose(estimator.predict(frame), target.mean(), atol=1e-6)


def test_weak_effect_of_many_categories_beats_a_constant(device):
    rng = np.random.default_rng(0)
    codes = rng.integers(1000, size=30_000)
    target = rng.random(len(codes)) < 0.3 + 0.08 * rng.normal(size=1000)[codes]
    frame = pandas.DataFrame({"plane": make_labels(codes)})
    estimator = BoostedTreesClassifier(rounds=10, max_depth=2, device=device)
    probabilities = estimator.fit(frame[:20_000], target[:20_000]).predict_proba(frame[20_000:])
    constant_loss = log_loss(target[20_000:], np.full(10_000, target.mean()))
    assert log_loss(target[20_000:], probabilities) < constant_loss - 0.003


def test_interaction_without_marginal_effect_is_learned(device):
    codes, signs = np.arange(2000) % 20, np.arange(2000) // 20 % 2
    target = (codes + signs) % 2
    rows = np.random.default_rng(0).permutation(2000)
    frame = pandas.DataFrame({"category": make_labels(codes), "sign": signs})
    estimator = BoostedTreesClassifier(rounds=20, device=device)
    estimator.fit(frame.iloc[rows[:1500]], target[rows[:1500]])
    assert not get_statistics(estimator)
    assert estimator.score(frame.iloc[rows[1500:]], target[rows[1500:]]) == 1


def test_pair_of_unused_columns_learns_their_interaction(device):
    """Neither column has an effect, or a category with enough rows for a bin."""
    users = np.arange(3200) % 200
    is_second_item = np.arange(3200) // 200 % 2
    frame = pandas.DataFrame(
        {"user": make_labels(users), "item": make_labels((users + is_second_item) % 200)}
    )
    estimator = BoostedTreesClassifier(rounds=3, category_pairs=True, device=device)
    assert estimator.fit(frame, is_second_item).score(frame, is_second_item) == 1
    assert get_statistics(estimator) == {"user,item": ("mean",)}


def test_pairs_learn_an_interaction_of_two_columns(device):
    rng = np.random.default_rng(0)
    users, items = rng.integers(25, size=(2, 8000))
    target = rng.normal(size=(25, 25))[users, items]
    frame = pandas.DataFrame({"user": make_labels(users), "item": make_labels(items)})
    scores = [
        BoostedTreesRegressor(rounds=10, category_pairs=uses_pairs, device=device)
        .fit(frame[:6000], target[:6000])
        .score(frame[6000:], target[6000:])
        for uses_pairs in (False, True)
    ]
    assert scores[0] < 0.5 < 0.9 < scores[1]


@pytest.mark.parametrize(("category_count", "rows_per_category"), [(2, 1), (10, 1), (12, 4)])
def test_tiny_table_is_learned(device, category_count, rows_per_category):
    codes = np.arange(category_count).repeat(rows_per_category)
    frame = pandas.DataFrame({"category": make_labels(codes)})
    estimator = BoostedTreesRegressor(rounds=20, device=device).fit(frame, codes % 2)
    assert estimator.score(frame, codes % 2) > 0.9


def test_frequency_is_learned_for_unseen_categories(device):
    counts = np.random.default_rng(0).choice([1, 1, 1, 8], 400)
    frame = pandas.DataFrame({"ticket": make_labels(np.arange(400).repeat(counts))})
    estimator = BoostedTreesClassifier(rounds=5, device=device).fit(
        frame, counts.repeat(counts) == 1
    )
    assert estimator.predict_proba(pandas.DataFrame({"ticket": ["new"]}))[0, 1] > 0.8


def test_unseen_category_goes_with_the_more_frequent_of_two(device):
    frame = pandas.DataFrame({"answer": ["no"] * 30 + ["yes"] * 10})
    estimator = BoostedTreesRegressor(rounds=1, device=device).fit(frame, np.arange(40) >= 30)
    unseen, frequent = estimator.predict(pandas.DataFrame({"answer": ["maybe", "no"]}))
    assert unseen == frequent


@pytest.mark.parametrize("missing_effect", [0.1, 9])
def test_split_is_the_best_of_one_category_or_missing_against_the_rest(device, missing_effect):
    rng = np.random.default_rng(0)
    codes = rng.integers(8, size=500)
    target = np.where(codes == 0, missing_effect, np.sin(codes)) + rng.normal(size=500)
    frame = pandas.DataFrame({"category": np.where(codes == 0, None, make_labels(codes))})
    estimator = BoostedTreesRegressor(rounds=1, max_depth=1, learning_rate=1, l2=0, device=device)
    masks = [codes == code for code in range(8)]
    candidates = [np.where(mask, target[mask].mean(), target[~mask].mean()) for mask in masks]
    expected = max(candidates, key=lambda predictions: r2_score(target, predictions))
    np.testing.assert_allclose(estimator.fit(frame, target).predict(frame), expected, atol=1e-5)


@pytest.mark.parametrize(
    "objective",
    ["regression", "absolute", "huber", "poisson", "gamma", "tweedie", "binary", "ranking"],
)
def test_mean_follows_the_target_for_every_objective(device, objective):
    frame, target = make_category_table(objective)
    group = np.arange(len(frame)) // 10 if objective == "ranking" else None
    estimator = datasets.make_tree_estimator(objective, rounds=1, device=device)
    model = estimator.fit(frame, target, group=group).forest_
    assert get_statistics(estimator) == {"user": ("mean", "frequency"), "shop": ("mean",)}
    expected = pandas.Series(target).groupby(frame["shop"]).mean()[model.schema.categories[2]]
    assert np.corrcoef(model.encoders[1].values[1:, 0], expected)[0, 1] > 0.9


def test_each_class_and_target_has_a_mean_and_quantiles_share_one(device):
    frame, target = make_category_table("regression")
    options = {"rounds": 1, "max_depth": 2, "device": device}
    two_classes_apart = BoostedTreesClassifier(**options).fit(frame, np.digitize(target, [0, 0.3]))
    assert {"mean_0", "mean_2"} <= set(get_statistics(two_classes_apart)["shop"])
    many_classes = BoostedTreesClassifier(**options).fit(frame, frame["shop"])
    assert len(get_statistics(many_classes)["shop"]) == 16
    targets = np.stack([frame["x"], 1e6 * target], axis=1)
    assert get_statistics(BoostedTreesRegressor(**options).fit(frame, targets))["shop"] == (
        "mean_1",
    )
    quantiles = BoostedTreesRegressor(quantile=[0.1, 0.9], **options).fit(frame, target)
    assert get_statistics(quantiles)["shop"] == ("mean", "location", "spread")


@pytest.mark.parametrize("effect", ["location", "spread"])
def test_extreme_quantile_is_nearly_as_accurate_as_with_the_true_effects(device, effect):
    rng = np.random.default_rng(0)
    codes, noise = rng.integers(200, size=14_000), rng.normal(size=14_000)
    effects = rng.normal(size=200)[codes]
    target = effects + noise if effect == "location" else noise * np.exp(effects / 2)
    estimator = BoostedTreesRegressor(
        quantile=0.99, rounds=15, learning_rate=0.2, max_depth=2, min_child_weight=50, device=device
    )
    losses = []
    for column in (make_labels(codes), effects):
        frame = pandas.DataFrame({"shop": column})
        predictions = estimator.fit(frame[:4000], target[:4000]).predict(frame[4000:])
        losses.append(mean_pinball_loss(target[4000:], predictions, alpha=0.99))
    assert losses[0] < 1.12 * losses[1]


def test_memory_check_counts_the_derived_features(device):
    codes = np.random.default_rng(0).integers(16, size=20_000)
    frame = pandas.DataFrame({f"column_{index}": pandas.Categorical(codes) for index in range(16)})
    # Each row needs 216 bytes for its gradients, and 32 for the bins of the table's columns.
    estimator = BoostedTreesClassifier(rounds=1, max_memory="8M", device=device)
    with pytest.raises(InputError, match=r"cannot fit in a max_memory of 8M.* bins 1\d\.\d MB"):
        estimator.fit(frame, codes)


def test_mean_is_relative_to_the_offset(device):
    rng = np.random.default_rng(0)
    codes = rng.integers(50, size=3000)
    frame, exposures = pandas.DataFrame({"region": make_labels(codes)}), 1.0 + codes
    estimator = BoostedTreesRegressor(objective="poisson", rounds=1, device=device)
    counts = rng.poisson(exposures)
    assert get_statistics(estimator.fit(frame, counts))
    assert not get_statistics(estimator.fit(frame, counts, offset=np.log(exposures)))


def test_outlier_does_not_hide_an_effect(device):
    frame, target = make_category_table("regression")
    estimator = BoostedTreesRegressor(rounds=1, device=device)
    expected = estimator.fit(frame, target).forest_.encoders[1].values[:, 0]
    target[0] = 1e5
    means = estimator.fit(frame, target).forest_.encoders[1].values[:, 0]
    assert np.corrcoef(means, expected)[0, 1] > 0.99


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_means_are_weighted_in_any_unit(device, scale):
    frame, target = make_category_table("regression")
    is_heavy = np.arange(len(frame)) % 2 == 0
    estimator = BoostedTreesRegressor(rounds=1, l2=0, min_child_weight=0, device=device)
    estimator.fit(frame, np.where(is_heavy, target, -target), np.where(is_heavy, 50, 1) * scale)
    model = estimator.forest_
    expected = pandas.Series(target).groupby(frame["shop"]).mean()[model.schema.categories[2]]
    assert np.corrcoef(model.encoders[1].values[1:, 0], expected)[0, 1] > 0.95


def test_validation_and_stored_model_use_the_statistics_of_all_training_rows(device, tmp_path):
    frame, target = make_category_table("binary")
    new_frame, new_target = make_category_table("binary", 500, seed=1)
    estimator = BoostedTreesClassifier(rounds=5, category_pairs=True, device=device)
    estimator.fit(frame, target, valid=(new_frame, new_target)).save(tmp_path / "model.h5")
    loaded = hpcembed.load(tmp_path / "model.h5").set_params(device=device)
    probabilities = loaded.predict_proba(new_frame)
    assert np.array_equal(probabilities, estimator.predict_proba(new_frame))
    expected_loss = log_loss(new_target, probabilities)
    assert estimator.history_.metrics["log_loss"][-1] == pytest.approx(expected_loss, rel=1e-5)
    assert loaded.category_pairs is True
    assert loaded.forest_.to_result().format_version == 2


def test_input_columns_get_the_importances_of_their_statistics(device):
    frame, target = make_category_table("regression")
    estimator = BoostedTreesRegressor(rounds=5, category_pairs=True, monotone=[0, 1, 0, 0])
    model = estimator.set_params(device=device).fit(frame, target).forest_
    sources = [(feature,) for feature in range(4)]
    sources += [item.source_features for item in model.encoders for _ in item.statistic_names]
    expected = np.zeros(4)
    for feature, gain in zip(model.trees.nodes["feature"], model.trees.nodes["gain"], strict=True):
        expected[list(sources[feature])] += gain / len(sources[feature])
    np.testing.assert_allclose(estimator.feature_importances_, expected / expected.sum(), rtol=1e-5)
    assert estimator.n_features_in_ == 4
    assert estimator.importances().keys() == set(frame)


def test_features_on_the_host_give_the_same_model(device, monkeypatch):
    frame, target = make_category_table("binary")
    estimator = BoostedTreesClassifier(rounds=3, category_pairs=True, valid_fraction=0.2)
    expected = estimator.set_params(device=device).fit(frame, target).forest_
    monkeypatch.setattr(MemoryBudget, "try_reserve", lambda *_: False)
    model = estimator.fit(frame, target).forest_
    datasets.assert_models_bitwise_equal(model, expected)
    np.testing.assert_equal(model.history.metrics, expected.history.metrics)


def test_disabled_pairs_are_stored_like_the_default(device):
    frame, target = make_category_table("binary", 200)
    estimator = BoostedTreesClassifier(rounds=1, category_pairs=False, device=device)
    assert estimator.fit(frame, target).forest_.params.get("category_pairs") is None


def test_resumed_and_continued_runs_equal_one_run(device, tmp_path):
    frame, target = make_category_table("multiclass")
    options = {"category_pairs": True, "valid_fraction": 0.2, "device": device, **SAMPLING}
    expected = BoostedTreesClassifier(rounds=4, **options).fit(frame, target).forest_
    resumed = BoostedTreesClassifier(rounds=4, checkpoint=tmp_path / "run.h5", **options)
    with interrupt_after_rounds(2):
        resumed.fit(frame, target)
    datasets.assert_models_bitwise_equal(resumed.fit(frame, target).forest_, expected)
    np.testing.assert_equal(resumed.history_.metrics, expected.history.metrics)

    BoostedTreesClassifier(rounds=2, **options).fit(frame, target).save(tmp_path / "first.h5")
    continued = BoostedTreesClassifier(rounds=2, init=tmp_path / "first.h5", valid_fraction=0.2)
    model = continued.set_params(device=device).fit(frame, target).forest_
    datasets.assert_models_bitwise_equal(model, expected)
    assert len(model.encoders) == len(expected.encoders)


def test_initial_trees_keep_their_statistics_on_a_new_table(device):
    frame, target = make_category_table("regression", 500)
    new_frame, new_target = make_category_table("regression", seed=1)
    test_frame, test_target = make_category_table("regression", seed=2)
    initial = BoostedTreesRegressor(rounds=4, category_pairs=True, device=device)
    initial.fit(frame, target)
    continued = BoostedTreesRegressor(rounds=6, init=initial, device=device)
    continued.fit(new_frame, new_target)
    assert len(continued.forest_.encoders) > len(initial.forest_.encoders) > 2
    stages = list(continued.staged_predict(test_frame))
    assert np.array_equal(stages[3], initial.predict(test_frame))
    assert continued.score(test_frame, test_target) > initial.score(test_frame, test_target) + 0.1
