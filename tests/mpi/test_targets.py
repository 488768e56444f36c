"""Target scales, objective selection and validation splits, which must not depend on the ranks."""

import numpy as np
import pytest
from support import datasets

from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor, InputError


def get_local_rows(row_count, comm):
    """Return this rank's contiguous rows. The last rank has none."""
    return [*np.array_split(np.arange(row_count), max(comm.size - 1, 1)), slice(0)][comm.rank]


def assert_matches_single_rank(estimator, features, target, comm, **row_arrays):
    """Collective. Compare a fit on all rows with a fit on shards."""
    expected = estimator.fit(features, target, **row_arrays).forest_
    rows = get_local_rows(len(target), comm)
    local_arrays = {name: array[rows] for name, array in row_arrays.items()}
    actual = estimator.fit(features[rows], target[rows], comm=comm, **local_arrays).forest_
    datasets.assert_models_bitwise_equal(actual, expected)
    np.testing.assert_equal(actual.history.metrics, expected.history.metrics)


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "exact"}, {"objective": lambda labels, margins: (margins - labels, 1)}],
    ids=["data", "exact", "custom"],
)
@pytest.mark.parametrize(("scale", "outlier"), [(1e-9, 10), (1e30, 0)])
def test_rescaled_target_matches_single_rank(comm, device, options, scale, outlier):
    features, signal = datasets.make_table("absolute", 9000)
    target = np.append(scale * np.sort(signal)[1:], outlier)
    estimator = BoostedTreesRegressor(rounds=2, device=device, **options)
    assert_matches_single_rank(estimator, features[signal.argsort()], target, comm)


def test_poisson_rates_match_single_rank(comm, device):
    features, counts = datasets.make_table("poisson")
    estimator = BoostedTreesRegressor(objective="poisson", rounds=2, device=device)
    assert_matches_single_rank(estimator, features, 1e-9 * np.sort(counts), comm)


def test_voting_does_not_depend_on_target_scale(comm, device):
    features, target = datasets.make_table("absolute", 2000, 30)
    rows = get_local_rows(len(target), comm)
    estimator = BoostedTreesRegressor(
        rounds=2, max_depth=4, parallel="voting", top_k=1, device=device
    )
    expected, *scores = (
        estimator.fit(features[rows], scale * target[rows], comm=comm).score(
            features, scale * target
        )
        for scale in (1, 1e-30, 1e-9, 1e9, 1e17, 1e30)
    )
    np.testing.assert_allclose(scores, expected, atol=1e-3)


@pytest.mark.parametrize("has_groups", [False, True])
@pytest.mark.parametrize("class_sizes", [[1988, 12], [1200, 797, 2, 1]], ids=str)
def test_stratified_split_matches_single_rank(comm, device, class_sizes, has_groups):
    features, _ = datasets.make_table("regression", 2000)
    target = np.repeat(range(len(class_sizes)), class_sizes)  # most ranks lack the rare classes
    row_arrays = {"group": np.arange(2000) // 3} if has_groups else {}
    estimator = BoostedTreesClassifier(
        rounds=2, max_depth=3, valid_fraction=0.1, metric="auc", device=device
    )
    assert_matches_single_rank(estimator, features, target, comm, **row_arrays)


def test_one_fractional_label_prevents_ranking_on_all_ranks(comm, device):
    features, grades = datasets.make_table("ranking", 600)
    target = np.append(grades[1:], 0.5)
    estimator = BoostedTreesRegressor(rounds=2, valid_fraction=0.2, device=device)
    assert_matches_single_rank(estimator, features, target, comm, group=np.arange(600) // 10)
    assert estimator.forest_.objective.name == "regression"


def test_outlier_on_one_rank_raises_on_all_ranks(comm):
    features, signal = datasets.make_table("absolute", 600)
    rows = get_local_rows(600, comm)
    target = np.append(signal[1:], 1e30)
    with pytest.raises(InputError, match=r"contains 1e\+30"):
        BoostedTreesRegressor(device="cpu").fit(features[rows], target[rows], comm=comm)
