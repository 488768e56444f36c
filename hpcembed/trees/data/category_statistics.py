"""Target means and frequencies of categories, which do not depend on the rank count."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import Array, to_host
from hpcembed.trees.data.category_screening import (
    MIN_Z_SCORE,
    ResidualSums,
    estimate_effect,
    is_overdispersed,
)
from hpcembed.trees.data.feature_map import MAX_FEW_CATEGORIES, find_frequent_categories
from hpcembed.trees.model.category_encoders import CategoryEncoder, compute_keys
from hpcembed.trees.reductions import round_for_exact_sums

FOLD_COUNT = 5
_MAX_PAIRED_FEATURES = 12  # which form 66 pairs
_FOLD_RNG_STREAM = 2
_MIX_MULTIPLIERS = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)  # those of SplitMix64


class Residuals(NamedTuple):
    """The weighted residuals of the local rows for one mean, rounded so that sums are exact."""

    name: str
    values: Array  # with a mean of 0 and a mean square of 1
    weights: Array  # with a mean of 1


class FittedEncoder(NamedTuple):
    """An encoder, and the features that the training rows get in place of its statistics."""

    encoder: CategoryEncoder
    training_values: Array  # float32 (rows, statistics), none of which depends on its row's label
    z_score: float  # of the most significant mean, or 0 without a mean


def assign_folds(
    row_count: int, group_ids: np.ndarray | None, seed: int, context: ExecutionContext
) -> Array:
    """Collective. Return each row's fold: a hash of its global index, or of that of its group."""
    if group_ids is None:
        unit_count, unit_indices = row_count, context.device.arrays.arange(row_count)
    else:
        is_first = np.diff(group_ids, prepend=-1) != 0
        unit_count = int(is_first.sum())
        unit_indices = context.device.to_device(is_first.cumsum() - 1)
    unit_offset, _ = context.communicator.exscan_with_total(unit_count)
    rng_key = int(np.random.default_rng([seed, _FOLD_RNG_STREAM]).integers(2**62))
    hashes = (unit_indices + (rng_key + unit_offset)).astype(np.uint64)
    for multiplier in _MIX_MULTIPLIERS:
        hashes = (hashes ^ hashes >> np.uint64(30)) * np.uint64(multiplier)
    return (hashes >> np.uint64(32)).astype(np.int64) % FOLD_COUNT


def fit_category_encoders(
    features: Array,
    category_counts: dict[int, int],
    residuals: Sequence[Residuals],
    folds: Array,
    uses_pairs: bool,
    context: ExecutionContext,
) -> Iterator[FittedEncoder]:
    """Collective. Yield an encoder for each column, and each pair, that has a useful statistic."""
    z_scores, unused_features = {}, set()
    for feature, category_count in category_counts.items():
        has_few_categories = category_count <= MAX_FEW_CATEGORIES
        if has_few_categories and not uses_pairs:
            continue
        indices = compute_keys([context.device.to_device(features[:, feature])])
        fitter = _EncoderFitter(indices, category_count + 1, folds, context)
        fitted = fitter.fit_encoder({feature: category_count}, None, residuals)
        if category_count > 1:
            z_scores[feature] = fitted.z_score if fitted else 0.0
        if not (fitted or fitter.has_frequent_categories):
            unused_features.add(feature)
        if fitted and not has_few_categories:
            yield fitted
    if not uses_pairs:
        return
    paired_features = sorted(z_scores, key=lambda feature: -z_scores[feature])
    for pair in combinations(sorted(paired_features[:_MAX_PAIRED_FEATURES]), 2):
        # A pair with random ids would pass the tests by the effect or the counts of its partner.
        needs_interaction = not unused_features.isdisjoint(pair)
        if needs_interaction and any(z_scores[feature] for feature in pair):
            continue
        row_keys = compute_keys([context.device.to_device(features[:, f]) for f in pair])
        local_keys, local_indices = np.unique(row_keys, return_inverse=True)
        keys = np.sort(context.collectives.allgatherv(local_keys))
        keys = np.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]])  # faster than `unique`
        key_indices = keys.searchsorted(local_keys)[local_indices]
        fitter = _EncoderFitter(key_indices, len(keys), folds, context)
        pair_counts = {feature: category_counts[feature] for feature in pair}
        fitted = fitter.fit_encoder(pair_counts, to_host(keys), residuals)
        if fitted and (fitted.z_score or not needs_interaction):
            yield fitted


