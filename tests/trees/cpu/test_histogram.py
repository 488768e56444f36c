"""The fast paths of CPU histogram building and row routing."""

import numpy as np
from support import tree_references as references

from hpcembed import BoostedTreesRegressor
from hpcembed.trees.data import category_statistics


def test_sparse_columns_and_wide_levels_give_exact_sums_at_any_thread_count(monkeypatch):
    """Top levels are routed by sweeps, and those with many splits or categories row by row."""
    monkeypatch.setattr(category_statistics, "MIN_Z_SCORE", np.inf)  # only splits on categories
    rng = np.random.default_rng(0)
    row_count = 9001
    features = rng.integers(1, 4, (row_count, 70)) * (rng.random((row_count, 70)) < 0.05)
    features = features.astype(np.float32)
    features[:, 3] = rng.integers(30, size=row_count)
    features[:, 40] = rng.integers(99, size=row_count)
    features[:, 5] = rng.normal(size=row_count)
    labels = np.sin(features) @ rng.normal(size=70)
    features[rng.random(row_count) < 0.9, 7] = np.nan
    features[::9, 5] = np.nan
    model, *multithreaded_models = (
        BoostedTreesRegressor(rounds=2, max_depth=8, device="cpu", threads=thread_count)
        .fit(features, labels, categorical=[3, 40])
        .forest_
        for thread_count in (1, 2, 5)
    )
    assert model.trees.category_codes.max() >= 64
    for multithreaded_model in multithreaded_models:
        np.testing.assert_equal(multithreaded_model.trees.nodes, model.trees.nodes)
    for feature, categories in model.schema.categories.items():
        codes = {float(category): code for code, category in enumerate(categories)}
        features[:, feature] = [codes[value] for value in features[:, feature]]
    for tree in range(2):
        for node, _, row_mask in references.iter_node_rows(model, tree, features):
            assert model.trees.nodes["cover"][node] == row_mask.sum()
