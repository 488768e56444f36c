"""The split of a table into training rows and the rows that `valid_fraction` holds out."""

import numpy as np

from hpcembed.readers.tables.table import Table
from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import Array, to_host
from hpcembed.runtime.distributed.mpi import Communicator
from hpcembed.runtime.errors import InputError
from hpcembed.sampling.sampler import sample_local_indices
from hpcembed.trees.data.labels import encode_labels
from hpcembed.trees.objectives.base import Objective

_VALIDATION_RNG_STREAM = 1


def split_validation(
    table: Table,
    objective: Objective,
    is_stratified: bool,
    valid_fraction: float,
    seed: int,
    context: ExecutionContext,
) -> list[Table]:
    """Collective. Return the training rows, followed by any that `valid_fraction` holds out.

    The split assigns units: the rows or, if the table has them, entire query groups. If
    `is_stratified`, it samples each class of `objective` separately.
    """
    if not valid_fraction:
        return [table]
    unit_name = "rows" if table.group is None else "groups"
    unit_count = count_units(len(table), table.group, context.communicator)
    held_out_count = round(valid_fraction * unit_count)
    if not 0 < held_out_count < unit_count:
        raise InputError(
            f"valid_fraction={valid_fraction} would hold out {held_out_count} of {unit_count} "
            f"{unit_name}"
        )
    labels = None
    if is_stratified:
        with context.communicator.allgather_errors():
            labels = encode_labels(table, objective, context.device)
    rng_seed = [seed, _VALIDATION_RNG_STREAM]
    is_held_out = sample_units(len(table), table.group, labels, held_out_count, rng_seed, context)
    if not context.communicator.allreduce_count(int(is_held_out.sum())):
        raise InputError(
            f"valid_fraction={valid_fraction} cannot hold out any of the {unit_count} "
            f"{unit_name}: training would lose every row of the class that it contains; pass a "
            "validation set as valid instead"
        )
    return [table.take_rows(np.flatnonzero(mask)) for mask in (~is_held_out, is_held_out)]


def count_units(row_count: int, group_ids: Array | None, communicator: Communicator) -> int:
    """Collective. Return the number of groups on all ranks or, without groups, that of rows."""
    local_count = row_count if group_ids is None else len(np.unique(to_host(group_ids)))
    return communicator.allreduce_count(local_count)


def sample_units(
    row_count: int,
    group_ids: Array | None,
    class_indices: Array | None,
    count: int,
    rng_seed: list[int],
    context: ExecutionContext,
) -> np.ndarray:
    """Collective. Sample `count` groups or rows of all ranks, and return a mask of the local rows.

    Given `class_indices`, each class is sampled in proportion, and keeps a row outside the sample.
    """
    group_indices = None
    if group_ids is not None:
        group_indices = np.unique(to_host(group_ids), return_inverse=True)[1]
    if class_indices is not None:
        return _sample_by_class(to_host(class_indices), group_indices, count, rng_seed, context)
    if group_indices is None:
        return _sample_mask(row_count, count, rng_seed, context)
    group_count = int(group_indices.max(initial=-1)) + 1
    return _sample_mask(group_count, count, rng_seed, context)[group_indices]


def _sample_mask(
    local_count: int, count: int, rng_seed: list[int], context: ExecutionContext
) -> np.ndarray:
    """Collective. Sample `count` of the units of all ranks, and return a mask of the local ones."""
    indices = sample_local_indices(
        local_count, count, rng_seed, context.device, context.communicator
    )
    mask = np.zeros(local_count, bool)
    mask[to_host(indices)] = True
    return mask


def _sample_by_class(
    labels: np.ndarray,
    group_indices: np.ndarray | None,
    count: int,
    rng_seed: list[int],
    context: ExecutionContext,
) -> np.ndarray:
    """Collective. Return a mask of the held-out rows. A group's stratum is its rarest class."""
    if group_indices is None:
        return _sample_strata(labels, count, rng_seed, context)
    class_sizes = _count_values(labels, context.communicator)
    rarity_indices = class_sizes.argsort(kind="stable").argsort()
    group_starts = np.flatnonzero(np.diff(group_indices, prepend=-1))
    strata = np.minimum.reduceat(rarity_indices[labels], group_starts)
    is_held_out = _sample_strata(strata, count, rng_seed, context)[group_indices]

    # A class that shares all its groups with rarer classes has no stratum that keeps it in
    # training, so its first group is returned.
    training_sizes = np.bincount(labels[~is_held_out], minlength=len(class_sizes))
    context.communicator.allreduce_sum(training_sizes)
    for class_index in np.flatnonzero((training_sizes == 0) & (class_sizes > 0)):
        rows = np.flatnonzero(labels == class_index)
        preceding_row_count, _ = context.communicator.exscan_with_total(len(rows))
        if len(rows) and not preceding_row_count:
            is_held_out[group_indices == group_indices[rows[0]]] = False
    return is_held_out


def _sample_strata(
    strata: np.ndarray, count: int, rng_seed: list[int], context: ExecutionContext
) -> np.ndarray:
    """Collective. Return a mask of about `count` units, given the stratum of each local unit."""
    counts = _allocate_counts(_count_values(strata, context.communicator), count)
    sorted_units = strata.astype(np.uint16).argsort(kind="stable")  # a radix sort at this width
    local_stops = np.bincount(strata, minlength=len(counts)).cumsum()
    units_by_stratum = np.split(sorted_units, local_stops[:-1])
    mask = np.zeros(len(strata), bool)
    for stratum in np.flatnonzero(counts).tolist():
        units = units_by_stratum[stratum]
        mask[units] = _sample_mask(len(units), int(counts[stratum]), [*rng_seed, stratum], context)
    return mask


def _allocate_counts(sizes: np.ndarray, count: int) -> np.ndarray:
    """Divide `count` among strata in proportion to their `sizes`, by the largest remainder method.

    No stratum gives all its units. The two largest give at least one, as AUC needs two classes.
    """
    max_counts = (sizes - 1).clip(min=0)
    quotas = sizes / sizes.sum() * count
    counts = np.minimum(quotas.astype(np.int64), max_counts)
    order = (counts - quotas).argsort(kind="stable")
    counts[order[(counts < max_counts)[order]][: count - counts.sum()]] += 1
    largest = (-sizes).argsort(kind="stable")[:2]
    counts[largest] = np.minimum(counts[largest].clip(min=1), max_counts[largest])
    return counts


def _count_values(values: np.ndarray, communicator: Communicator) -> np.ndarray:
    """Collective. Return how often each non-negative integer occurs in `values` on all ranks."""
    length = 1 + max(communicator.allgather(int(values.max(initial=0))))
    return communicator.allreduce_sum(np.bincount(values, minlength=length))
