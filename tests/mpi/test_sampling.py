"""`hpcembed.sample` on several ranks."""

import numpy as np
import pytest
from scipy import stats

import hpcembed
from hpcembed import InputError
from hpcembed.runtime.devices.base import to_host
from hpcembed.storage.results import read_params


@pytest.mark.parametrize(
    ("population", "count"),
    [(0, 0), (1, 1), (2, 1), (10**5, 10**5 - 1), (2**62, 3), (2**50, 10**6)],
)
def test_ranks_generate_their_parts_of_single_rank_sample(
    comm, communicator, shared_directory, device, population, count
):
    expected = hpcembed.sample(population, count, seed=0)
    local_range = communicator.get_local_range(population)
    is_local = (local_range.start <= expected) & (expected < local_range.stop)
    keywords = {"seed": 0, "device": device, "comm": comm}
    local_indices = to_host(hpcembed.sample(population, count, **keywords))
    assert np.array_equal(local_indices, expected[is_local])
    hpcembed.sample(population, count, output=shared_directory / "s.h5", **keywords)
    assert np.array_equal(hpcembed.load(shared_directory / "s.h5"), expected)


def test_ranks_share_one_drawn_seed(comm, shared_directory):
    hpcembed.sample(10**9, 10**4, output=shared_directory / "s.h5", device="cpu", comm=comm)
    seed = read_params(shared_directory / "s.h5")["seed"]
    expected = hpcembed.sample(10**9, 10**4, seed=seed)
    assert np.array_equal(hpcembed.load(shared_directory / "s.h5"), expected)


def test_local_counts_are_hypergeometric(comm, communicator):
    counts = [
        len(hpcembed.sample(24_000, 18_000, seed=seed, threads=1, comm=comm)) for seed in range(150)
    ]
    distribution = stats.hypergeom(24_000, 18_000, len(communicator.get_local_range(24_000)))
    statistic = (((counts - distribution.mean()) / distribution.std()) ** 2).sum()
    assert 1e-4 < stats.chi2(150).cdf(statistic) < 1 - 1e-4


def test_count_must_be_equal_on_all_ranks(comm):
    with pytest.raises(InputError, match="same count"):
        hpcembed.sample(9, comm.rank, comm=comm)
