"""Statistical tests of `SubsetSampler`, and the consistency of its chunks."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hpcembed.runtime.devices.base import to_host
from hpcembed.runtime.devices.cpu import CpuDevice
from hpcembed.runtime.distributed.mpi import Communicator
from hpcembed.sampling import bernoulli, sampler
from hpcembed.sampling.sampler import SampleChunk, SubsetSampler

SIGNIFICANCE_LEVEL = 1e-4


def draw_sample(device, population, count, seed):
    subset_sampler = SubsetSampler(population, count, [seed], device, Communicator())
    return to_host(subset_sampler.generate_chunk(0, population).indices)


def draw_samples(device, population, count, seed_count):
    return np.array([draw_sample(device, population, count, seed) for seed in range(seed_count)])


def compute_uniformity_p_value(values, bin_count):
    return stats.chisquare(np.bincount(values.ravel(), minlength=bin_count)).pvalue


def compute_subset_p_value(device):
    """Test that all 21 subsets of 2 of 7 indices are equally likely."""
    # A small surplus and tiny subranges make retries and recursive removal frequent.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampler, "_SURPLUS_STANDARD_DEVIATIONS", 0.2)
        patch.setattr(sampler, "_MAX_NUMPY_SURPLUS", 1)
        patch.setattr(bernoulli, "_CANDIDATES_PER_SUBRANGE", 1)
        frequencies = Counter(map(tuple, draw_samples(device, 7, 2, 1500)))
    return stats.chisquare([*frequencies.values(), *[0] * (21 - len(frequencies))]).pvalue


def compute_extremes_p_value(device):
    """Test that the minimum of K indices, and the gap above their maximum, follow Beta(1, K)."""
    samples = draw_samples(device, 2**62, 40, 400)
    outer_gaps = samples[:, 0], 2**62 - 1 - samples[:, -1]
    return min(stats.kstest(gaps / 2**62, stats.beta(1, 40).cdf).pvalue for gaps in outer_gaps)


def compute_gap_p_value(device):
    """Test that gaps within and across subranges are geometric, for a quarter of the range."""
    gaps = np.diff(draw_sample(device, 2**22, 2**20, seed=0)).clip(max=20)
    probabilities = np.append(stats.geom(0.25).pmf(range(1, 20)), 0.75**19)
    return stats.chisquare(np.bincount(gaps)[1:], probabilities * len(gaps)).pvalue


def compute_low_bits_p_value(device):
    """Test that the low bits of indices and of gaps are uniform, with a Bonferroni correction."""
    p_values = []
    for population, count, seed_count in ((2**50, 10**5, 1), (2**62, 10**5, 1), (2**62, 100, 100)):
        samples = draw_samples(device, population, count, seed_count)
        for values in (samples, np.diff(samples)):
            for shift in (0, 6, 18):
                p_values.append(compute_uniformity_p_value(values >> shift & 63, 64))
    return min(p_values) * len(p_values)


def compute_partition_p_value(device):
    """Test that the counts in thirds of the range, as on three ranks, are hypergeometric."""
    # Half of the range is sampled, so a binomial distribution would fail.
    samples = draw_samples(device, 30_000, 15_000, 300)
    distribution = stats.hypergeom(30_000, 15_000, 10_000)
    counts = np.array([np.bincount(sample // 10_000) for sample in samples])
    statistics = (((counts - distribution.mean()) / distribution.std()) ** 2).sum(axis=0)
    return 6 * min(stats.chi2(300).sf(statistics).min(), stats.chi2(300).cdf(statistics).min())


@pytest.mark.parametrize(
    "compute_p_value",
    [
        compute_subset_p_value,
        compute_extremes_p_value,
        compute_gap_p_value,
        compute_low_bits_p_value,
        compute_partition_p_value,
    ],
)
def test_samples_are_uniform(context, compute_p_value):
    assert compute_p_value(context.device) > SIGNIFICANCE_LEVEL


def remove_last_candidates(monkeypatch):
    def select_last_ordinals(self, candidate_count, rng):
        return np.arange(self._count, candidate_count)

    monkeypatch.setattr(SubsetSampler, "_sample_surplus", select_last_ordinals)


def disable_uniform_low_bits(monkeypatch):
    monkeypatch.setattr(bernoulli, "_FLOAT_GAP_BITS", 99)
    monkeypatch.setattr(bernoulli, "_MAX_SUBRANGE_SIZE", 1 << 56)


def drop_every_64th_index(monkeypatch):
    generate_chunk = SubsetSampler.generate_chunk

    def generate_biased_chunk(self, start, stop):
        offset, indices = generate_chunk(self, start, stop)
        return SampleChunk(offset, indices[indices % 64 != 63] if stop == 2**22 else indices)

    monkeypatch.setattr(SubsetSampler, "generate_chunk", generate_biased_chunk)


@pytest.mark.parametrize(
    ("compute_p_value", "inject_bias"),
    [
        (compute_subset_p_value, remove_last_candidates),
        (compute_extremes_p_value, remove_last_candidates),
        (compute_partition_p_value, remove_last_candidates),
        (compute_low_bits_p_value, disable_uniform_low_bits),
        (compute_gap_p_value, drop_every_64th_index),
    ],
)
def test_statistical_tests_detect_injected_bias(monkeypatch, compute_p_value, inject_bias):
    inject_bias(monkeypatch)
    assert compute_p_value(CpuDevice(1)) < SIGNIFICANCE_LEVEL


@given(st.data(), st.integers(0, 62), st.integers(0, 2**63 - 1))
def check_random_chunks(device, data, population_bits, seed):
    population = data.draw(st.integers(2**population_bits // 2, 2**population_bits))
    max_count = min(population, 30_000)
    nearly_full_counts = st.sampled_from([max_count, max(max_count - 1, 0)])
    count = data.draw(st.integers(0, max_count) | nearly_full_counts)
    expected = draw_sample(CpuDevice(1), population, count, seed)
    assert len(expected) == count
    assert (np.diff(expected, prepend=-1, append=population) > 0).all()

    start, stop = sorted(data.draw(st.integers(0, population)) for _ in range(2))
    subset_sampler = SubsetSampler(population, count, [seed], device, Communicator())
    offset, indices = subset_sampler.generate_chunk(start, stop)
    assert (offset, offset + len(indices)) == tuple(expected.searchsorted([start, stop]))
    assert np.array_equal(to_host(indices), expected[offset:][: len(indices)])


def test_chunks_on_any_device_match_full_cpu_sample(context):
    check_random_chunks(context.device)
