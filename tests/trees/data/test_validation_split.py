"""The rows that `valid_fraction` holds out."""

import numpy as np
import pytest
from support import datasets

from hpcembed import BoostedTreesClassifier
from hpcembed.readers.tables.schema import Schema
from hpcembed.readers.tables.table import Table
from hpcembed.trees.data.validation_split import split_validation
from hpcembed.trees.objectives.classification import MulticlassObjective


def get_held_out_mask(labels, valid_fraction, seed, context, group=None):
    row_indices = np.arange(len(labels), dtype=np.float32)[:, None]
    table = Table(row_indices, Schema(1), labels, group=group)
    objective = MulticlassObjective({}, np.unique(labels))
    subsets = split_validation(table, objective, True, valid_fraction, seed, context)
    assert sorted(np.concatenate([subset.features[:, 0] for subset in subsets])) == [*row_indices]
    return np.isin(row_indices[:, 0], subsets[1].features)


@pytest.mark.parametrize("seed", range(12))
def test_auc_is_defined_with_twelve_positives(device, seed):
    features, signal = datasets.make_table("regression", 2000)
    target = signal > np.sort(signal)[-13]
    estimator = BoostedTreesClassifier(
        rounds=1, valid_fraction=0.1, metric="auc", seed=seed, device=device
    )
    intercept = estimator.fit(features, target).forest_.objective.intercept[0]
    assert intercept == pytest.approx(np.log(11 / 1789))


@pytest.mark.parametrize(
    ("class_sizes", "valid_fraction", "expected_counts"),
    [
        ([500, 300, 200], 0.1, [50, 30, 20]),
        ([998, 2], 0.1, [100, 1]),
        ([999, 1], 0.1, [100, 0]),
        ([95, 1, 2, 2], 0.9, [86, 0, 1, 1]),
        ([2] * 50, 0.1, [1] * 10 + [0] * 40),
    ],
)
def test_each_class_is_held_out_in_proportion_and_stays_in_training(
    context, class_sizes, valid_fraction, expected_counts
):
    labels = np.random.default_rng(0).permutation(np.repeat(range(len(class_sizes)), class_sizes))
    masks = [get_held_out_mask(labels, valid_fraction, seed, context) for seed in (0, 1)]
    for mask in masks:
        assert np.bincount(labels[mask], minlength=len(class_sizes)).tolist() == expected_counts
    assert (masks[0] != masks[1]).any()


def test_groups_stay_whole_and_rare_class_is_on_both_sides(context):
    group = np.arange(1000) // 10
    labels = np.isin(np.arange(1000), [15, 16, 507, 993]).astype(int)
    for seed in range(8):
        mask = get_held_out_mask(labels, 0.1, seed, context, group)
        assert set(np.bincount(group, mask)) == {0, 10}
        assert 0 < labels[mask].sum() < labels.sum()


def test_class_that_shares_its_only_group_with_rarer_class_stays_in_training(context):
    labels = np.array([2, 1, 1, 1] + [2, 0, 0, 0] + [0] * 32)
    for seed in range(8):
        mask = get_held_out_mask(labels, 0.5, seed, context, np.arange(40) // 4)
        assert set(labels[~mask]) == {0, 1, 2}


def test_rows_of_weight_zero_do_not_count_towards_their_class():
    target = np.repeat([0, 1], 100)
    weights = np.arange(200) < 102
    estimator = BoostedTreesClassifier(rounds=1, valid_fraction=0.1, metric="auc", device="cpu")
    estimator.fit(np.zeros((200, 1)), target, weights)
    assert estimator.forest_.objective.intercept[0] == pytest.approx(np.log(1 / 90))


def test_continued_training_keeps_split_of_initial_model():
    features, target = datasets.make_table("binary", 500)

    def fit_estimator(**options):
        estimator = BoostedTreesClassifier(valid_fraction=0.2, device="cpu", **options)
        return estimator.fit(features, target)

    initial = fit_estimator(rounds=2)
    expected = fit_estimator(rounds=4).forest_
    datasets.assert_models_bitwise_equal(fit_estimator(rounds=2, init=initial).forest_, expected)
