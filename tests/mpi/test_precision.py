"""Number encodings, which must not depend on the number of ranks."""

import numpy as np
import pandas
import pytest
import scipy.sparse
from support import datasets
from support.fine_columns import LEVELS, make_column

from hpcembed import BoostedTreesRegressor, InputError

ROW_COUNT = 12_000  # more than the sample has


def make_frame():
    frame = pandas.DataFrame({name: np.sort(make_column(name, ROW_COUNT)[0]) for name in LEVELS})
    offsets = np.sort(np.random.default_rng(0).integers(0, 20_000, ROW_COUNT))
    frame["when"] = pandas.Timestamp("2024-05-05 23:58") + pandas.to_timedelta(offsets, "us")
    return frame.assign(y=offsets % 7.0)


def assert_same_model(actual, expected, encoding_count):
    assert len(expected.forest_.schema.number_encodings) == encoding_count
    assert actual.forest_.schema.number_encodings == expected.forest_.schema.number_encodings
    datasets.assert_models_bitwise_equal(actual.forest_, expected.forest_)


@pytest.mark.parametrize("source", ["frame", "array", "sparse"])
def test_shards_give_the_model_of_a_single_rank(comm, device, source):
    frame = make_frame()
    target = frame.pop("y").to_numpy()
    array = frame[["yyyymmdd", "sentinels", "tiny"]].to_numpy()
    features = {"frame": frame, "array": array, "sparse": scipy.sparse.csr_array(array)}[source]
    bounds = [0, *np.linspace(0, ROW_COUNT, comm.size).astype(int)]  # Rank 0 has no rows.
    rows = slice(*bounds[comm.rank : comm.rank + 2])
    expected = BoostedTreesRegressor(rounds=3, device=device).fit(features, target)
    actual = BoostedTreesRegressor(rounds=3, device=device)
    actual.fit(features[rows], target[rows], comm=comm)
    assert_same_model(actual, expected, features.shape[1])


@pytest.mark.parametrize("writer", ["to_csv", "to_parquet"])
def test_file_gives_the_model_of_a_single_rank(comm, communicator, shared_directory, writer):
    path = shared_directory / "table"
    communicator.bcast_from_root(lambda: getattr(make_frame(), writer)(path, index=False))
    expected = BoostedTreesRegressor(rounds=3).fit(path, "y")
    actual = BoostedTreesRegressor(rounds=3).fit(path, "y", comm=comm)
    assert_same_model(actual, expected, len(LEVELS) + 1)


def test_different_feature_counts_raise_on_every_rank(comm):
    with pytest.raises(InputError, match="the same features"):
        BoostedTreesRegressor().fit(np.ones((5, 1 + comm.rank)), np.arange(5), comm=comm)
