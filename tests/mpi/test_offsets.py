"""Offsets and the objectives for amounts, whose models must not depend on the ranks."""

import numpy as np
import pytest
from support import datasets
from support.offset_tables import ROW_COUNT, make_estimator, make_frame, make_rows

from hpcembed import InputError


def get_local_rows(comm):
    """Return this rank's contiguous rows. The last rank has none."""
    return [*np.array_split(np.arange(ROW_COUNT), max(comm.size - 1, 1)), slice(0)][comm.rank]


@pytest.mark.parametrize("parallel", ["data", "feature"])
@pytest.mark.parametrize("objective", ["huber", "poisson", "tweedie", "gamma", "binary"])
def test_model_matches_single_rank(comm, device, objective, parallel):
    features, target, offsets = make_rows(objective)
    weights, rows = features[:, 2] / 3, get_local_rows(comm)
    estimator = make_estimator(
        objective, rounds=2, parallel=parallel, valid_fraction=0.2, device=device
    )
    expected = estimator.fit(features, target, weights, offset=offsets).forest_
    estimator.fit(features[rows], target[rows], weights[rows], offset=offsets[rows], comm=comm)
    datasets.assert_models_bitwise_equal(estimator.forest_, expected)
    np.testing.assert_equal(estimator.history_.metrics, expected.history.metrics)


def test_offsets_of_file_follow_their_query_groups(comm, communicator, shared_directory):
    path = shared_directory / "table.csv"
    frame = make_frame().assign(query=np.arange(ROW_COUNT) % 50)
    estimator = make_estimator("ranking", rounds=2)
    frame["y"] = frame["y"].clip(upper=3)
    communicator.bcast_from_root(lambda: frame.to_csv(path, index=False))
    expected = estimator.fit(path, "y", group="query", offset="log_exposure").forest_
    estimator.fit(path, "y", group="query", offset="log_exposure", comm=comm)
    datasets.assert_models_bitwise_equal(estimator.forest_, expected)


@pytest.mark.parametrize(("offset", "message"), [(-np.inf, "must be finite"), (365, "logarithm")])
def test_invalid_offset_on_one_rank_raises_on_all_ranks(comm, offset, message):
    features, target, offsets = make_rows("poisson")
    offsets[0], rows = offset, get_local_rows(comm)
    with pytest.raises(InputError, match=message):
        make_estimator().fit(features[rows], target[rows], offset=offsets[rows], comm=comm)