class _EncoderFitter:
    """Computes the statistics of one column or pair. Construction is collective."""

    def __init__(
        self, key_indices: Array, key_count: int, folds: Array, context: ExecutionContext
    ) -> None:
        self._context = context
        self._key_indices = key_indices
        self._key_count = key_count
        self._cell_indices = folds * key_count + key_indices
        self._row_counts = self._sum_by_key(None)

    @property
    def has_frequent_categories(self) -> bool:
        return bool(find_frequent_categories(self._row_counts)[1:].any())

    def fit_encoder(
        self,
        category_counts: dict[int, int],
        keys: np.ndarray | None,
        residuals: Sequence[Residuals],
    ) -> FittedEncoder | None:
        """Collective. Return the statistics that pass their tests, or None if none does."""
        tables, columns, max_z_score = {}, [], 0.0
        for output in residuals:
            weights, sums = self._sum_by_cell(output.weights), self._sum_by_cell(output.values)
            total_weights, total_sums = weights.sum(axis=0), sums.sum(axis=0)
            totals = self._collect_sums(total_weights, total_sums, output.values)
            z_score, prior_weight = estimate_effect(totals)
            if z_score < MIN_Z_SCORE:
                continue
            max_z_score = max(max_z_score, z_score)
            tables[output.name] = totals.residuals / (totals.weights + prior_weight)
            means = (total_sums - sums) / (total_weights - weights + prior_weight)
            columns.append(means.astype(np.float32).take(self._cell_indices))
        if is_overdispersed(self._row_counts):
            # Without one row, a category that is unseen has the value of those that occur once.
            tables["frequency"] = (self._row_counts - 1).clip(min=0)
            frequencies = self._context.device.to_device(tables["frequency"].astype(np.float32))
            columns.append(frequencies.take(self._key_indices))
        if not tables:
            return None
        encoder = CategoryEncoder(
            source_features=tuple(category_counts),
            category_counts=tuple(category_counts.values()),
            statistic_names=tuple(tables),
            keys=keys,
            values=np.stack(list(tables.values()), axis=1, dtype=np.float32),
        )
        return FittedEncoder(encoder, np.stack(columns, axis=1), max_z_score)

    def _collect_sums(self, weights: Array, sums: Array, residuals: Array) -> ResidualSums:
        """Collective. Return `weights` and `sums` on the host, with the higher moments."""
        communicator = self._context.communicator
        squares = round_for_exact_sums(residuals * residuals, communicator)
        fourth_powers = round_for_exact_sums(squares * squares, communicator)
        return ResidualSums(
            row_counts=self._row_counts,
            weights=to_host(weights),
            residuals=to_host(sums),
            squares=self._sum_by_key(squares),
            fourth_powers=self._sum_by_key(fourth_powers),
        )

    def _sum_by_key(self, values: Array | None) -> np.ndarray:
        """Collective. Return the sum of `values`, or the row count, of each key on the host."""
        sums = self._context.device.scatter_add(self._key_indices, self._key_count, values)
        self._context.collectives.allreduce_sum(sums)
        return to_host(sums)

    def _sum_by_cell(self, values: Array) -> Array:
        """Collective. Return the sums of `values` as (folds, keys) on the device."""
        cell_count = FOLD_COUNT * self._key_count
        sums = self._context.device.scatter_add(self._cell_indices, cell_count, values)
        self._context.collectives.allreduce_sum(sums)
        return sums.reshape(FOLD_COUNT, self._key_count)
