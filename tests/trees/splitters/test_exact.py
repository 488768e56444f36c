"""The exact method, compared with a brute-force search and with XGBoost, and sparse input."""

import gzip
import json

import numpy as np
import pytest
import scipy.sparse
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.datasets import load_svmlight_file
from support import datasets
from support import tree_references as references

from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor, InputError

SPECIAL_FLOATS = st.sampled_from(
    [np.nan, -np.inf, -1, -0.0, 0, 1, np.nextafter(np.float32(1), 2), 2.0**127, np.inf]
)


@given(st.data(), st.integers(1, 40), st.integers(1, 4), st.sampled_from([0, 1, 2.5]))
def check_against_brute_force(device, data, row_count, feature_count, min_child_weight):
    shape = (row_count, feature_count)
    features = data.draw(arrays(np.float32, shape, elements=SPECIAL_FLOATS, fill=st.nothing()))
    labels = data.draw(arrays(float, row_count, elements=st.integers(-9, 9), fill=st.nothing()))
    estimator = BoostedTreesRegressor(method="exact", rounds=1, max_depth=3, device=device)
    model = estimator.set_params(min_child_weight=min_child_weight).fit(features, labels).forest_
    nodes = model.trees.nodes
    gradients, hessians = labels.mean() - labels, np.ones(row_count)
    for node, depth, row_mask in references.iter_node_rows(model, 0, features):
        best = references.find_best_split(
            features[row_mask], gradients[row_mask], hessians[row_mask], estimator
        )
        assert nodes["gain"][node] == pytest.approx(best.gain * (depth < 3), abs=1e-3)
        assert nodes["cover"][node] == row_mask.sum()
    np.testing.assert_allclose(
        estimator.predict(features), references.compute_margins(model, features)[0], atol=1e-5
    )


def test_matches_brute_force_search(device):
    check_against_brute_force(device)


def compare_with_xgboost(features, labels, rounds, device, **common_options):
    """Assert that both libraries train the same model. Return the fraction of identical splits.

    Tied splits may use different features, but then they partition the rows identically.
    """
    estimator = BoostedTreesClassifier(
        method="exact", rounds=rounds, device=device, **common_options
    )
    trees = estimator.fit(features, labels).forest_.trees
    matrix = xgboost.DMatrix(features, labels)
    params = {"objective": "binary:logistic", "tree_method": "exact", "nthread": 1}
    booster = xgboost.train(params | common_options | {"base_score": labels.mean()}, matrix, rounds)
    np.testing.assert_allclose(
        estimator.predict_proba(features)[:, 1], booster.predict(matrix), atol=1e-5
    )

    nodes = trees.nodes
    feature_matches = []

    def compare_subtrees(root, node, expected):
        assert (nodes["left"][node] < 0) == ("leaf" in expected)
        if "leaf" in expected:
            return
        assert nodes["gain"][node] == pytest.approx(expected["gain"], rel=1e-3, abs=1e-3)
        feature_matches.append(f"f{nodes['feature'][node]}" == expected["split"])
        if feature_matches[-1]:
            # To isolate the missing values, XGBoost uses a value below the node's minimum.
            assert nodes["threshold"][node] in (np.float32(expected["split_condition"]), -np.inf)
            for side, expected_child in enumerate(expected["children"]):
                compare_subtrees(root, root + nodes["left"][node] + side, expected_child)

    dumps = booster.get_dump(with_stats=True, dump_format="json")
    for root, dump in zip(trees.starts, dumps, strict=False):
        compare_subtrees(root, root, json.loads(dump))
    return np.mean(feature_matches)


@pytest.mark.parametrize("gamma", [0, 6])
def test_matches_xgboost_with_and_without_pruning(device, gamma):
    features, labels = datasets.make_table("binary", 5000)
    assert compare_with_xgboost(features, labels, 3, device, gamma=gamma, min_child_weight=9) > 0.95


def test_matches_xgboost_on_higgs(device, find_public_file):
    table = np.loadtxt(find_public_file("binary.train.gz"), np.float32)
    assert compare_with_xgboost(table[:, 1:], table[:, 0], 10, device, min_child_weight=10) > 0.95


def test_matches_xgboost_on_agaricus(device, find_public_file):
    with gzip.open(find_public_file("agaricus.txt.train.gz")) as file:
        features, labels = load_svmlight_file(file, zero_based=True)
    assert compare_with_xgboost(features, labels, 20, device) > 0.95


@pytest.mark.parametrize("method", ["hist", "exact"])
def test_sparse_input_equals_dense_input_with_missing_values(device, method):
    features, labels = datasets.make_table("regression", 4000, 40, missing_fraction=0.7)
    sparse_features = datasets.convert_to_csr(features)
    estimator = BoostedTreesRegressor(method=method, rounds=3, device=device)
    dense_model = estimator.fit(features, labels).forest_
    expected = estimator.predict(features)
    sparse_model = estimator.fit(sparse_features, labels).forest_
    datasets.assert_models_bitwise_equal(sparse_model, dense_model)
    assert np.array_equal(estimator.predict(sparse_features.tocoo()), expected)


def test_ten_million_sparse_features_are_never_densified(device):
    rng = np.random.default_rng(0)
    row_count = 20_000
    labels = rng.integers(2, size=row_count)
    rows = np.tile(np.arange(row_count), 2)
    columns = np.append(rng.integers(10**7 - 2, size=row_count), 10**7 - 1 - labels)
    features = scipy.sparse.csc_array((np.ones(2 * row_count), (rows, columns)))
    estimator = BoostedTreesClassifier(method="exact", rounds=2, device=device)
    assert np.array_equal(estimator.fit(features, labels).predict(features), labels)
    features += scipy.sparse.random_array(features.shape, density=5e-7, rng=rng)
    with pytest.raises(InputError, match="use method='exact'"):
        estimator.set_params(method="hist").fit(features, labels)
