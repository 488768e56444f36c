"""`min_child_samples` and interaction constraints on several ranks."""

import numpy as np
import pytest
from support import datasets

from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor, InputError


def get_local_rows(row_count, comm):
    """Return this rank's rows. The last rank has none."""
    return [*np.array_split(np.arange(row_count), max(comm.size - 1, 1)), np.arange(0)][comm.rank]


@pytest.mark.parametrize(
    "mode",
    [
        {"max_leaves": 9},
        {"parallel": "feature", "max_depth": 4},
        {"parallel": "voting", "top_k": 99, "max_depth": 4},
        {"method": "exact", "max_leaves": 9},
    ],
    ids=["data", "feature", "voting", "exact"],
)
def test_constrained_trees_match_single_rank(comm, device, mode):
    frame, labels = datasets.make_mixed_table("binary", 1200)
    weights = np.random.default_rng(0).uniform(-0.5, 2, len(labels)).clip(min=0)
    estimator = BoostedTreesClassifier(
        rounds=2,
        min_child_samples=45,
        interaction_constraints=["a,town", "c,floor,a"],
        subsample=0.8,
        device=device,
        **mode,
    )
    expected = estimator.fit(frame, labels, sample_weight=weights).forest_
    rows = get_local_rows(len(labels), comm)
    estimator.fit(frame.iloc[rows], labels[rows], sample_weight=weights[rows], comm=comm)
    datasets.assert_models_bitwise_equal(estimator.forest_, expected)


def test_constraints_hold_if_few_columns_are_elected(comm, device):
    """The cover of a node is its row count, because every Hessian of squared error is 1."""
    features, target = datasets.make_table("regression", 1200, 12)
    estimator = BoostedTreesRegressor(
        rounds=3,
        min_child_samples=45,
        interaction_constraints=[[6]],
        parallel="voting",
        top_k=1,
        device=device,
    )
    rows = get_local_rows(len(target), comm)
    trees = estimator.fit(features[rows], target[rows], comm=comm).forest_.trees
    assert 45 <= trees.nodes["cover"].min() < 90
    for tree in range(len(trees)):
        nodes = trees.slice_trees(tree, tree + 1).nodes
        assert len(set(nodes["feature"][nodes["left"] >= 0])) == 1


@pytest.mark.parametrize("option", [{"min_child_samples": 51}, {"interaction_constraints": "0,9"}])
def test_unsatisfiable_option_raises_on_all_ranks(comm, option):
    features, target = datasets.make_table("regression", 50)
    rows = get_local_rows(len(target), comm)
    estimator = BoostedTreesRegressor(rounds=1, device="cpu", **option)
    with pytest.raises(InputError, match=next(iter(option))):
        estimator.fit(features[rows], target[rows], comm=comm)
