"""A round's sampled edges, sent to the ranks that train on them and grouped into buckets."""

from collections import defaultdict

import numpy as np

from hpcembed.embedding.stores.partitions import SLOTS_PER_RANK, BlockSchedule
from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import Array, get_array_module, to_host
from hpcembed.runtime.distributed.mpi import counts_to_slices


class EdgeBuckets:
    """This rank's edges for a round, with one bucket for each episode and target slot."""

    def __init__(
        self, schedule: BlockSchedule, rows_per_slot: int, context: ExecutionContext
    ) -> None:
        self._schedule = BlockSchedule(*map(context.device.to_device, schedule))
        self._partition_count = len(schedule.ranks)
        self._bucket_count = SLOTS_PER_RANK * (self._partition_count - 1)
        self._rows_per_slot = rows_per_slot
        self._context = context
        self._chunks_by_bucket: defaultdict[int, list[Array]] = defaultdict(list)

    def distribute_edges(self, edges: Array) -> None:
        """Collective. Send each edge to its rank, and add the received edges to the buckets."""
        communicator, schedule = self._context.communicator, self._schedule
        edges, send_counts = _sort_edges(
            edges, schedule.ranks.take(self._compute_block_indices(edges)), communicator.size
        )
        edges = self._context.collectives.alltoallv(
            edges, counts_to_slices(send_counts), communicator.alltoall(send_counts)
        )
        blocks = self._compute_block_indices(edges)
        rows = edges // np.int32(self._partition_count)
        rows_per_slot = np.int32(self._rows_per_slot)
        rows[:, 0] += schedule.source_slots.take(blocks).astype(np.int32) * rows_per_slot
        rows, sizes = _sort_edges(rows, schedule.bucket_indices.take(blocks), self._bucket_count)
        for bucket_index, bucket_slice in enumerate(counts_to_slices(sizes)):
            self._chunks_by_bucket[bucket_index].append(rows[bucket_slice])

    def pop_bucket(self, bucket_index: int) -> Array:
        """Remove and return a bucket. Sources index both slots' rows, and targets their slot's."""
        return np.concatenate(self._chunks_by_bucket.pop(bucket_index))

    def _compute_block_indices(self, edges: Array) -> Array:
        """Return each edge's flat index into the arrays of the schedule."""
        partition_count = np.int32(self._partition_count)
        source_partitions, target_partitions = (edges % partition_count).T
        return source_partitions * partition_count + target_partitions


def _sort_edges(edges: Array, sort_keys: Array, key_count: int) -> tuple[Array, list[int]]:
    """Return `edges` sorted by key, and the number of edges with each key below `key_count`.

    The sort is stable, which preserves the random order of the edges within a group.
    """
    order = np.argsort(sort_keys, kind="stable")
    distinct_keys = get_array_module(sort_keys).arange(key_count, dtype=sort_keys.dtype)
    group_stops = to_host(sort_keys[order].searchsorted(distinct_keys, "right"))
    return edges.view(np.int64)[order].view(np.int32), np.diff(group_stops, prepend=0).tolist()
