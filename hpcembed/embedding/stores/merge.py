"""Sparse merging of replicas: which rows are exchanged, when, and which rank merges them.

A row is merged once its progress reaches a threshold. Each rank merges a range of the selected
rows and sends the merged deltas to the others, so all ranks get bit-identical values.
docs/merging.md defines work and progress.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hpcembed.embedding.kernels import load_delta_kernels
from hpcembed.embedding.options import MergeRule
from hpcembed.embedding.stores.curvature import CurvatureEstimator, Spectrum
from hpcembed.embedding.stores.delta_records import (
    RecordStatistics,
    RecordSums,
    add_records,
    convert_to_bfloat16,
    create_records,
    make_record_dtype,
    sum_records,
)
from hpcembed.embedding.training.model import EmbeddingModel
from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import Array

MERGE_THRESHOLD = 0.1  # of a row's progress since its last merge, over all ranks
IMMEDIATE_MERGE_THRESHOLD = 0.4  # below this, the merge can overlap the next round
MIN_CURVATURE = 0.1  # new tables have almost none, yet that is when ranks must agree on directions
CBOW_PROGRESS_FACTOR = 2  # late merges cost CBOW more accuracy than other models
MAX_SMALL_TABLE_ELEMENTS = 1 << 19  # up to this size, message latency dominates a full merge
# Progress is summed in fixed point, so that all ranks select the same rows.
_PROGRESS_SCALE = 1 << 14
_MIN_NONZERO_PROGRESS = 1 / _PROGRESS_SCALE

type PendingMerge = Iterator[None]  # each `next` runs one stage


class ReplicaMerger:
    """Merges one model's replicas. It allocates `model.work`, which the kernels then update."""

    def __init__(self, model: EmbeddingModel, rule: MergeRule, context: ExecutionContext) -> None:
        device = context.device
        self._model = model
        self._rule = rule
        self._context = context
        self._kernels = load_delta_kernels(device)
        self._tables = model.tables
        self._work = model.work = device.zeros((len(model.tables),), np.float32)
        self._synced_tables = model.tables.copy()  # each row after its last merge, on all ranks
        self._curvature = CurvatureEstimator(model, device)
        pair_fractions = model.expected_pair_counts / model.expected_pair_counts.sum()
        self._pair_fractions = device.to_device(pair_fractions.astype(np.float32))
        self._pending_merges: list[PendingMerge] = []

    def merge_scheduled_rows(self, allow_deferral: bool) -> None:
        """Collective. Merge the rows whose progress has reached MERGE_THRESHOLD, after a round.

        With `allow_deferral`, the merge of those below IMMEDIATE_MERGE_THRESHOLD is only started.
        """
        immediate_threshold = IMMEDIATE_MERGE_THRESHOLD if allow_deferral else MERGE_THRESHOLD
        if self._model.tables.size <= MAX_SMALL_TABLE_ELEMENTS:
            immediate_threshold = _MIN_NONZERO_PROGRESS
        progress = self._merge_immediately(immediate_threshold)
        is_scheduled = progress >= MERGE_THRESHOLD * _PROGRESS_SCALE
        is_deferred = is_scheduled & (progress < immediate_threshold * _PROGRESS_SCALE)
        self._pending_merges = self._create_merges(is_deferred)
        self.advance_pending_merges()

    def advance_pending_merges(self) -> None:
        """Collective. Run the next stage of the deferred merges.

        After `merge_scheduled_rows`, the first and the third call only communicate, so they can
        overlap the next round's training.
        """
        for pending_merge in self._pending_merges:
            next(pending_merge, None)

    def synchronize(self) -> None:
        """Collective. Merge every updated row, which makes all replicas identical."""
        self._merge_immediately(_MIN_NONZERO_PROGRESS)
        self._tables[...] = self._synced_tables

    def _merge_immediately(self, threshold: float) -> Array:
        """Collective. Merge rows that reach `threshold`. Return all rows' fixed-point progress."""
        _complete_merges(self._pending_merges)
        progress = self._allreduce_progress(
            _convert_to_fixed_point(self._estimate_local_progress())
        )
        _complete_merges(self._create_merges(progress >= threshold * _PROGRESS_SCALE))
        return progress

    def _estimate_local_progress(self) -> Array:
        """Return the approximate fraction of the distance to its optimum that each row moved."""
        model = self._model
        curvatures = self._curvature.update_mean_eigenvalues().clip(min=MIN_CURVATURE)
        factor = CBOW_PROGRESS_FACTOR if model.architecture == "cbow" else 1
        work_by_table = self._work.reshape(-1, len(curvatures), model.row_count)
        scales = self._context.device.to_device(curvatures[:, None] * factor)
        return (work_by_table * scales).ravel()

    def _allreduce_progress(self, progress: Array) -> Array:
        """Collective. Return the sum of `progress` over all ranks."""
        self._context.collectives.allreduce_sum(progress)
        return progress

    def _create_merges(self, is_selected: Array) -> list[PendingMerge]:
        """Return a merge, not yet started, for each chunk of the selected rows."""
        rows = np.flatnonzero(is_selected)
        chunk_size = max(1, self._context.device.max_batch_elements // self._model.padded_dim)
        return [
            self._merge_in_stages(rows[start : start + chunk_size])
            for start in range(0, len(rows), chunk_size)
        ]

    def _merge_in_stages(self, rows: Array) -> PendingMerge:
        """Collective. Merge `rows`, alternating between computation and communication."""
        communicator, collectives = self._context.communicator, self._context.collectives
        records = self._pack_records(rows)
        yield
        record_dtype = make_record_dtype(self._model.padded_dim)
        addends = collectives.reduce_scatter_records(records, record_dtype, add_records)
        yield
        local_range = communicator.get_local_range(len(rows))
        deltas = self._compute_merged_deltas(rows[local_range.start : local_range.stop], addends)
        del addends
        yield
        deltas = collectives.allgatherv(deltas, communicator.get_even_counts(len(rows)))
        yield
        self._apply_merged_deltas(rows, records, deltas)

    def _pack_records(self, rows: Array) -> Array:
        """Return the local records of `rows`, and reset their work."""
        work = self._work[rows]
        participation = work > 0 if self._rule == "mean" else work * work
        statistics = RecordStatistics(work, participation)
        records = create_records(statistics, self._model.padded_dim, self._context.device)
        self._kernels.write_deltas(self._tables, self._synced_tables, rows, records.view(np.uint16))
        self._work[rows] = 0
        return records

    def _apply_merged_deltas(self, rows: Array, records: Array, merged_deltas: Array) -> None:
        self._kernels.apply_merged_deltas(
            self._tables, self._synced_tables, rows, records.view(np.uint16), merged_deltas
        )

    def _compute_merged_deltas(self, rows: Array, addends: Array) -> Array:
        """Collective. Return the bfloat16 merged deltas of `rows` from the ranks' records."""
        sums = sum_records(addends)
        if self._rule == "mean":
            return convert_to_bfloat16(sums.deltas / sums.participation.clip(min=1))
        return convert_to_bfloat16(self._apply_curvature_rule(rows, sums))

    def _apply_curvature_rule(self, rows: Array, sums: RecordSums) -> Array:
        """Collective. Return the float32 merged deltas of `rows`, which are in ascending order."""
        # The effective rank count, which is lower if the ranks contributed unequal work.
        rank_counts = (sums.work * sums.work / sums.participation.clip(min=1e-30)).clip(min=1)
        merged_deltas = np.empty_like(sums.deltas)

        def scale_batch(spectrum: Spectrum, batch: slice) -> None:
            merged_deltas[batch] = self._curvature.scale_deltas(
                spectrum, sums.work[batch], rank_counts[batch], sums.deltas[batch]
            )

        context_start = int((rows < self._model.row_count).sum())
        table_ranges = (range(context_start), range(context_start, len(rows)))
        for table_index, table_range in enumerate(table_ranges):
            if table_range:
                function = partial(scale_batch, self._curvature.get_spectrum(table_index))
                self._context.device.map_batches(function, table_range, self._model.padded_dim)
        if not self._model.has_context_table:
            residuals = sums.deltas / rank_counts - merged_deltas
            merged_deltas += self._compute_centroid_correction(rows, sums.work, residuals)
        return merged_deltas

    def _compute_centroid_correction(self, rows: Array, work: Array, residuals: Array) -> Array:
        """Collective. Return the terms that update a single table's centroid by the mean rule.

        Negative samples repel all rows of such a table from the centroid, and each rank corrects
        that in full. No per-row curvature reflects this. `residuals` are the mean deltas minus the
        merged deltas. Rows receive the correction in proportion to their work, up to a work of 1.
        """
        row_weights = work.clip(max=1)
        terms = np.hstack([residuals, row_weights, np.ones_like(row_weights)])
        sums = self._pair_fractions[rows] @ terms
        self._context.collectives.allreduce_sum(sums)
        residual_sum, weight_sum, fraction_sum = sums[:-2], sums[-2], sums[-1]
        return row_weights * (residual_sum / np.maximum(weight_sum, 0.1 * fraction_sum + 1e-30))


def _convert_to_fixed_point(progress: Array) -> Array:
    """Return `progress` as int32, rounded up so that every updated row has a positive value."""
    return np.ceil(progress.clip(max=1) * _PROGRESS_SCALE).astype(np.int32)


def _complete_merges(pending_merges: list[PendingMerge]) -> None:
    """Collective. Run the remaining stages of each merge."""
    for pending_merge in pending_merges:
        for _ in pending_merge:
            pass
