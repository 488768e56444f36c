"""Query groups: ranges of consecutive rows that are ranked against each other."""

from functools import cache
from typing import NamedTuple

import numpy as np

from hpcembed.runtime.devices.base import Array, Device, to_host
from hpcembed.runtime.distributed.mpi import Communicator
from hpcembed.trees.kernels import load_ranking_kernels
from hpcembed.trees.reductions import compute_exact_sum, to_sortable_integers
from hpcembed.trees.structs import TRUNCATION_LEVEL


class _NdcgNormalizers(NamedTuple):
    """The parts of the NDCG at one cutoff that do not depend on the scores."""

    inverse_ideal_dcgs: Array  # per group; 0 if the group has no relevant row
    top_indices: Array  # the indices into the sorted rows that lie within the cutoff
    gain_weights: Array  # per top index: its discount, divided by its group's ideal DCG


class QueryGroups:
    """The query groups of this rank, with the gain of each row."""

    def __init__(self, group_ids: Array, relevance: Array, device: Device) -> None:
        """`group_ids` has a non-negative id for each row. The rows of a group are consecutive."""
        self.group_ids = to_host(group_ids)
        self._device = device
        starts = np.flatnonzero(np.diff(self.group_ids, prepend=-1, append=-2))
        self._group_count = len(starts) - 1
        self._group_indices = np.repeat(np.arange(self._group_count), np.diff(starts))
        self._positions = np.arange(len(group_ids)) - starts[self._group_indices]
        self._group_starts = device.to_device(starts)
        # With the group in the high bits of the sort key, one sort orders all groups.
        self._sort_key_bases = device.to_device(self._group_indices << 32)
        self.grades = relevance.astype(np.float32)
        self._gains = (np.exp2(relevance.astype(np.float64)) - 1).astype(np.float32)
        self._get_normalizers = cache(self._compute_normalizers)

    def sort_rows(self, scores: Array) -> Array:
        """Return the row indices, stably sorted by group and then by descending float32 score."""
        return (self._sort_key_bases - to_sortable_integers(scores)).argsort(kind="stable")

    def compute_lambdas(self, margins: Array, sorted_rows: Array, gradients: Array) -> None:
        """Write the gradient pairs of LambdaMART to `gradients`."""
        inverse_ideal_dcgs = self._get_normalizers(TRUNCATION_LEVEL).inverse_ideal_dcgs
        load_ranking_kernels(self._device).compute_lambdas(
            sorted_rows, self._group_starts, inverse_ideal_dcgs, margins, self._gains, gradients
        )

    def compute_ndcg(
        self, sorted_rows: Array, communicator: Communicator, cutoff: int = TRUNCATION_LEVEL
    ) -> float:
        """Collective. Return the mean NDCG of all groups. One with no relevant row scores 1."""
        normalizers = self._get_normalizers(cutoff)
        local_counts = [self._group_count, int((normalizers.inverse_ideal_dcgs == 0).sum())]
        group_count, irrelevant_group_count = communicator.allreduce_sum(np.array(local_counts))
        top_gains = self._gains[sorted_rows[normalizers.top_indices]]
        ndcg_sum = compute_exact_sum(top_gains * normalizers.gain_weights, communicator)
        return (ndcg_sum + irrelevant_group_count) / group_count

    def _compute_normalizers(self, cutoff: int) -> _NdcgNormalizers:
        top_indices = np.flatnonzero(self._positions < cutoff)
        group_indices = self._group_indices[top_indices]
        discounts = 1 / np.log2(self._positions[top_indices] + 2)
        ideal_gains = to_host(self._gains[self.sort_rows(self._gains)])[top_indices]
        ideal_dcgs = np.bincount(group_indices, ideal_gains * discounts, self._group_count)
        inverses = np.divide(1, ideal_dcgs, np.zeros(self._group_count), where=ideal_dcgs > 0)
        return _NdcgNormalizers(
            inverse_ideal_dcgs=self._device.to_device(inverses),
            top_indices=self._device.to_device(top_indices),
            gain_weights=self._device.to_device(discounts * inverses[group_indices]),
        )
