"""Automatic settings, whose choice must not depend on the ranks."""

import numpy as np
import pytest
from support.category_tables import make_category_table
from support.datasets import assert_models_bitwise_equal, make_table, make_tree_estimator

from hpcembed.trees.training import automatic, pilot

ROW_COUNT = 1500


@pytest.mark.parametrize(("objective", "parallel"), [("binary", "data"), ("ranking", "feature")])
def test_model_matches_single_rank(comm, device, objective, parallel, monkeypatch):
    monkeypatch.setattr(pilot, "_MAX_ROWS", 1200)
    monkeypatch.setattr(pilot, "_MAX_SPLITS", 2)
    monkeypatch.setattr(automatic, "_ROUND_RANGE", (4, 16))  # oversubscribed ranks are slow
    frame, target = make_category_table(objective, ROW_COUNT)
    frame = frame.assign(y=target, w=1 + frame["x"].abs(), query=np.arange(ROW_COUNT) // 10)
    roles = {"group": "query"} if objective == "ranking" else {"sample_weight": "w"}
    estimator = make_tree_estimator(objective, device=device, parallel=parallel)
    expected = estimator.fit(frame, "y", **roles).forest_
    expected_settings = estimator.automatic_settings_

    # The last rank has no rows.
    shards = [*np.array_split(np.arange(ROW_COUNT), max(comm.size - 1, 1)), slice(0)]
    estimator.fit(frame.iloc[shards[comm.rank]], "y", comm=comm, **roles)
    assert estimator.automatic_settings_ == expected_settings
    assert_models_bitwise_equal(estimator.forest_, expected)


def test_copies_on_different_ranks_are_held_out_together(comm, device, monkeypatch):
    monkeypatch.setattr(pilot, "_MAX_SPLITS", 1)
    monkeypatch.setattr(automatic, "_ROUND_RANGE", (4, 16))
    features, target = make_table("regression", 100)
    rows = np.arange(400) % 100
    estimator = make_tree_estimator("regression", device=device)
    expected = estimator.fit(features[rows], target[rows]).forest_
    rows = [*np.array_split(rows, max(comm.size - 1, 1)), rows[:0]][comm.rank]
    estimator.fit(features[rows], target[rows], comm=comm)
    assert_models_bitwise_equal(estimator.forest_, expected)
