"""Sparse features by column, in memory that does not grow with the number of empty columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcembed.runtime.distributed.mpi import Communicator

_MAX_FEATURES_FOR_SMALL_ARRAY = 1 << 16


@dataclass(eq=False)
class SparseColumns:
    """The non-empty columns of a sparse matrix, which is also known as doubly compressed."""

    matrix: Any  # a CSC array with a column for each of `feature_indices`, and then an empty one
    feature_indices: np.ndarray  # in ascending order
    shape: tuple[int, int]  # of the original matrix

    @classmethod
    def from_csr(cls, csr: Any) -> "SparseColumns":
        import scipy.sparse

        if is_array_per_feature_small(csr.shape[1], csr.nnz):
            csc = csr.tocsc()
            feature_indices = np.flatnonzero(np.diff(csc.indptr))
            offsets = csc.indptr[np.append(feature_indices, [-1, -1])]
            shape = csr.shape[0], len(feature_indices) + 1
            matrix = scipy.sparse.csc_array((csc.data, csc.indices, offsets), shape)
        else:
            feature_indices, columns = np.unique(csr.indices, return_inverse=True)
            shape = csr.shape[0], len(feature_indices) + 1
            matrix = scipy.sparse.csr_array((csr.data, columns, csr.indptr), shape).tocsc()
        return cls(matrix, feature_indices, csr.shape)

    def take_rows(self, rows: np.ndarray) -> "SparseColumns":
        """Return the rows with the ascending indices `rows`. Columns that become empty are kept."""
        return SparseColumns(self.matrix[rows], self.feature_indices, (len(rows), self.shape[1]))

    def select_features(self, feature_indices: np.ndarray) -> Any:
        """Return a CSC array with one column for each of `feature_indices`, even if it is empty."""
        columns = self.feature_indices.searchsorted(feature_indices)
        is_stored = self.feature_indices.searchsorted(feature_indices, "right") > columns
        return self.matrix[:, np.where(is_stored, columns, len(self.feature_indices))]


def is_array_per_feature_small(feature_count: int, entry_count: int) -> bool:
    """Return whether an array of `feature_count` elements is cheap next to `entry_count` ones."""
    return feature_count <= max(_MAX_FEATURES_FOR_SMALL_ARRAY, entry_count)


def allgather_features(
    local_indices: np.ndarray, feature_count: int, communicator: Communicator
) -> np.ndarray:
    """Collective. Return the distinct feature indices of all ranks, in ascending order."""
    if is_array_per_feature_small(feature_count, communicator.allreduce_count(len(local_indices))):
        rank_counts = np.zeros(feature_count, np.int32)
        rank_counts[local_indices] = 1
        return np.flatnonzero(communicator.allreduce_sum(rank_counts))
    return np.unique(communicator.allgatherv(np.unique(local_indices))).astype(np.int64)
