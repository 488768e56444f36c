"""Models with several quantiles or targets, which must not depend on the number of ranks."""

import numpy as np
import pytest
from support import datasets

from hpcembed import BoostedTreesRegressor, InputError

FEATURES, TARGET = datasets.make_table("regression", 900, missing_fraction=0.1)
TARGETS = np.column_stack([abs(TARGET) * 1e-6, np.nan_to_num(FEATURES[:, 1]) ** 2 * 1e6])


def get_local_rows(comm):
    """Return this rank's row indices. The first of several ranks has none."""
    shards = np.array_split(np.arange(len(TARGET)), max(comm.size - 1, 1))
    return [np.arange(0), *shards][comm.rank - comm.size]


@pytest.mark.parametrize(
    "mode",
    [{}, {"parallel": "feature"}, {"parallel": "voting", "top_k": 99}, {"method": "exact"}],
    ids=["data", "feature", "voting", "exact"],
)
@pytest.mark.parametrize(
    ("options", "target"),
    [({"quantile": [0.1, 0.9]}, TARGET), ({"objective": "poisson"}, TARGETS)],
    ids=["quantiles", "targets"],
)
def test_model_matches_single_rank(comm, device, options, target, mode):
    model = BoostedTreesRegressor(
        rounds=2, max_depth=3, subsample=0.8, valid_fraction=0.2, device=device, **options, **mode
    )
    expected = model.fit(FEATURES, target).forest_
    rows = get_local_rows(comm)
    distributed = model.fit(FEATURES[rows], target[rows], comm=comm).forest_
    datasets.assert_models_bitwise_equal(distributed, expected)
    np.testing.assert_equal(distributed.history.metrics, expected.history.metrics)


def test_target_columns_of_a_file_match_single_rank(comm, communicator, device, shared_directory):
    path = shared_directory / "table.csv"
    communicator.bcast_from_root(
        lambda: datasets.write_csv_table(path, np.nan_to_num(FEATURES), TARGET)
    )
    model = BoostedTreesRegressor(rounds=2, objective="absolute", device=device)
    expected = model.fit(path, ["y", "x0"]).forest_
    datasets.assert_models_bitwise_equal(model.fit(path, ["y", "x0"], comm=comm).forest_, expected)


def test_invalid_target_on_one_rank_raises_on_all(comm):
    targets, rows = TARGETS.copy(), get_local_rows(comm)
    targets[-1, 1] = np.nan
    with pytest.raises(InputError, match=r"target 'target_1': .* missing"):
        BoostedTreesRegressor(rounds=1).fit(FEATURES[rows], targets[rows], comm=comm)


def test_ranks_must_agree_on_the_number_of_targets(comm):
    if comm.size == 1:
        pytest.skip("needs several ranks")
    with pytest.raises(InputError, match="targets"):
        BoostedTreesRegressor(rounds=1).fit(FEATURES, TARGETS if comm.rank else TARGET, comm=comm)
