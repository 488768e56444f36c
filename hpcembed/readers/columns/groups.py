"""Redistribution of rows so that each query group is contiguous and on a single rank."""

import numpy as np
import pyarrow as pa

from hpcembed.readers.tables.table import Table, concatenate_tables
from hpcembed.runtime.devices.base import to_host
from hpcembed.runtime.distributed.mpi import Communicator
from hpcembed.runtime.errors import InputError


def redistribute_groups(table: Table, communicator: Communicator) -> Table:
    """Collective. Return a table of complete groups, sorted by group index.

    `table.group` is replaced in place by the group indices, which follow the order of first
    occurrence. The global order of the rows therefore does not depend on the number of ranks.
    """
    table.group = _encode_group_ids(_get_group_ids(table, communicator), communicator)
    if not communicator.is_single_rank:
        destinations = _assign_ranks(table.group, communicator)
        outgoing = [
            table.take_rows(np.flatnonzero(destinations == rank)).to_host()
            for rank in range(communicator.size)
        ]
        table = concatenate_tables(communicator.alltoall(outgoing))
    group_indices = to_host(table.group)
    if (np.diff(group_indices) < 0).any():
        table = table.take_rows(np.argsort(group_indices, kind="stable"))
    return table


def _get_group_ids(table: Table, communicator: Communicator) -> np.ndarray:
    """Collective. Return one ID per row, whether `table.group` contains IDs or group sizes."""
    group = to_host(table.group)
    row_count = len(table)
    has_sizes = len(group) != row_count
    if not any(communicator.allgather(has_sizes)):
        return group
    sizes = np.array(group.tolist()) if has_sizes else group  # A list arrives with dtype object.
    with communicator.allgather_errors():
        are_counts = not len(sizes) or (sizes.dtype.kind in "iu" and sizes.min() >= 0)
        if not are_counts or sizes.sum() != row_count:
            raise InputError(
                f"the group has {len(sizes):,} elements, but must be one ID for each of the "
                f"{row_count:,} rows, or the sizes of consecutive groups that sum to {row_count:,}"
            )
    first_id, _ = communicator.exscan_with_total(len(sizes))
    return np.repeat(first_id + np.arange(len(sizes)), sizes.astype(int))


def _encode_group_ids(group_ids: np.ndarray, communicator: Communicator) -> np.ndarray:
    """Collective. Map the IDs to indices in order of first occurrence over all ranks."""
    if group_ids.dtype == np.float16:  # pyarrow 25 cannot dictionary-encode it
        group_ids = group_ids.astype(np.float32)
    with communicator.allgather_errors():
        try:
            encoded = pa.array(group_ids, from_pandas=True).dictionary_encode()
        except pa.ArrowException as error:
            raise InputError(f"group IDs must be all numbers or all strings: {error}") from error
        if encoded.null_count:
            raise InputError(
                f"the group is missing for {encoded.null_count:,} of {len(encoded):,} rows"
            )
    local_ids = encoded.dictionary.cast(pa.large_string())
    gathered_ids = pa.concat_arrays(communicator.allgather(local_ids))
    gathered_indices = gathered_ids.dictionary_encode().indices.to_numpy()
    offset, _ = communicator.exscan_with_total(len(local_ids))
    return gathered_indices[offset:][encoded.indices.to_numpy()]


def _assign_ranks(group_indices: np.ndarray, communicator: Communicator) -> np.ndarray:
    """Collective. Return each row's destination rank.

    That is the rank that would get the last row of its group if the sorted rows were split evenly.
    """
    group_count = 1 + max(communicator.allgather(int(group_indices.max(initial=0))))
    sizes = communicator.allreduce_sum(np.bincount(group_indices, minlength=group_count))
    stops = np.cumsum(sizes)
    ranks_by_group = (stops - 1) * communicator.size // max(stops[-1], 1)
    return ranks_by_group[group_indices]
