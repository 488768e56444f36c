"""The curvature rule, which scales the sum of the ranks' deltas to a row.

A row that barely changed on each rank should get the sum of the deltas, and one that converged on
each rank should get their mean. The rule interpolates between the two, separately along each
eigenvector of the curvature. docs/merging.md derives it.
"""

from typing import NamedTuple

import numpy as np

from hpcembed.embedding.training.model import EmbeddingModel
from hpcembed.runtime.devices.base import Array, Device, to_host

UPDATED_ROWS_PER_PAIR = 2
MIN_RELATIVE_EIGENVALUE = 0.2  # relative to the mean: flat directions do not stay flat for a round
MIN_ROW_NORM = 1  # rows with a smaller norm grow within a round, and summing that growth overshoots
MAX_SINGLE_TABLE_WORK = 4  # per merge: more overshoots if a table is scored against itself
_SAMPLE_ROWS_PER_DIMENSION = 32
_MAX_SPECTRUM_REUSES = 8
_MAX_RELATIVE_DRIFT = 0.05  # of a mean eigenvalue, before the spectra are recomputed


class Spectrum(NamedTuple):
    """The eigendecomposition of a table's second-moment matrix, with clamped eigenvalues."""

    eigenvalues: Array
    eigenvectors: Array


class CurvatureEstimator:
    """Estimates the curvature for each table of a model from the table that it is scored against.

    Table 0 holds the vectors, and table 1, if it exists, the context vectors.
    """

    def __init__(self, model: EmbeddingModel, device: Device) -> None:
        self._model = model
        self._device = device
        opposite_offsets = [model.context_offset, 0] if model.has_context_table else [0]
        self._sample_rows = [
            device.to_device(_sample_rows_by_frequency(model, offset))
            for offset in opposite_offsets
        ]
        self._spectra: dict[int, Spectrum] = {}
        self._reference_means = np.zeros(len(opposite_offsets))
        self._reuse_count = 0

    def update_mean_eigenvalues(self) -> np.ndarray:
        """Return the mean eigenvalue for each table, and discard the spectra if they are stale.

        Early in training, the tables grow by a large factor within one round.
        """
        stride, dim = _SAMPLE_ROWS_PER_DIMENSION, self._model.dim
        sample = self._model.tables[np.stack(self._sample_rows)[:, stride // 2 :: stride]]
        means = to_host((sample * sample).sum(axis=(1, 2))) / dim**2
        self._reuse_count += 1
        has_drifted = not np.allclose(means, self._reference_means, _MAX_RELATIVE_DRIFT, atol=0)
        if self._reuse_count > _MAX_SPECTRUM_REUSES or has_drifted:
            self._spectra.clear()
            self._reference_means = means
            self._reuse_count = 0
        return means

    def get_spectrum(self, table_index: int) -> Spectrum:
        """Return the spectrum for the rows of a table, computing it if it is not cached."""
        if table_index not in self._spectra:
            self._spectra[table_index] = self._compute_spectrum(self._sample_rows[table_index])
        return self._spectra[table_index]

    def scale_deltas(
        self, spectrum: Spectrum, work: Array, rank_counts: Array, summed_deltas: Array
    ) -> Array:
        """Return merged deltas. `work` and the effective `rank_counts` are columns."""
        arrays = self._device.arrays
        # One rank leaves exp(exponent) of the distance to the optimum, and all ranks in sequence
        # would leave that to the power of their count. The bound keeps 1 - exp accurate; expm1
        # would too, at several times the cost.
        exponent = arrays.minimum(
            -UPDATED_ROWS_PER_PAIR * work / rank_counts * spectrum.eigenvalues, -1e-4
        )
        scale = (1 - arrays.exp(rank_counts * exponent)) / (
            rank_counts * (1 - arrays.exp(exponent))
        )
        if not self._model.has_context_table:
            max_scale = arrays.maximum(MAX_SINGLE_TABLE_WORK / work.clip(min=1), 1 / rank_counts)
            scale = arrays.minimum(scale, max_scale)
        return (summed_deltas @ spectrum.eigenvectors * scale) @ spectrum.eigenvectors.T

    def _compute_spectrum(self, sample_rows: Array) -> Spectrum:
        """Return the spectrum of `sample_rows` in the local replica."""
        sample, dim = self._model.tables[sample_rows], self._model.dim
        # Non-finite values are ignored here, because the loss check reports divergence.
        second_moment = np.nan_to_num(to_host(sample.T @ sample) / len(sample))
        eigenvalues = np.zeros(len(second_moment), np.float32)
        eigenvectors = np.zeros_like(second_moment)
        eigenvalues[:dim], eigenvectors[:dim, :dim] = np.linalg.eigh(
            second_moment[:dim, :dim].astype(np.float64)
        )
        lower_bound = np.maximum(
            MIN_RELATIVE_EIGENVALUE * eigenvalues[:dim].mean(), MIN_ROW_NORM**2 / dim
        )
        eigenvalues = np.maximum(eigenvalues, lower_bound)
        return Spectrum(self._device.to_device(eigenvalues), self._device.to_device(eigenvectors))


def _sample_rows_by_frequency(model: EmbeddingModel, table_offset: int) -> np.ndarray:
    """Return a systematic sample of one table's rows, weighted by their expected pair counts."""
    pair_counts = model.expected_pair_counts[table_offset : table_offset + model.row_count]
    cumulative_counts = np.cumsum(pair_counts)
    sample_size = _SAMPLE_ROWS_PER_DIMENSION * model.dim
    quantiles = (np.arange(sample_size) + 0.5) / sample_size
    return table_offset + cumulative_counts.searchsorted(quantiles * cumulative_counts[-1])
