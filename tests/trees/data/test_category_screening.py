"""The significance tests of the statistics of categories, on simulated columns."""

import numpy as np
import pytest

from hpcembed.trees.data.category_screening import (
    MIN_Z_SCORE,
    ResidualSums,
    estimate_effect,
    is_overdispersed,
)


def sum_residuals(codes, values):
    values = (values - values.mean()) / values.std()
    counts = np.bincount(codes).astype(float)
    return ResidualSums(counts, counts, *(np.bincount(codes, values**power) for power in (1, 2, 4)))


@pytest.mark.parametrize("distribution", ["normal", "rare class", "lognormal"])
@pytest.mark.parametrize("category_count", [20, 1000])
def test_noise_is_rarely_significant(distribution, category_count):
    rng = np.random.default_rng(0)
    z_scores = []
    for _ in range(200):
        normal = rng.normal(size=3000)
        values = {"normal": normal, "rare class": normal > 2.3, "lognormal": np.exp(2 * normal)}
        codes = rng.integers(category_count, size=3000)
        z_scores.append(estimate_effect(sum_residuals(codes, values[distribution])).z_score)
    assert np.mean(np.array(z_scores) >= MIN_Z_SCORE) <= 0.02


@pytest.mark.parametrize("variance_ratio", [2, 10, 50])
def test_prior_weight_is_the_ratio_of_the_variances(variance_ratio):
    rng = np.random.default_rng(0)
    codes = rng.integers(4000, size=100_000)
    values = rng.normal(size=4000)[codes] + np.sqrt(variance_ratio) * rng.normal(size=len(codes))
    effect = estimate_effect(sum_residuals(codes, values))
    assert effect.z_score > MIN_Z_SCORE
    assert effect.prior_weight == pytest.approx(variance_ratio, rel=0.2)


def test_unique_values_have_no_effect():
    assert estimate_effect(sum_residuals(np.arange(50), np.arange(50.0))).z_score == 0


@pytest.mark.parametrize("mean", [0.01, 0.5, 3, 1000])
def test_only_unequal_probabilities_are_overdispersed(mean):
    rng = np.random.default_rng(0)
    assert sum(is_overdispersed(rng.poisson(mean, 5000)) for _ in range(50)) <= 1
    assert is_overdispersed(rng.poisson(mean * rng.lognormal(0, 2, 20_000)))


@pytest.mark.parametrize("count", [1, 3])
def test_equal_counts_are_not_overdispersed(count):
    assert not is_overdispersed(np.full(100, count))
