"""Detection of rows that are copies of each other, as oversampling and repeated joins produce."""

from typing import Any, NamedTuple

import numpy as np

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import get_array_module, to_host
from hpcembed.trees.data.dataset import Dataset
from hpcembed.trees.data.sparse_columns import SparseColumns

_BATCH_ELEMENTS = 1 << 20
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class DistinctRows(NamedTuple):
    """The distinct rows of all ranks, compared by 64-bit hashes."""

    indices: np.ndarray  # for each local row, the index of its distinct features
    feature_row_count: int  # the number of rows with distinct features
    labelled_row_count: int  # the number with distinct features or labels


def find_distinct_rows(dataset: Dataset, context: ExecutionContext) -> DistinctRows:
    """Collective. Every rank receives 16 bytes for each row of the table."""
    communicator = context.communicator
    labels = to_host(dataset.labels).astype(np.float32)
    local_hashes = _hash_rows(dataset.features)
    label_hashes = _hash_rows(labels if labels.ndim == 2 else labels[:, None])
    distinct_hashes = _sort_distinct(communicator.allgatherv(local_hashes))
    labelled_hashes = communicator.allgatherv(local_hashes + label_hashes * _MULTIPLIER)
    indices = distinct_hashes.searchsorted(local_hashes)
    return DistinctRows(indices, len(distinct_hashes), len(_sort_distinct(labelled_hashes)))


def _sort_distinct(hashes: np.ndarray) -> np.ndarray:
    return np.unique(hashes, return_counts=True)[0]  # counts select a sort, not a hash table


def _hash_rows(features: Any) -> np.ndarray:
    """Return the sum of the hashes of each row's float32 values, as uint64 on the host."""
    row_count, feature_count = features.shape
    hashes = np.zeros(row_count, np.uint64)
    if isinstance(features, SparseColumns):
        entries = features.matrix.tocoo()
        feature_indices = features.feature_indices[entries.col]
        np.add.at(hashes, entries.row, _hash_values(entries.data, feature_indices))
        return hashes
    feature_indices = get_array_module(features).arange(feature_count)
    batch_rows = max(1, _BATCH_ELEMENTS // feature_count)
    for start in range(0, row_count, batch_rows):
        rows = slice(start, start + batch_rows)
        hashes[rows] = to_host(_hash_values(features[rows], feature_indices).sum(axis=1))
    return hashes


def _hash_values(values: Any, feature_indices: Any) -> Any:
    """Hash each value with its feature. A missing value gives 0, like an absent one."""
    keys = values.astype(np.float32, order="C").view(np.uint32).astype(np.uint64)
    keys = (
        keys | (feature_indices.astype(np.uint64) + np.uint64(1)) << np.uint64(32)
    ) * _MULTIPLIER
    return (keys ^ keys >> np.uint64(32)) * _MULTIPLIER * ~np.isnan(values)
