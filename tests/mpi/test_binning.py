"""Weighted cuts and sparse features, which must not depend on how the rows are partitioned."""

import numpy as np
import pytest
import scipy.sparse
from support import datasets

from hpcembed import BoostedTreesRegressor, InputError


def get_local_rows(row_count, comm):
    """Return this rank's rows. The first rank has none, unless it is the only one."""
    shards = np.array_split(np.arange(row_count), max(comm.size - 1, 1))
    return [np.arange(0), *shards][-comm.size :][comm.rank]


@pytest.mark.parametrize("weight", [1, 16, 5.9, 1e30])
def test_cuts_match_single_rank(comm, device, weight):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300_000, 3))
    features[:, 1] *= rng.random(len(features)) < 8e-4
    target = np.sin(features[:, 0]) + 30 * np.sin(9 * features[:, 1])
    weights = np.where(np.arange(len(features)) < 50, weight, 1)  # uniform on most ranks
    model = BoostedTreesRegressor(rounds=2, device=device)
    expected = model.fit(features, target, weights).forest_
    rows = get_local_rows(len(features), comm)
    model.fit(features[rows], target[rows], weights[rows], comm=comm)
    datasets.assert_models_bitwise_equal(expected, model.forest_)


@pytest.mark.parametrize("mode", [{}, {"parallel": "feature"}, {"method": "exact"}], ids=str)
def test_wide_sparse_shards_match_single_rank(comm, device, mode):
    rng = np.random.default_rng(0)
    columns = np.sort(rng.choice(rng.integers(2**31 - 1, size=9), 600))  # few on each rank
    values = rng.normal(size=600)
    matrix = scipy.sparse.csr_array((values, columns, np.arange(601)), (600, 2**31 - 1))
    target = values + columns % 5
    model = BoostedTreesRegressor(rounds=3, column_sample_by_tree=0.7, device=device, **mode)
    expected = model.fit(matrix, target).forest_
    rows = get_local_rows(600, comm)
    model.fit(matrix[rows], target[rows], comm=comm)
    datasets.assert_models_bitwise_equal(expected, model.forest_)


def test_ambiguity_on_one_rank_raises_on_all(comm, device):
    features = np.arange(1.0, 61)[:, None]
    features[-1] = 0
    matrix = scipy.sparse.csr_array(features)
    matrix.data[0] = 0
    rows = get_local_rows(60, comm)
    model = BoostedTreesRegressor(rounds=2, device=device)
    with pytest.raises(InputError, match="zeros of feature 0 are ambiguous"):
        model.fit(matrix[rows], rows, valid=(features[rows], rows), comm=comm)
    dense = features.copy()
    dense[0] = np.nan
    with pytest.raises(InputError, match="absent entries of feature 0 are ambiguous"):
        valid = scipy.sparse.csr_array(features[rows]), rows
        model.fit(dense[rows], rows, valid=valid, comm=comm)
