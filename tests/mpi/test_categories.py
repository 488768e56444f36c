"""The statistics of categories, which must have the same bits at any rank count."""

import numpy as np
import pytest
from support import datasets
from support.category_tables import make_category_table


@pytest.mark.parametrize(
    ("objective", "options"),
    [
        ("multiclass", {}),
        ("regression", {"parallel": "voting", "top_k": 99}),
        ("quantile", {}),
        ("ranking", {"method": "exact"}),
    ],
)
def test_statistics_and_trees_match_single_rank(comm, device, objective, options):
    """Rank 0 has no rows, and sorting leaves each other rank without most categories."""
    frame, target = make_category_table(objective, 1500)
    order = np.argsort(frame["shop"].to_numpy(str), kind="stable")
    frame, target = frame.iloc[order], target[order]
    weights = np.random.default_rng(0).lognormal(size=len(frame))
    groups = np.arange(len(frame)) // 7
    estimator = datasets.make_tree_estimator(
        objective, rounds=2, category_pairs=True, valid_fraction=0.2, device=device, **options
    )

    def fit_rows(rows, comm):
        group = groups[rows] if objective == "ranking" else None
        estimator.fit(frame.iloc[rows], target[rows], weights[rows], group=group, comm=comm)
        return estimator.forest_

    rows = np.arange(len(frame))
    expected = fit_rows(rows, None)
    shards = [rows[:0], *np.array_split(rows, comm.size - 1)] if comm.size > 1 else [rows]
    model = fit_rows(shards[comm.rank], comm)
    datasets.assert_models_bitwise_equal(model, expected)
    np.testing.assert_equal(model.history.metrics, expected.history.metrics)
    assert {len(encoder.source_features) for encoder in expected.encoders} == {1, 2}
    for encoder, expected_encoder in zip(model.encoders, expected.encoders, strict=True):
        assert encoder.values.tobytes() == expected_encoder.values.tobytes()
